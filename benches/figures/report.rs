//! Samples, and the tables that show them.

use std::fmt;

/// Milliseconds, or any other figure, in rising order.
#[derive(Clone)]
pub struct Samples(Vec<f64>);

/// Markdown. The first row is the head.
pub struct Table(pub Vec<String>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn worst(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

/// As the cells for the median and the worst.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} | {}", time(self.median()), time(self.worst()))
    }
}

impl Table {
    pub fn new(head: &str, rows: impl IntoIterator<Item = String>) -> Self {
        Self([head.to_owned()].into_iter().chain(rows).collect())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |\n|{}", self.0[0], "---|".repeat(self.0[0].split('|').count()))?;
        self.0[1..].iter().try_for_each(|row| writeln!(f, "| {row} |"))
    }
}

pub fn time(milliseconds: f64) -> String {
    if milliseconds.abs() < 1000.0 {
        format!("{milliseconds:.1} ms")
    } else {
        format!("{:.2} s", milliseconds / 1e3)
    }
}

/// From one Unix time in microseconds to another.
pub fn milliseconds(from: u128, to: u128) -> f64 {
    (to as f64 - from as f64) / 1e3
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}
