//! Whether a restart of the process would help.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::shared::{About, State};
use crate::Error;
use crate::error::Kind;
use crate::time::Moment;

const LONGEST_SLACK: Duration = Duration::from_secs(15);

/// How late a thread, or the end of the work, may be.
pub fn slack(about: &About) -> Duration {
    about.timing.lease_duration().min(LONGEST_SLACK)
}

pub fn check(about: &About, state: &State, now: Moment, instant: Instant) -> Result<(), Error> {
    let slack = slack(about);
    match &state.result {
        Some(result) => _ = result.clone()?,
        None => {
            state.pulses.iter().filter_map(Weak::upgrade).try_for_each(|pulse| pulse.check(instant, slack))?
        }
    }
    match state.straggler().filter(|&(_, ended)| now > ended + about.drain_limit + slack) {
        Some((token, ended)) => Err(Error::new(
            Kind::Failed,
            format_args!(
                "work still holds the term with token {token}, which ended {} s ago",
                (now - ended).as_secs()
            ),
        )),
        None => Ok(()),
    }
}
