//! Logs to standard error from a thread of its own, so that a stalled reader holds nobody up.

use std::io::Write;
use std::time::Duration;

use kube_elect::crossbeam_channel::{Sender, bounded};

use crate::terminal::plain;

const FLUSH: Duration = Duration::from_millis(500);

/// A line, or a channel to drop when all before it are written.
struct Logger(Sender<Result<String, Sender<()>>>);

/// The level comes from `RUST_LOG`, and is `info` by default.
pub fn install() {
    let (sender, lines) = bounded::<Result<String, _>>(256);
    std::thread::spawn(move || {
        lines.iter().flatten().for_each(|line| _ = std::io::stderr().write_all(line.as_bytes()))
    });
    log::set_max_level(
        std::env::var("RUST_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(log::LevelFilter::Info),
    );
    let _ = log::set_logger(Box::leak(Box::new(Logger(sender))));
}

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let text = plain(&record.args().to_string());
        // `status` reads a lock as it would any object, so the library cannot know that this warning is expected.
        let level = if text.contains("Endpoints is deprecated") { log::Level::Debug } else { record.level() };
        if level <= log::max_level() {
            let _ = self.0.try_send(Ok(format!("kube-elect: {}: {text}\n", level.as_str().to_lowercase())));
        }
    }

    fn flush(&self) {
        let (done, written) = bounded(0);
        if self.0.send_timeout(Err(done), FLUSH).is_ok() {
            let _ = written.recv_timeout(FLUSH);
        }
    }
}
