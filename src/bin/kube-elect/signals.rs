//! Signals: their names, which of them stop us, and which are meant for the command.

use std::sync::{Arc, OnceLock};

use kube_elect::crossbeam_channel::{Receiver, bounded, unbounded};
use rustix::process::Signal;
use rustix_libc_wrappers::process::SignalExt;
use signal_hook::consts::{SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::Result;

/// These and the real-time signals are all that tini passes on. A signal that is missing here either cannot be caught,
/// or is about our own process, as SIGSEGV and SIGCHLD are.
const PASSABLE: [(Signal, &str); 19] = [
    (Signal::HUP, "HUP"),
    (Signal::INT, "INT"),
    (Signal::QUIT, "QUIT"),
    (Signal::USR1, "USR1"),
    (Signal::USR2, "USR2"),
    (Signal::PIPE, "PIPE"),
    (Signal::ALARM, "ALRM"),
    (Signal::TERM, "TERM"),
    (Signal::STKFLT, "STKFLT"),
    (Signal::CONT, "CONT"),
    (Signal::TSTP, "TSTP"),
    (Signal::URG, "URG"),
    (Signal::XCPU, "XCPU"),
    (Signal::XFSZ, "XFSZ"),
    (Signal::VTALARM, "VTALRM"),
    (Signal::PROF, "PROF"),
    (Signal::WINCH, "WINCH"),
    (Signal::IO, "IO"),
    (Signal::POWER, "PWR"),
];

/// What `run` makes of the signals that it gets.
pub struct Caught {
    /// Disconnects on SIGTERM, SIGINT and SIGQUIT, and on the command's stop signal.
    pub stop: Receiver<()>,
    pub for_the_command: Receiver<i32>,
}

/// The first signal that stops us is put into `told_to_stop`.
pub fn catch(commands_stop: i32, told_to_stop: Arc<OnceLock<i32>>) -> Result<Caught> {
    let mut signals = SignalsInfo::<WithOrigin>::new(passable())?;
    let (stopper, stop) = bounded(0);
    let (sender, for_the_command) = unbounded();
    let mut stopper = Some(stopper);
    std::thread::Builder::new().spawn(move || {
        for origin in signals.forever() {
            let is_from_us = origin.process.is_some_and(|sender| sender.pid as u32 == std::process::id());
            match origin.signal {
                SIGPIPE if is_from_us => {} // We wrote to a log that nobody reads any more.
                // A second Ctrl-C, since the first may leave the command all the time that it likes.
                SIGINT | SIGQUIT if stopper.is_none() && origin.process.is_none() => {
                    _ = sender.send(origin.signal)
                }
                signal if [SIGTERM, SIGINT, SIGQUIT, commands_stop].contains(&signal) => {
                    let _ = told_to_stop.set(signal);
                    drop(stopper.take());
                }
                // Ctrl-Z. The shell gives its prompt back only if we are suspended. The term then runs out.
                SIGTSTP if origin.process.is_none() => {
                    _ = signal_hook::low_level::emulate_default_handler(SIGTSTP)
                }
                signal => _ = sender.send(signal),
            }
        }
    })?;
    Ok(Caught { stop, for_the_command })
}

/// As a Dockerfile's `STOPSIGNAL` has it: `SIGQUIT`, `QUIT`, `3` or `SIGRTMIN+3`.
pub fn parse(text: &str) -> Result<i32> {
    let text = text.to_uppercase();
    let is_meant =
        |&signal: &i32| [&text, &format!("SIG{text}")].contains(&&name(signal)) || text == signal.to_string();
    let found = passable().chain([SIGKILL]).find(is_meant);
    Ok(found.ok_or("it is no signal that can stop a command: use one such as TERM, INT, QUIT or WINCH")?)
}

pub fn name(signal: i32) -> String {
    match (PASSABLE.iter().find(|(known, _)| known.as_raw() == signal), signal - Signal::rt_min().as_raw()) {
        (Some((_, name)), _) => format!("SIG{name}"),
        (_, 0) => "SIGRTMIN".to_owned(),
        (_, offset @ 1..) => format!("SIGRTMIN+{offset}"),
        _ => signal_hook::low_level::signal_name(signal)
            .map_or_else(|| format!("signal {signal}"), str::to_owned),
    }
}

fn passable() -> impl Iterator<Item = i32> {
    PASSABLE
        .iter()
        .map(|(signal, _)| signal.as_raw())
        .chain(Signal::rt_min().as_raw()..=Signal::rt_max().as_raw())
}
