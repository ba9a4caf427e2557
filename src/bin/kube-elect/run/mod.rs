//! `kube-elect run`.

mod journal;
mod rules;

use std::time::{Duration, Instant};

use kube_elect::crossbeam_channel::Receiver;
use kube_elect::{Builder, Term};

use crate::candidate::{self, LockCandidate};
use crate::supervisor::{CommandEnd, Keeper, Rules, find_program};
use crate::time_left::TimeLeft;
use crate::{Result, flags, signals};

/// `EX_UNAVAILABLE` and `EX_TEMPFAIL` of sysexits.h.
const CHECK_FAILED: u8 = 69;
const TRY_LATER: u8 = 75;
/// How often a follower sees whether its keeper has to be replaced.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// If so many keepers in a row fail to start the command, the next one would fail too.
const MOST_FAILED_STARTS: usize = 3;

struct Runner<'a> {
    flags: &'a flags::Run,
    rules: &'a Rules,
    candidate: &'a LockCandidate,
    signals: Receiver<i32>,
}

pub fn run(flags: &flags::Run) -> Result<u8> {
    if let Err((code, cause)) = find_program(&flags.command[0]) {
        log::error!("{cause}");
        return Ok(code);
    }
    let rules = rules::from(flags)?;
    let listener = flags.candidate.http.as_deref().map(candidate::listen).transpose()?;
    // An answer that we gave just before dying is still valid for that long.
    let promised = match listener {
        Some(_) => TimeLeft::of(&flags.candidate)?.valid_for(flags.candidate.valid_for)?,
        None => Duration::ZERO,
    };
    let with_lifeline = |mut builder: Builder| {
        if let Some(directory) = &flags.lifeline {
            builder = builder.lifeline(directory);
        }
        builder.lifeline_delay(flags.lifeline_delay.saturating_add(promised))
    };
    let caught = signals::catch(rules.given_stop_signal, rules.told_to_stop.clone())?;
    let candidate = LockCandidate::new(&flags.candidate, listener, promised, with_lifeline)?;
    candidate.elector.shutdown_on(caught.stop);
    let code =
        Runner { flags, rules: &rules, candidate: &candidate, signals: caught.for_the_command }.campaign()?;
    candidate.finish().map(|()| code)
}

impl<'a> Runner<'a> {
    /// Returns our exit code.
    fn campaign(&self) -> Result<u8> {
        let elector = &self.candidate.elector;
        let is_once = self.flags.is_once();
        loop {
            // Started beforehand, to keep that out of the handover.
            let mut keeper = self.start_keeper()?;
            let term = loop {
                let term = if self.flags.no_wait {
                    elector.try_term()
                } else {
                    elector.start();
                    elector.wait_for_term_timeout(LOOK_EVERY)
                };
                match term {
                    Ok(Some(term)) => break term,
                    Ok(None) if self.flags.no_wait => {
                        log::info!("another leads, so the command is not run");
                        return Ok(TRY_LATER);
                    }
                    Ok(None) if keeper.is_gone() => keeper = self.replace_keeper()?,
                    Ok(None) => {}
                    Err(error) if error.is_shut_down() && is_once => {
                        log::error!("we were stopped before the command could run");
                        return Ok(1);
                    }
                    Err(error) if error.is_shut_down() => return Ok(self.code_of_stop_signal()),
                    Err(_) if self.flags.no_wait && elector.is_paused() => return Ok(CHECK_FAILED),
                    Err(error) => return Err(error.into()),
                }
            };
            let end = self.lead(keeper, &term)?;
            if let Some(code) = self.exit_code(end) {
                elector.shutdown();
                return Ok(code);
            }
        }
    }

    /// None if we campaign again.
    fn exit_code(&self, end: CommandEnd) -> Option<u8> {
        let is_told_to_stop = self.rules.told_to_stop.get().is_some();
        match end {
            CommandEnd::Exited(0) if self.rules.input.is_cut_short() => Some(1),
            CommandEnd::Exited(status) => Some(status),
            _ if self.flags.is_once() => {
                log::error!("the term ended before the command did");
                Some(1)
            }
            CommandEnd::Interrupted(Some(status)) if is_told_to_stop => Some(status),
            _ if self.rules.input.is_spent() => {
                log::error!(
                    "the term ended, and the command cannot be started again because it has read from a pipe"
                );
                Some(1)
            }
            _ => None,
        }
    }

    /// What a shell would give for a command that the signal had ended.
    fn code_of_stop_signal(&self) -> u8 {
        self.rules.told_to_stop.get().map_or(1, |signal| 128 + *signal as u8)
    }

    /// Returns when the command has ended by itself, or the term is over for it.
    fn lead(&self, mut keeper: Keeper<'a>, term: &Term) -> Result<CommandEnd> {
        let _promising = self.candidate.answers.promise(term);
        let mut failed_starts = 0;
        while self.wait_until_past_notice(term) {
            while self.signals.try_recv().is_ok() {} // They were meant for no command.
            keeper = match keeper.run(term, &self.signals, |report| journal::log(report, self.rules, term))? {
                CommandEnd::Noticed if !self.flags.is_once() && !self.rules.input.is_spent() => {
                    self.start_keeper()?
                }
                CommandEnd::NotStarted if failed_starts + 1 == MOST_FAILED_STARTS => {
                    return Err("no keeper has managed to start the command".into());
                }
                CommandEnd::NotStarted => {
                    failed_starts += 1;
                    self.replace_keeper()?
                }
                end => return Ok(end),
            };
        }
        Ok(CommandEnd::Interrupted(None))
    }

    /// Waits until the term has more time left than the notice, or the command would be stopped at once. False if the
    /// term ends first, or if renewals are so slow that it never has that much.
    fn wait_until_past_notice(&self, term: &Term) -> bool {
        let notice = self.rules.notice();
        let began = Instant::now();
        while term.valid_for() <= notice {
            if began.elapsed() > notice * 2 || !term.sleep(Duration::from_millis(20)) {
                return false;
            }
        }
        term.is_active()
    }

    fn start_keeper(&self) -> Result<Keeper<'a>> {
        let _lifeline = self.candidate.elector.inherit_lifeline()?;
        Ok(Keeper::start(self.rules)?)
    }

    fn replace_keeper(&self) -> Result<Keeper<'a>> {
        log::warn!(
            "the keeper died or stopped answering before it had started the command, so it is replaced"
        );
        self.start_keeper()
    }
}
