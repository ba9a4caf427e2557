//! The way to the logger. It is the user's code and may block or panic, so one thread calls it for
//! the whole process, and every other thread only queues lines.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use log::Level;

use crate::Error;
use crate::sys::threads::{DEFAULT_STACK, ThreadQueue, catch, spawn};

/// Warnings get twice the room, so that lesser lines cannot crowd them out.
const LONGEST_QUEUE: usize = 1024;
const FLUSH: Duration = Duration::from_millis(500);

static LINES: ThreadQueue<(Level, String)> = ThreadQueue::new();

/// Keeps the thread waiting for lines, so that a process that can start no more threads is still
/// told of the trouble that follows. A program with no logger gets no thread.
pub struct Standby(());

pub fn log(level: Level, text: fmt::Arguments<'_>) {
    if level > log::max_level() {
        return;
    }
    let line = text.to_string();
    let room = if level <= Level::Warn { 2 * LONGEST_QUEUE } else { LONGEST_QUEUE };
    let push = |lines: &mut VecDeque<_>| {
        if lines.len() < room {
            lines.push_back((level, line));
        }
    };
    LINES.edit(push, start_thread);
}

pub fn warn(text: impl fmt::Display) {
    log(Level::Warn, format_args!("{text}"));
}

/// `env_logger` shows only errors unless it is told otherwise, so a fault that waits for a person must be one.
pub fn level_of(fault: &Error) -> Level {
    if fault.is_lasting() { Level::Error } else { Level::Warn }
}

pub fn fault(fault: &Error) {
    log(level_of(fault), format_args!("{fault}"));
}

/// Gives the queued lines a moment to come out, in case the process is about to end.
pub fn flush() {
    LINES.flush(FLUSH);
}

impl Standby {
    pub fn new() -> Self {
        LINES.keep_thread();
        if Level::Error <= log::max_level() {
            LINES.edit(|_| {}, start_thread);
        }
        Self(())
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        LINES.let_thread_end();
    }
}

fn start_thread() -> bool {
    let write = || {
        while let Some((level, line)) = LINES.next() {
            let _ = catch("the logger", || log::log!(target: "kube_elect", level, "{line}"));
        }
    };
    spawn("kube-elect-log", DEFAULT_STACK, Box::new(write)).is_ok()
}
