//! The clocks: one that only moves forward and counts suspend, and the wall clock.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::time::Moment;

/// std's `Instant` stands still during a suspend on Linux and macOS, which would stretch a term.
#[cfg(unix)]
#[inline]
pub fn now() -> Moment {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android", target_os = "openbsd"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android", target_os = "openbsd")))]
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(unix))]
pub fn now() -> Moment {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    Moment(1) + START.elapsed()
}

/// Unix microseconds.
pub fn wall() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// For timeouts. Unlike `Instant::now() + timeout`, it cannot overflow.
pub fn deadline_after(timeout: Duration) -> Instant {
    const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    Instant::now() + timeout.min(A_CENTURY)
}
