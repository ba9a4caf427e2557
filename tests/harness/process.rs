//! A child process and the lines that it has printed.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};

use super::{eventually, until};

pub struct Process {
    pub name: String,
    child: Child,
    lines: Arc<Mutex<Vec<Line>>>,
    readers: Vec<JoinHandle<()>>,
    /// Where `expect` goes on from, in standard output and in standard error.
    cursors: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct Line {
    /// When we read it, in Unix microseconds.
    pub at: u128,
    /// From standard error, it starts with `! `.
    pub text: String,
}

/// One term of a candidate, and the first and last time that it worked.
#[derive(Debug)]
pub struct Span {
    pub first: u128,
    pub last: u128,
    pub token: u64,
    pub name: String,
}

pub fn micros() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros()
}

/// A record's time.
pub fn unix_micros(time: &serde_json::Value) -> u128 {
    let time =
        time::OffsetDateTime::parse(time.as_str().unwrap(), &time::format_description::well_known::Rfc3339);
    time.unwrap().unix_timestamp_nanos() as u128 / 1000
}

/// No two of the candidates' terms overlap, and their tokens rise. Returns the terms in order.
#[track_caller]
pub fn assert_one_leader_at_a_time<'a>(candidates: impl IntoIterator<Item = &'a Process>) -> Vec<Span> {
    in_order(candidates.into_iter().flat_map(Process::spans).collect())
}

/// The same for each of the members' shards. Returns how many terms there were.
#[track_caller]
pub fn assert_one_owner_at_a_time(members: &[Process], count: usize) -> usize {
    let spans = |shard| {
        let gained = format!("gained {shard} token=");
        let working = format!("working {shard} ");
        members.iter().flat_map(|member| member.spans_of(&gained, &working)).collect()
    };
    (0..count).map(|shard| in_order(spans(shard)).len()).sum()
}

#[track_caller]
fn in_order(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| span.first);
    assert!(!spans.is_empty(), "nobody worked");
    for pair in spans.windows(2) {
        assert!(pair[0].last < pair[1].first && pair[0].token < pair[1].token, "{pair:?}");
    }
    spans
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        Self::logging_to(Stdio::piped(), name, command)
    }

    pub fn logging_to(stderr: impl Into<Stdio>, name: &str, command: &mut Command) -> Self {
        Self::with_input(Stdio::null(), stderr, name, command)
    }

    pub fn with_input(
        stdin: impl Into<Stdio>,
        stderr: impl Into<Stdio>,
        name: &str,
        command: &mut Command,
    ) -> Self {
        let mut child = command.stdin(stdin).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let lines = Arc::<Mutex<Vec<Line>>>::default();
        let read = |pipe: Box<dyn Read + Send>, prefix: &'static str| {
            let lines = lines.clone();
            thread::spawn(move || {
                for text in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                    let line =
                        Line { at: micros(), text: format!("{prefix}{}", String::from_utf8_lossy(&text)) };
                    lines.lock().unwrap().push(line);
                }
            })
        };
        let mut readers = vec![read(Box::new(child.stdout.take().unwrap()), "")];
        readers.extend(child.stderr.take().map(|stderr| read(Box::new(stderr), "! ")));
        Self { name: name.to_owned(), child, lines, readers, cursors: [0; 2] }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next line that [`matches`].
    #[track_caller]
    pub fn expect(&mut self, pattern: &str) -> Line {
        eventually(&format!("{} to print {pattern:?}", self.name), || self.next(pattern))
    }

    pub fn next(&mut self, pattern: &str) -> Option<Line> {
        let lines = self.lines.lock().unwrap();
        let cursor = &mut self.cursors[usize::from(pattern.starts_with("! "))];
        *cursor += 1 + lines[*cursor..].iter().position(|line| matches(&line.text, pattern))?;
        Some(lines[*cursor - 1].clone())
    }

    /// Waits for the next term, and for work in it.
    #[track_caller]
    pub fn leads(&mut self) -> Line {
        let line = self.expect("leading");
        self.expect("working");
        line
    }

    /// Waits until it has read the lock and seen this holder.
    #[track_caller]
    pub fn follows(mut self, holder: &str) -> Self {
        self.expect(&format!("leader {holder}"));
        self
    }

    /// All lines so far that match.
    pub fn lines(&self, pattern: &str) -> Vec<String> {
        let lines = self.lines.lock().unwrap();
        lines.iter().filter(|line| matches(&line.text, pattern)).map(|line| line.text.clone()).collect()
    }

    pub fn count(&self, pattern: &str) -> usize {
        self.lines(pattern).len()
    }

    /// When we read the first line that matches.
    pub fn first_at(&self, pattern: &str) -> Option<u128> {
        self.lines.lock().unwrap().iter().find(|line| matches(&line.text, pattern)).map(|line| line.at)
    }

    /// When we read the last line that matches.
    pub fn last_at(&self, pattern: &str) -> Option<u128> {
        self.lines.lock().unwrap().iter().rfind(|line| matches(&line.text, pattern)).map(|line| line.at)
    }

    /// How many shards it has, by its own lines.
    pub fn shards(&self) -> usize {
        let lines = self.lines.lock().unwrap();
        let count = |word| lines.iter().filter(|line| line.text.starts_with(word)).count();
        count("gained ") - count("lost ")
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans_of("leading token=", "working ")
    }

    fn spans_of(&self, began: &str, worked: &str) -> Vec<Span> {
        let mut spans = Vec::<Span>::new();
        let mut token = 0;
        for line in self.lines("") {
            if let Some(text) = line.strip_prefix(began) {
                token = text.parse().unwrap();
            } else if let Some(at) = line.strip_prefix(worked).map(|at| at.parse().unwrap()) {
                match spans.last_mut().filter(|span| span.token == token) {
                    Some(span) => span.last = at,
                    None => spans.push(Span { first: at, last: at, token, name: self.name.clone() }),
                }
            }
        }
        spans
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for its end, and for the last of its lines.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually(&format!("{} to exit", self.name), || self.child.try_wait().unwrap());
        until("its output to close", || self.readers.iter().all(JoinHandle::is_finished));
        status
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "{} ended with {status}", self.name);
    }

    /// SIGTERM, for `kube-elect run` with a command that does not catch it, or with none running.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(143), "{}", self.name);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let lines = self.lines.lock().unwrap();
            let telling: Vec<_> = lines.iter().filter(|line| !line.text.starts_with("working")).collect();
            for line in &telling[telling.len().saturating_sub(30)..] {
                eprintln!("{:8.3} {}: {}", (line.at % 1_000_000_000) as f64 / 1e6, self.name, line.text);
            }
        }
    }
}

/// Whether `text` starts with `pattern`, in which `*` stands for anything.
fn matches(text: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = text.strip_prefix(parts.next().unwrap_or_default());
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
