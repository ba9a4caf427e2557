//! The way to the logger. It is the user's code and may block or panic, so one thread calls it for
//! the whole process, and every other thread only queues lines.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use log::Level;

use crate::sync::{DEFAULT_STACK, catch, lock, spawn};

/// Warnings get twice the room, so that lesser lines cannot crowd them out.
const LONGEST_QUEUE: usize = 1024;
const FLUSH: Duration = Duration::from_millis(500);

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { lines: VecDeque::new(), has_thread: false, writing: false, standbys: 0 });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<(Level, String)>,
    has_thread: bool,
    writing: bool,
    standbys: usize,
}

/// Keeps the thread waiting for lines, so that a process that can start no more threads is still
/// told of the trouble that follows. A program with no logger gets no thread.
pub struct Standby(());

pub fn log(level: Level, text: fmt::Arguments<'_>) {
    if level > log::max_level() {
        return;
    }
    let line = text.to_string();
    let mut queue = lock(&QUEUE);
    if queue.lines.len() < if level <= Level::Warn { 2 * LONGEST_QUEUE } else { LONGEST_QUEUE } {
        queue.lines.push_back((level, line));
    }
    queue.start_thread();
    CHANGED.notify_all();
}

pub fn warn(text: impl fmt::Display) {
    log(Level::Warn, format_args!("{text}"));
}

/// Gives the queued lines a moment to come out, in case the process is about to end.
pub fn flush() {
    drop(CHANGED.wait_timeout_while(lock(&QUEUE), FLUSH, |queue| queue.writing || !queue.lines.is_empty()));
}

impl Standby {
    pub fn new() -> Self {
        let mut queue = lock(&QUEUE);
        queue.standbys += 1;
        if Level::Warn <= log::max_level() {
            queue.start_thread();
        }
        Self(())
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        lock(&QUEUE).standbys -= 1;
        CHANGED.notify_all();
    }
}

impl Queue {
    /// If that fails, the lines wait for the next try.
    fn start_thread(&mut self) {
        self.has_thread = self.has_thread || spawn("kube-elect-log", DEFAULT_STACK, Box::new(write)).is_ok();
    }
}

fn write() {
    while let Some((level, line)) = next_line() {
        let _ = catch("the logger", || log::log!(target: "kube_elect", level, "{line}"));
    }
}

fn next_line() -> Option<(Level, String)> {
    let mut queue = lock(&QUEUE);
    queue.writing = false;
    CHANGED.notify_all();
    let mut queue = CHANGED
        .wait_while(queue, |queue| queue.lines.is_empty() && queue.standbys > 0)
        .unwrap_or_else(PoisonError::into_inner);
    let line = queue.lines.pop_front();
    queue.writing = line.is_some();
    queue.has_thread = line.is_some();
    line
}
