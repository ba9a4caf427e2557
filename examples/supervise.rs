//! Runs any program only while leading: `supervise --name NAME -- COMMAND…`.
//!
//! The command gets the fencing token in `KUBE_ELECT_TOKEN`. When the term ends it and its descendants
//! get SIGTERM, and SIGKILL after `--grace` or when the term has no time left, whichever is first.
//! If the command ends by itself, the lock is released and its exit status becomes ours.
//! `kube-elect run` is the full form of this, and has the code that the two share.

#[allow(dead_code, unused_imports, reason = "the example uses only a part")]
#[path = "../src/bin/kube-elect/supervisor/mod.rs"]
mod supervisor;
mod support;

use std::time::Duration;

use kube_elect::crossbeam_channel::never;
use supervisor::{CommandEnd, Keeper, Rules};
use support::{Flags, Result};

fn main() -> std::process::ExitCode {
    supervisor::become_keeper_if_asked();
    support::main(|| supervisor::reaping_orphans(run)?)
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

    let builder = flags.elector(Some("supervise"))?.client(flags.client()?);
    let elector = builder.spawn()?;
    elector.shutdown_on_signals()?;
    let rules = Rules::new(flags.rest.clone(), flags.timing.lease_duration(), Some(grace));
    let mut exit = None;
    elector.run(|term| -> Result {
        match Keeper::start(&rules)?.run(term, &never(), drop)? {
            CommandEnd::Exited(status) => {
                exit = Some(status);
                elector.shutdown();
            }
            _ => term.step_down(),
        }
        Ok(())
    })?;
    elector.join()?;
    exit.map_or(Ok(()), |code| std::process::exit(code.into()))
}
