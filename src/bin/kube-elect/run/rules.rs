//! From the flags of `run` to the rules for its command.

use std::sync::Arc;
use std::time::Duration;

use kube_elect::Timing;
use rustix::fs::FileType;

use crate::supervisor::Rules;
use crate::{Result, flags};

/// The library's default.
const FAILOVER: Duration = Duration::from_secs(3);

pub fn from(flags: &flags::Run) -> Result<Rules> {
    let (candidate, timing) = (&flags.candidate, flags.candidate.lock.timing()?);
    let failover = candidate
        .deputies
        .as_ref()
        .map(|_| candidate.failover.unwrap_or(FAILOVER).min(timing.lease_duration()));
    let longest = longest_notice(&timing, failover);
    if flags.notice > longest {
        let setting = if failover.is_some() { "--failover" } else { "--renew-deadline" };
        return Err(format!(
            "a healthy term can have less than {:?} left, so this --notice would stop a command that could go on: use \
             {longest:?} or less, or raise {setting}",
            flags.notice
        )
        .into());
    }
    if !flags.stdin && has_input() {
        log::warn!(
            "standard input is a pipe or a file, but the command does not get it: add --stdin to pass it on"
        );
    }
    Ok(Rules {
        notice: flags.notice,
        stop_signal: Arc::new(flags.stop_signal.into()),
        spares_descendants: flags.stop_command_only,
        passes_input: flags.stdin,
        ..Rules::new(flags.command.clone(), timing.lease_duration(), flags.grace)
    })
}

/// The least time that a healthy term has left, with some room for a write to be answered.
fn longest_notice(timing: &Timing, failover: Option<Duration>) -> Duration {
    let deadline = timing.renew_deadline();
    let between_renewals = timing.retry_period().min(deadline / 3);
    // A dead deputy is dismissed when half of its promise is left, and we allow a tenth of the promise for that write.
    let promise = |failover: Duration| {
        (failover.as_millis() * deadline.as_nanos() / timing.lease_duration().as_nanos()) as u64
    };
    failover
        .map_or(Duration::MAX, |failover| Duration::from_millis(promise(failover) * 2 / 5))
        .min(deadline - between_renewals * 5 / 4)
}

fn has_input() -> bool {
    let kind = rustix::fs::fstat(std::io::stdin()).map(|input| FileType::from_raw_mode(input.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::RegularFile | FileType::Socket))
}
