//! Runs a check that is a command, within its time limit.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::supervisor::explain;

/// How much of the output's end is kept.
const KEPT: usize = 1024;

/// The error is the cause. `output` gets the end of what the command printed, if the log would show it.
pub fn run(words: &[String], timeout: Duration, output: &mut Vec<u8>) -> Result<(), String> {
    let (mut child, mut pipe) = start(words).map_err(|error| explain(words[0].as_ref(), &error).1)?;
    let started = Instant::now();
    loop {
        match child.try_wait().map_err(|error| error.to_string())? {
            Some(status) => {
                read(&mut pipe, Duration::ZERO, output);
                return if status.success() { Ok(()) } else { Err(status.to_string()) };
            }
            None if started.elapsed() < timeout => {
                let pause =
                    (started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50));
                read(&mut pipe, pause, output);
            }
            None => {
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                // One that is stuck in the kernel must not hold up the verdict.
                let _ = std::thread::Builder::new().spawn(move || child.wait());
                return Err(format!("no result within {timeout:?}"));
            }
        }
    }
}

fn start(words: &[String]) -> io::Result<(Child, Option<PipeReader>)> {
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    let mut pipe = None;
    if log::max_level() >= log::Level::Debug {
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        pipe = Some(reader);
    }
    Ok((command.spawn()?, pipe))
}

/// Waits for output for `pause` at most, and takes all that the pipe holds.
fn read(pipe: &mut Option<PipeReader>, pause: Duration, output: &mut Vec<u8>) {
    let Some(reader) = pipe else { return std::thread::sleep(pause) };
    if poll(&mut [PollFd::new(reader, PollFlags::IN)], pause.try_into().ok().as_ref()) != Ok(1) {
        return;
    }
    let mut bytes = vec![0; 64 * 1024];
    match reader.read(&mut bytes) {
        Ok(count @ 1..) => output.extend(&bytes[..count]),
        _ => *pipe = None,
    }
    output.drain(..output.len().saturating_sub(KEPT));
}
