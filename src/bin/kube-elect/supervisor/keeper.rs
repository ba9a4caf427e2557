//! The keeper's process.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use kube_elect::crossbeam_channel::{Receiver, select, unbounded};
use rustix::process::{Pid, Signal, WaitOptions, getpgid, kill_process, kill_process_group, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use super::children::{adopt_orphans, descendants, kill_adopted};
use super::instructions::{IS_KEEPER, Instruction, uptime};

/// A sleep does not count a suspend, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// Does not return in a keeper. That exits with the command's status, once all its descendants are gone.
pub fn become_keeper_if_asked() {
    if std::env::var_os(IS_KEEPER).is_none() {
        return;
    }
    let command: Vec<_> = std::env::args_os().skip(1).collect();
    std::process::exit(keep(&command).unwrap_or_else(|error| {
        let (code, cause) = match error.kind() {
            io::ErrorKind::NotFound => (127, "not found".to_owned()),
            _ => (126, error.to_string()),
        };
        let _ = writeln!(
            io::stderr(),
            "kube-elect: cannot run {:?}: {cause}",
            command.first().cloned().unwrap_or_default()
        );
        code
    }));
}

fn keep(command: &[OsString]) -> io::Result<i32> {
    adopt_orphans()?;
    let (instructions, exits) = listen()?;
    let (Ok(Instruction::KillAt(mut kill_at)), Ok(Instruction::Start { token })) =
        (instructions.recv(), instructions.recv())
    else {
        return Ok(0);
    };
    let (Some((program, args)), true) = (command.split_first(), !kill_at.has_passed(uptime())) else {
        return Ok(0);
    };
    let mut command = Command::new(program);
    command.args(args).env_remove(IS_KEEPER).env("KUBE_ELECT_TOKEN", token.to_string());
    let id = Pid::from_child(&command.stdin(Stdio::null()).process_group(0).spawn()?);

    let (mut status, mut stopping) = (None, false);
    // Says whether any child is left.
    let reap = |status: &mut Option<i32>| loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((child, how))) if child == id => {
                *status = how.exit_status().or(how.terminating_signal().map(|signal| 128 + signal))
            }
            Ok(Some(_)) => {}
            result => return result.is_ok(),
        }
    };
    // When told to stop, the descendants get their time too.
    while reap(&mut status) && (status.is_none() || stopping) && !kill_at.has_passed(uptime()) {
        select! {
            recv(instructions) -> instruction => match instruction {
                Ok(Instruction::KillAt(at)) => kill_at.move_to(uptime(), at),
                Ok(Instruction::Signal(number)) if status.is_none() => _ = Signal::from_named_raw(number).map(|signal| kill_process(id, signal)),
                Ok(Instruction::Stop) => {
                    stopping = true;
                    let _ = kill_process_group(id, Signal::TERM);
                    let strays = descendants().into_iter().filter(|&other| getpgid(Some(other)).is_ok_and(|group| group != id));
                    strays.for_each(|stray| _ = kill_process(stray, Signal::TERM));
                }
                Ok(_) => {}
                Err(_) => break,
            },
            recv(exits) -> _ => {}
            default(kill_at.left(uptime()).min(LONGEST_SLEEP)) => {}
        }
    }
    if status.is_none() {
        let _ = kill_process_group(id, Signal::KILL);
    }
    kill_adopted(|| _ = reap(&mut status));
    Ok(status.unwrap_or(1))
}

/// The instructions, and a message for each signal. Those that would end us are caught and mean nothing.
fn listen() -> io::Result<(Receiver<Instruction>, Receiver<i32>)> {
    let mut signals =
        signal_hook::iterator::Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2])?;
    let ((instruction, instructions), (exit, exits)) = (unbounded(), unbounded());
    thread::Builder::new().spawn(move || signals.forever().try_for_each(|signal| exit.send(signal)))?;
    let read = move || {
        io::stdin()
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok())
            .try_for_each(|one| instruction.send(one))
    };
    thread::Builder::new().spawn(read)?;
    Ok((instructions, exits))
}
