//! `kube-elect run`.

use kube_elect::crossbeam_channel::unbounded;
use kube_elect::{Builder, Term};
use signal_hook::consts::{SIGHUP, SIGUSR1, SIGUSR2};

use crate::candidate::Candidate;
use crate::supervisor::{Keeper, find_program};
use crate::{Result, flags, http};

/// `EX_UNAVAILABLE` and `EX_TEMPFAIL` of sysexits.h.
const CHECK_FAILED: u8 = 69;
const TRY_LATER: u8 = 75;

pub fn run(flags: &flags::Run) -> Result<u8> {
    if let Err((code, cause)) = find_program(&flags.command[0]) {
        log::error!("{cause}");
        return Ok(code);
    }
    let listener = flags.candidate.http.as_deref().map(http::listen).transpose()?;
    // An answer that we gave just before dying is still valid for that long.
    let promised = listener.as_ref().map(|_| flags.candidate.valid_for).unwrap_or_default();
    let with_lifeline = |builder| {
        flags
            .lifeline
            .iter()
            .fold(builder, Builder::lifeline)
            .lifeline_delay(flags.lifeline_delay.saturating_add(promised))
    };
    let candidate = Candidate::new(&flags.candidate, listener, flags.grace, with_lifeline)?;
    let elector = &candidate.elector;

    let (mut signals, (sender, forwarded)) =
        (signal_hook::iterator::Signals::new([SIGHUP, SIGUSR1, SIGUSR2])?, unbounded());
    std::thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)))?;
    let supervise = |keeper: Keeper, term: &Term| -> Result<Option<u8>> {
        forwarded.try_iter().for_each(drop); // They were meant for no command.
        let _promising = candidate.answers.promise(term);
        Ok(keeper.run(term, flags.grace, &forwarded)?)
    };

    let code = loop {
        // Started beforehand, to keep that out of the handover.
        let lifeline = elector.inherit_lifeline()?;
        let keeper = Keeper::start(&flags.command)?;
        drop(lifeline);
        let term = match flags.no_wait {
            true => elector.try_term(),
            false => (elector.start(), elector.wait_for_term().map(Some)).1,
        };
        let term = match term {
            Ok(Some(term)) => term,
            Ok(None) => {
                log::info!("another leads, so the command is not run");
                break TRY_LATER;
            }
            Err(error) if error.is_shut_down() => break u8::from(flags.no_wait),
            Err(_) if flags.no_wait && elector.is_paused() => break CHECK_FAILED,
            Err(error) => return Err(error.into()),
        };
        match supervise(keeper, &term)? {
            Some(code) => {
                elector.shutdown();
                break code;
            }
            None if flags.no_wait => {
                log::error!("the term ended before the command did");
                elector.shutdown();
                break 1;
            }
            None => {}
        }
    };
    candidate.finish().map(|()| code)
}
