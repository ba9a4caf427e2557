//! Values as Go programs read them from flags and YAML.

use std::time::Duration;

use serde_json::Value;

use crate::Error;

const SECOND: u128 = 1_000_000_000;

/// Reads a duration as Go programs take it in flags and config files: `15s`, `400ms`, `1m30s`, `1.5h`.
///
/// # Errors
/// If a number lacks its unit, or the duration is negative or beyond Go's 292 years.
///
/// ```
/// assert_eq!(kube_elect::parse_duration("1m30s")?.as_secs(), 90);
/// assert!(kube_elect::parse_duration("90").is_err());
/// # Ok::<(), kube_elect::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    match nanoseconds(text.strip_prefix('+').unwrap_or(text)) {
        Some(nanos) if nanos <= i64::MAX as u128 => Ok(Duration::from_nanos(nanos as u64)),
        _ => Err(Error::invalid(format_args!(
            "{text:?} is not a duration: write a positive number with a unit (ms, s, m or h), as in 15s or 1m30s"
        ))),
    }
}

/// Go reads YAML 1.1, with its many ways to say yes.
pub(crate) fn boolean(value: &Value) -> Option<bool> {
    match value.as_str() {
        Some("y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON") => Some(true),
        Some("n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF") => Some(false),
        _ => value.as_bool(),
    }
}

fn nanoseconds(mut text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u128;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        total = total.checked_add(digits.checked_mul(unit)? / scale)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, micros) in [
            ("0", 0),
            ("+2s", 2_000_000),
            ("1m30s", 90_000_000),
            ("1.5h", 5_400_000_000),
            (".5s", 500_000),
            ("5.s", 5_000_000),
            ("1ms7µs", 1007),
            ("3000ns", 3),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_micros(), micros, "{text}");
        }
        for text in ["", "15", "1m30", "s", ".s", "-1s", "1 s", "1d", "1.2.3s", "15S", "3000000h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
