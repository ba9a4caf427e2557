//! Whether a restart of the process would help.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::shared::State;
use crate::election::{Config, Ledger};
use crate::error::Kind;
use crate::sys::threads::Pulse;
use crate::time::Moment;
use crate::{Error, Outcome};

const LONGEST_SLACK: Duration = Duration::from_secs(15);

/// How late a thread, or the end of the work, may be.
pub fn slack(config: &Config) -> Duration {
    config.timing.lease_duration().min(LONGEST_SLACK)
}

pub fn check(config: &Config, state: &State, now: Moment, instant: Instant) -> Result<(), Error> {
    check_threads(config, state.result.as_ref(), &state.pulses, instant)?;
    check_work(config, &state.ledger, now)
}

pub fn check_threads(
    config: &Config,
    result: Option<&Result<Outcome, Error>>,
    pulses: &[Weak<Pulse>],
    instant: Instant,
) -> Result<(), Error> {
    match result {
        Some(result) => result.clone().map(drop),
        None => {
            pulses.iter().filter_map(Weak::upgrade).try_for_each(|pulse| pulse.check(instant, slack(config)))
        }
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
