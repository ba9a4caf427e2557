//! From the flags of `run` to the rules for its command.

use std::time::Duration;

use crate::supervisor::{CommandInput, Rules};
use crate::time_left::TimeLeft;
use crate::{Result, flags};

pub fn from(flags: &flags::Run) -> Result<Rules> {
    let timing = flags.candidate.lock.timing()?;
    let time_left = TimeLeft::of(&flags.candidate)?;
    let longest = time_left.longest_notice();
    if let Some(notice) = flags.notice.filter(|&notice| notice > longest) {
        return Err(time_left.refuse(notice, "--notice would stop a command that could go on", longest));
    }
    let usual_notice =
        if flags.is_once() { Duration::ZERO } else { longest.min(timing.renew_deadline() / 5) };
    Ok(Rules {
        given_notice: flags.notice,
        usual_notice,
        given_stop_signal: flags.stop_signal,
        spares_descendants: flags.stop_command_only,
        input: if flags.stdin { CommandInput::ours()? } else { CommandInput::None },
        ..Rules::new(flags.command.clone(), timing.lease_duration(), flags.grace)
    })
}
