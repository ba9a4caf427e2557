//! Rows as a table or as JSON.

use std::io::{self, Write};

use kube_elect::for_the_program::MembersShards;
use serde::Serialize;

use super::rows::{Row, seconds_since};
use crate::terminal::plain;

const HEADINGS: [&str; 12] = [
    "NAMESPACE",
    "NAME",
    "HOLDER",
    "ADDRESS",
    "IN OFFICE",
    "TRANSITIONS",
    "RENEWING",
    "SHARDS",
    "EXPIRES IN",
    "AFTER",
    "DEPUTIES",
    "CORDONED",
];

/// It remembers its columns, so that later lines stand under the same headings.
#[derive(Default)]
pub struct TablePrinter {
    widths: [usize; HEADINGS.len()],
    is_shown: [bool; HEADINGS.len()],
}

impl TablePrinter {
    pub fn print(&mut self, rows: &[Row]) -> io::Result<()> {
        // The last four columns appear with the first lock that needs them, and the headings are then printed again.
        let is_needed = |column: usize| match HEADINGS[column] {
            "DEPUTIES" => rows.iter().any(|row| row.deputies.is_some()),
            "CORDONED" => rows.iter().any(|row| !row.cordoned.is_empty()),
            "EXPIRES IN" => rows.iter().any(|row| row.seconds_left.is_some()),
            "AFTER" => rows.iter().any(|row| row.after.is_some()),
            _ => true,
        };
        let is_shown = std::array::from_fn(|column| self.is_shown[column] || is_needed(column));
        let mut lines = Vec::new();
        if is_shown != self.is_shown {
            lines.push(HEADINGS.map(str::to_owned));
        }
        self.is_shown = is_shown;
        lines.extend(rows.iter().map(cells));
        for (column, width) in self.widths.iter_mut().enumerate() {
            // One long text must not push every line apart.
            *width = lines.iter().map(|line| line[column].chars().count().min(80)).fold(*width, usize::max);
        }
        for line in lines {
            let columns = (0..HEADINGS.len()).filter(|&column| is_shown[column]);
            let padded: Vec<_> =
                columns.map(|column| format!("{:1$}", line[column], self.widths[column])).collect();
            writeln!(io::stdout(), "{}", padded.join("   ").trim_end())?;
        }
        Ok(())
    }
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let shown = |text: Option<&str>| text.filter(|text| !text.is_empty()).map_or("-".to_owned(), plain);
    let in_office = row.acquire_time.as_deref().and_then(seconds_since).map(|seconds| match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    });
    let share = row.share.as_ref().map(|MembersShards { count, shards }| {
        let owned: usize = shards.iter().map(|[first, last]| last - first + 1).sum();
        format!("{owned} of {count}")
    });
    [
        plain(&row.namespace),
        plain(&row.name),
        shown(row.holder.as_deref()),
        shown(row.address.as_deref()),
        shown(in_office.as_deref()),
        row.transitions.to_string(),
        if row.renewing { "yes" } else { "no" }.to_owned(),
        shown(share.as_deref()),
        shown(row.seconds_left.map(|seconds| format!("{seconds}s")).as_deref()),
        shown(row.after.as_ref().map(|after| format!("{} ({})", after.holder, after.why)).as_deref()),
        shown(row.deputies.as_ref().map(|all| all.join(",")).as_deref()),
        shown(Some(&row.cordoned.join(","))),
    ]
}

/// JSON allows some characters raw that a terminal obeys.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let escape = |c: char| {
        if c.is_ascii_graphic() || c == ' ' {
            c.to_string()
        } else {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?.chars().map(escape).collect::<String>())
}
