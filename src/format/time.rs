//! Times as Kubernetes and HTTP write them.

use time::OffsetDateTime;
use time::format_description::well_known::{Rfc2822, Rfc3339};

/// Unix microseconds as a Kubernetes `MicroTime`, which needs exactly six fraction digits.
pub fn format_time(micros: i64) -> String {
    const END_OF_9999: i64 = 253_402_300_799_999_999;
    let t = OffsetDateTime::UNIX_EPOCH + time::Duration::microseconds(micros.clamp(0, END_OF_9999));
    let (year, month, day) = t.to_calendar_date();
    let (hour, minute, second, micro) = t.to_hms_micro();
    format!("{year:04}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micro:06}Z", month as u8)
}

/// An RFC 3339 time as Unix microseconds.
pub fn parse_time(text: &str) -> Option<i64> {
    let time = OffsetDateTime::parse(text, &Rfc3339).ok()?;
    Some(time.unix_timestamp() * 1_000_000 + i64::from(time.microsecond()))
}

/// An HTTP date as Unix seconds.
pub fn parse_http_date(text: &str) -> Option<i64> {
    OffsetDateTime::parse(text, &Rfc2822).ok().map(OffsetDateTime::unix_timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times() {
        assert_eq!(format_time(1_767_225_602_000_005), "2026-01-01T00:00:02.000005Z");
        assert_eq!(parse_time("2026-01-01T01:00:02.000005+01:00"), Some(1_767_225_602_000_005));
        assert_eq!(format_time(i64::MIN), "1970-01-01T00:00:00.000000Z");
        assert_eq!(format_time(i64::MAX), "9999-12-31T23:59:59.999999Z");
    }
}
