//! The supervisor's side: starting a keeper, and telling it how the term goes.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use kube_elect::Term;
use kube_elect::crossbeam_channel::{Receiver, bounded, never, select, unbounded};
use rustix::process::{Pid, Signal, kill_process};

use super::children::kill_orphans;
use super::deadline::Deadline;
use super::messages::{self, Instruction, KEEPER, ROLE, Report, Start, uptime};
use super::minder::{News, PINGS_IN_A_LEASE, mind};
use super::rules::Rules;

/// How often the keeper is told of renewals. Near the term's end it is more often.
const UPDATE_EVERY: Duration = Duration::from_millis(250);
/// How long the keeper gets to kill the command before we do.
const KEEPERS_TIME: Duration = Duration::from_millis(100);

/// On top of the command's grace, before the elector takes the work for overdue.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// The status of a command that got SIGKILL.
const KILLED: u8 = 128 + 9;

/// How a run ended. Nothing of the command is left by then.
pub enum CommandEnd {
    /// The command ended by itself in an active term, with this status.
    Exited(u8),
    /// The term is over, or has to be given up. It has the command's status, if the command was started.
    Interrupted(Option<u8>),
    /// The command was stopped because the term was about to run out. The term may yet be saved.
    Noticed,
    /// The keeper failed before it had started the command, so another keeper may try.
    NotStarted,
}

/// One that waits for its term.
pub struct Keeper<'a> {
    rules: &'a Rules,
    id: Pid,
    socket: Arc<UnixStream>,
    news: Receiver<News>,
}

/// What we know of a run so far.
#[derive(Default)]
struct CommandProgress {
    has_started: bool,
    was_noticed: bool,
    /// When the command was told to stop.
    grace_began: Option<Duration>,
    /// When the command itself ended.
    exited: Option<Duration>,
    /// The grace that the elector has been told of.
    grace: Option<Duration>,
}

impl<'a> Keeper<'a> {
    pub fn start(rules: &'a Rules) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (sender, news) = unbounded();
        socket.set_read_timeout(Some(rules.lease / PINGS_IN_A_LEASE))?;
        messages::send_input(&socket, rules.input.for_the_command())?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("kube-elect-keeper").args(&rules.command).env(ROLE, KEEPER).stdin(OwnedFd::from(theirs));
        let socket = Arc::new(socket);
        let (spawned, id) = bounded(1);
        let minders = socket.clone();
        // That thread starts the keeper too, since the start blocks for ever if the new process is frozen just then.
        std::thread::Builder::new().spawn(move || {
            let child = command.spawn();
            drop(command); // It has the keeper's end of the socket, which must close when the keeper exits.
            match child {
                Ok(child) => {
                    let _ = spawned.send(Ok(Pid::from_child(&child)));
                    mind(child, &minders, &sender);
                }
                Err(error) => _ = spawned.send(Err(error)),
            }
        })?;
        let id = id
            .recv_timeout(rules.lease)
            .map_err(|_| io::Error::other("the command's keeper did not start"))??;
        Ok(Self { rules, id, socket, news })
    }

    /// Before its run, a keeper has no news but that of its end.
    pub fn is_gone(&self) -> bool {
        !self.news.is_empty()
    }

    /// Returns when nothing of the command is left. `signals` are passed on to the command. `tell` must not block.
    pub fn run(self, term: &Term, signals: &Receiver<i32>, tell: impl Fn(Report)) -> io::Result<CommandEnd> {
        let rules = self.rules;
        let began = uptime();
        let mut run = CommandProgress::default();
        let kill_at = |latest| Deadline::of_term(uptime, || term.valid_for(), latest);
        let mut promised = kill_at(if term.is_active() { Duration::MAX } else { Duration::ZERO });
        let mut notice = rules.notice();
        rules.input.prepare()?;
        self.send(&Instruction::Start(Start {
            token: term.token().get(),
            kill_at: promised,
            notice,
            stop_signal: rules.given_stop_signal,
            spares_descendants: rules.spares_descendants,
        }));

        let mut ended = term.ended().clone();
        let mut expired = term.expired().clone();
        let (status, was_silent) = loop {
            let until_it_acts =
                promised.left(uptime() + if run.was_noticed { Duration::ZERO } else { notice });
            select! {
                recv(self.news) -> news => match news {
                    Ok(News::Report(report)) => {
                        run.hear(report);
                        tell(report);
                    }
                    Ok(News::Gone { status, was_silent }) => break (status, was_silent),
                    Err(_) => break (None, false),
                },
                recv(signals) -> signal => {
                    if let Ok(signal) = signal {
                        self.send(&Instruction::Pass(signal));
                    }
                }
                recv(ended) -> _ => {
                    ended = never();
                    run.begin_grace();
                    self.send(&Instruction::Stop(rules.stop_signal()));
                }
                recv(expired) -> _ => expired = never(),
                default((until_it_acts / 8).clamp(Duration::from_millis(5), UPDATE_EVERY)) => {}
            }
            // The grace grows if we are told to stop, and the notice goes if the command reads from a pipe.
            let grace = rules.grace();
            if run.grace.replace(grace) != Some(grace) {
                term.extend_grace(grace.saturating_add(TIME_TO_DIE));
            }
            notice = rules.notice();
            if !promised.has_passed(uptime()) {
                promised = kill_at(run.grace_ends(rules));
                self.send(&Instruction::KillAt { at: promised, notice });
            }
            let is_slow_to_start = !run.has_started && uptime() - began > rules.lease / 4;
            let is_slow_to_kill = promised.has_passed(uptime().saturating_sub(KEEPERS_TIME));
            if (is_slow_to_start || is_slow_to_kill) && self.news.is_empty() {
                let _ = kill_process(self.id, Signal::KILL); // It may be frozen.
            }
        };
        if status.is_none() {
            kill_orphans()?;
            if run.has_started {
                tell(Report::KilledWithKeeper);
            }
        }
        let interrupted = CommandEnd::Interrupted(run.has_started.then_some(status.unwrap_or(KILLED)));
        match status {
            _ if !term.is_active() => Ok(interrupted),
            _ if run.was_noticed => Ok(CommandEnd::Noticed),
            // We were frozen for so long that the keeper killed the command, and a renewal then got through.
            _ if promised.has_passed(uptime()) => Ok(interrupted),
            _ if !run.has_started => Ok(CommandEnd::NotStarted),
            Some(status) => Ok(CommandEnd::Exited(status)),
            None if was_silent => {
                Err(io::Error::other("the command's keeper stopped answering, so both were killed"))
            }
            None => Err(io::Error::other("the command's keeper was killed")),
        }
    }

    fn send(&self, instruction: &Instruction) {
        messages::send(&*self.socket, instruction);
    }
}

impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write); // The end of its instructions ends the keeper.
    }
}

impl CommandProgress {
    fn hear(&mut self, report: Report) {
        self.has_started |= report == Report::Starting;
        if let Report::Exited { .. } | Report::EndedBy { .. } = report {
            self.exited = Some(uptime());
        }
        if let Report::Stopping { is_notice: true, .. } = report {
            self.was_noticed = true;
            self.begin_grace();
        }
    }

    fn grace_ends(&self, rules: &Rules) -> Duration {
        let after = |began: Option<Duration>, grace| began.unwrap_or(Duration::MAX).saturating_add(grace);
        after(self.grace_began, rules.grace()).min(after(self.exited, rules.leftovers_grace()))
    }

    fn begin_grace(&mut self) {
        self.grace_began.get_or_insert(uptime());
    }
}
