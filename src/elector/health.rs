//! Whether a restart of the process would help.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::shared::{About, State};
use crate::Error;
use crate::election::Moment;
use crate::error::Kind;

const LONGEST_SLACK: Duration = Duration::from_secs(15);

/// How late a thread, or the end of the work, may be.
pub fn slack(about: &About) -> Duration {
    about.timing.lease_duration().min(LONGEST_SLACK)
}

pub fn check(about: &About, state: &State, now: Moment, instant: Instant) -> Result<(), Error> {
    let slack = slack(about);
    let pulses = state.pulses.iter().filter_map(Weak::upgrade).filter(|_| state.result.is_none());
    let late = pulses.map(|pulse| (pulse.thread, pulse.late_by(instant))).find(|&(_, late)| late > slack);
    let straggler = state.straggler().filter(|&(_, ended)| now > ended + about.drain_limit + slack);
    let problem = match (&state.result, late, straggler) {
        (Some(Err(error)), ..) => return Err(error.clone()),
        (_, Some((thread, late)), _) => format!("{thread} has been stalled for {} s", late.as_secs()),
        (_, _, Some((token, ended))) => {
            format!(
                "work still holds the term with token {token}, which ended {} s ago",
                (now - ended).as_secs()
            )
        }
        _ => return Ok(()),
    };
    Err(Error::new(Kind::Failed, problem))
}
