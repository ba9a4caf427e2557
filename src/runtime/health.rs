//! Whether a restart of the process would help.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::shared::State;
use crate::Error;
use crate::election::{Config, Ledger};
use crate::error::Kind;
use crate::time::Moment;

const LONGEST_SLACK: Duration = Duration::from_secs(15);

/// How late a thread, or the end of the work, may be.
pub fn slack(config: &Config) -> Duration {
    config.timing.lease_duration().min(LONGEST_SLACK)
}

pub fn check_threads(config: &Config, state: &State, instant: Instant) -> Result<(), Error> {
    match &state.result {
        Some(result) => result.clone().map(drop),
        None => state
            .pulses
            .iter()
            .filter_map(Weak::upgrade)
            .try_for_each(|pulse| pulse.check(instant, slack(config))),
    }
}

pub fn check_work(config: &Config, ledger: &Ledger, now: Moment) -> Result<(), Error> {
    let straggler = ledger.straggler().and_then(|term| Some((term.token, term.ended_at?)));
    match straggler.filter(|&(_, ended)| now > ended + config.drain_limit + slack(config)) {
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
