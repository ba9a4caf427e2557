//! The supervisor's side: starting a keeper, and telling it how the term goes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use kube_elect::Term;
use kube_elect::crossbeam_channel::{Receiver, bounded, never, select};
use rustix::process::{Pid, Signal, kill_process};

use super::children::kill_adopted;
use super::deadline::Deadline;
use super::instructions::{IS_KEEPER, Instruction, uptime};

/// How often the keeper is told of renewals. Near the term's end it is more often.
const UPDATE_EVERY: Duration = Duration::from_millis(250);
/// How long the keeper gets to kill the command before we do.
const KEEPERS_TIME: Duration = Duration::from_millis(100);

/// One that waits for its term.
pub struct Keeper(Child);

impl Keeper {
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let mut keeper = Command::new("/proc/self/exe");
        keeper.arg0("kube-elect-keeper").args(command).env(IS_KEEPER, "1");
        // Its own group, so that a kill of ours leaves it to clean up.
        keeper.stdin(Stdio::piped()).process_group(0).spawn().map(Self)
    }

    /// Returns when nothing of the command is left: with its status if it ended by itself, in an active term.
    pub fn run(mut self, term: &Term, grace: Duration, signals: &Receiver<i32>) -> io::Result<Option<u8>> {
        let (instructions, id, (exit, exited)) = (self.0.stdin.take(), Pid::from_child(&self.0), bounded(1));
        // All that can fail comes before the command starts.
        std::thread::Builder::new().spawn(move || exit.send(self.0.wait()))?;
        let mut instructions = instructions.ok_or(io::ErrorKind::BrokenPipe)?;
        rustix::io::ioctl_fionbio(&instructions, true)?;
        let mut tell = |instruction: &Instruction| {
            _ = instructions
                .write_all((serde_json::to_string(instruction).unwrap_or_default() + "\n").as_bytes())
        };
        let kill_at = |latest| Deadline::of_term(uptime, || term.valid_for(), latest);
        let mut promised = kill_at(if term.is_active() { Duration::MAX } else { Duration::ZERO });
        tell(&Instruction::KillAt(promised));
        tell(&Instruction::Start { token: term.token().get() });

        let (mut ended, mut expired, mut limit) =
            (term.ended().clone(), term.expired().clone(), Duration::MAX);
        let status = loop {
            select! {
                recv(exited) -> status => break status.ok().and_then(Result::ok).and_then(|status| status.code()),
                recv(signals) -> signal => signal.into_iter().for_each(|signal| tell(&Instruction::Signal(signal))),
                recv(ended) -> _ => {
                    (ended, limit) = (never(), uptime().saturating_add(grace));
                    tell(&Instruction::Stop);
                }
                recv(expired) -> _ => expired = never(),
                default(UPDATE_EVERY.min(promised.left(uptime()) / 8).max(Duration::from_millis(5))) => {}
            }
            if !promised.has_passed(uptime()) {
                promised = kill_at(limit);
                tell(&Instruction::KillAt(promised));
            } else if promised.has_passed(uptime().saturating_sub(KEEPERS_TIME)) && exited.is_empty() {
                let _ = kill_process(id, Signal::KILL); // It may be frozen.
            }
        };
        if status.is_none() {
            kill_adopted(|| {}); // Its children are ours now, and the main thread reaps them.
        }
        match status {
            // Also if we were frozen for so long that the keeper killed the command, and a renewal then got through.
            _ if !term.is_active() || promised.has_passed(uptime()) => Ok(None),
            Some(code) => Ok(Some(code as u8)),
            None => Err(io::Error::other("the command's keeper was killed")),
        }
    }
}

/// As the system will look for it. An error has the exit code that a shell would give.
#[allow(dead_code, reason = "the example leaves the search to the keeper")]
pub fn find_program(program: &OsStr) -> Result<(), (u8, String)> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let places: Vec<_> = match program.as_encoded_bytes().contains(&b'/') {
        true => vec![Path::new(program).to_owned()],
        false => std::env::split_paths(&path).map(|dir| dir.join(program)).collect(),
    };
    let mut files = places.iter().filter(|place| place.is_file()).peekable();
    if files.peek().is_none() {
        Err((127, format!("cannot run {program:?}: not found")))
    } else if files.any(|file| rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()) {
        Ok(())
    } else {
        Err((126, format!("cannot run {program:?}: it is not executable")))
    }
}
