//! Logs to standard error from a thread of its own, so that a stalled reader holds nobody up.

use std::io::Write;
use std::time::Duration;

use kube_elect::crossbeam_channel::{Sender, bounded};

use crate::terminal::plain;

const FLUSH: Duration = Duration::from_millis(500);

struct Logger {
    /// A line, or a channel to drop when all before it are written.
    lines: Sender<Result<String, Sender<()>>>,
    has_timestamps: bool,
}

/// The level comes from `RUST_LOG`, and is `info` by default.
pub fn install(has_timestamps: bool) {
    let (sender, lines) = bounded::<Result<String, _>>(256);
    std::thread::spawn(move || {
        for line in lines.iter().flatten() {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    });
    log::set_max_level(
        std::env::var("RUST_LOG")
            .ok()
            .and_then(|level| level.trim().parse().ok())
            .unwrap_or(log::LevelFilter::Info),
    );
    let _ = log::set_logger(Box::leak(Box::new(Logger { lines: sender, has_timestamps })));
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
            let time = self.has_timestamps.then(timestamp).unwrap_or_default();
            let _ = self
                .lines
                .try_send(Ok(format!("{time}kube-elect: {}: {text}\n", level.as_str().to_lowercase())));
        }
    }

    fn flush(&self) {
        let (done, written) = bounded(0);
        if self.lines.send_timeout(Err(done), FLUSH).is_ok() {
            let _ = written.recv_timeout(FLUSH);
        }
    }
}

/// RFC 3339 with milliseconds, and a space.
fn timestamp() -> String {
    let now = time::UtcDateTime::now();
    let (hour, minute, second, milli) = now.as_hms_milli();
    format!("{}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z ", now.date())
}
