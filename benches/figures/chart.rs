//! Draws the times of a handover and of a crash, for the README.

use std::fmt::Write;
use std::sync::Mutex;

use crate::report::{Samples, time};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/handover.svg");
const LEFT: f64 = 210.0;
const DECADE: f64 = 95.0;

/// The chart is drawn when the second of its two parts is added.
pub fn add(event: &str, rows: &[(&str, Samples)]) {
    static ROWS: Mutex<Vec<(String, Samples)>> = Mutex::new(Vec::new());
    let mut all = ROWS.lock().unwrap();
    let is_second = !all.is_empty();
    all.extend(rows.iter().map(|(name, times)| (format!("{event}: {name}"), times.clone())));
    if is_second {
        draw(&all);
    }
}

fn draw(rows: &[(String, Samples)]) {
    let x = |milliseconds: f64| LEFT + DECADE * milliseconds.max(1.0).log10();
    let bottom = 48 + 32 * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24"><tspan font-weight="bold">From the signal to the successor leading.</tspan> Bar: median. Line: worst. Log scale.</text>
"##,
        bottom + 28
    );
    for (label, at) in [("1 ms", 1.0), ("10 ms", 10.0), ("100 ms", 100.0), ("1 s", 1e3), ("10 s", 1e4)]
        .map(|(label, ms)| (label, x(ms)))
    {
        let _ = writeln!(
            svg,
            r##"<path d="M{at} 40V{bottom}" stroke="#ddd"/><text x="{at}" y="{}" text-anchor="middle">{label}</text>"##,
            bottom + 16
        );
    }
    for (index, (name, times)) in rows.iter().enumerate() {
        let y = 60 + 32 * index;
        let median = x(times.median());
        let worst = x(times.worst());
        let colour = if name.contains("kube-elect") { "#1f6feb" } else { "#8c959f" };
        let _ = writeln!(
            svg,
            r#"<text x="12" y="{y}" dy="4">{name}</text><g stroke="{colour}"><path d="M{LEFT} {y}H{median:.0}" stroke-width="20"/><path d="M{LEFT} {y}H{worst:.0}"/></g><text x="{worst:.0}" y="{y}" dx="8" dy="4">{}</text>"#,
            time(times.median())
        );
    }
    std::fs::write(PATH, svg + "</svg>\n").unwrap();
    eprintln!("\ndrew {PATH}");
}
