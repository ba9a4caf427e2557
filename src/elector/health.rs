//! Whether a restart of the process would help.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::shared::State;
use crate::Error;
use crate::election::Config;
use crate::error::Kind;
use crate::time::Moment;

const LONGEST_SLACK: Duration = Duration::from_secs(15);

/// How late a thread, or the end of the work, may be.
pub fn slack(config: &Config) -> Duration {
    config.timing.lease_duration().min(LONGEST_SLACK)
}

pub fn check(config: &Config, state: &State, now: Moment, instant: Instant) -> Result<(), Error> {
    let slack = slack(config);
    match &state.result {
        Some(result) => _ = result.clone()?,
        None => {
            state.pulses.iter().filter_map(Weak::upgrade).try_for_each(|pulse| pulse.check(instant, slack))?
        }
    }
    let straggler = state.ledger.straggler().and_then(|term| Some((term.token, term.ended_at?)));
    match straggler.filter(|&(_, ended)| now > ended + config.drain_limit + slack) {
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
