//! Runs any program only while leading: `supervise --name NAME -- COMMAND…`.
//!
//! The command gets the fencing token in `KUBE_ELECT_TOKEN`. When the term ends its process group
//! gets SIGTERM, and SIGKILL after `--grace` or when the term has no time left, whichever is first.
//! If the command ends by itself, the lock is released and its exit status becomes ours.

mod support;

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use kube_elect::Term;
use kube_elect::crossbeam_channel::{bounded, select};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use support::{Flags, Result};

/// Tells the watchdog its process group, and becomes the command.
const LAUNCH: &str = r#"echo $$ >&0; exec "$@" </dev/null"#;
/// Kills that group when its input closes, which is when we end, in any way.
const WATCHDOG: &str = r#"trap '' TERM INT HUP; read -r group && { read -r _; kill -s KILL -- "-$group"; }"#;

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let mut grace = Duration::from_secs(10);
    let flags = Flags::parse("supervise [FLAGS] -- COMMAND…\n  --grace 10s", |flag, value| {
        match flag {
            "grace" => grace = value.duration()?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    if flags.rest.is_empty() {
        return Err("usage: supervise [FLAGS] -- COMMAND…".into());
    }

    let stop = support::stop_signal()?;
    let builder = flags.elector(Some("supervise"))?.client(flags.client()?);
    let elector = builder.drain_limit(grace + Duration::from_secs(5)).spawn()?;
    elector.shutdown_on(stop);
    let mut exit = None;
    elector.run(|term| -> Result {
        exit = supervise(term, &flags.rest, grace)?;
        if exit.is_some() {
            elector.shutdown();
        }
        Ok(())
    })?;
    elector.join()?;
    match exit {
        Some(status) => std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0))),
        None => Ok(()),
    }
}

/// Returns the command's status if it ended by itself.
fn supervise(term: &Term, command: &[OsString], grace: Duration) -> Result<Option<ExitStatus>> {
    let (reader, lifeline) = std::io::pipe()?;
    let mut watchdog = shell(WATCHDOG, &[], reader.into(), term)?;
    if !term.is_active() {
        drop(lifeline);
        return Ok(watchdog.wait().map(|_| None)?);
    }
    let mut child = shell(LAUNCH, command, lifeline.try_clone()?.into(), term)?;
    let (group, (exits, exited)) = (Pid::from_child(&child), bounded(1));
    let waiter = std::thread::spawn(move || exits.send(child.wait()));

    let status = select! {
        recv(exited) -> status => Some(status??),
        recv(term.ended()) -> _ => None,
    };
    if status.is_none() {
        signal(group, Signal::TERM);
        let asked = Instant::now();
        while test_kill_process_group(group).is_ok() && asked.elapsed() < grace && !term.valid_for().is_zero()
        {
            let _ = term.expired().recv_timeout(Duration::from_millis(2));
        }
    }
    signal(group, Signal::KILL);
    watchdog.kill().and_then(|()| watchdog.wait())?;
    let _ = waiter.join(); // The lock stays until the command has really gone.
    Ok(status)
}

fn signal(group: Pid, signal: Signal) {
    if kill_process_group(group, signal) == Err(Errno::PERM) {
        // From another thread, because a logger that blocks must not hold up the next signal.
        let advice = "cannot stop the command, which has become another user: run supervise as that user";
        let _ = std::thread::Builder::new().spawn(move || log::error!("{advice}"));
    }
}

/// Each leads a process group of its own: one that does not could leave ours, as `timeout` does.
fn shell(script: &str, args: &[OsString], input: Stdio, term: &Term) -> Result<Child> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).args(args).env("KUBE_ELECT_TOKEN", term.token().to_string());
    Ok(shell.stdin(input).process_group(0).spawn().map_err(|error| format!("cannot run sh: {error}"))?)
}
