//! The server's `Warning` headers, such as the one for a field that a CRD's schema has pruned.

use std::io::{self, BufRead, Read};
use std::sync::Mutex;

use log::Level;

use super::route::Resource;
use super::status::one_line;
use crate::sys::logging;
use crate::sys::sync::lock;

/// So many different warnings are logged at warn level in one process. Further ones go at debug.
const MOST_LOGGED: usize = 256;
/// The server sends about 4 KiB of warnings at most, but a proxy may add some.
const LARGEST_HEAD: u64 = 256 << 10;

/// Those of one reply.
#[derive(Clone, Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    /// Reads the head of a reply, and gives it without its warnings. There is one header for each pruned field,
    /// and ureq fails a reply that has more than 128, though the server has applied the write.
    pub fn take_from_head(&mut self, reply: &mut dyn BufRead) -> io::Result<Vec<u8>> {
        let mut reply = reply.take(LARGEST_HEAD);
        let mut head = Vec::new();
        loop {
            let start = head.len();
            reply.read_until(b'\n', &mut head)?;
            match head[start..].split_at_checked("warning:".len()) {
                Some((name, value)) if name.eq_ignore_ascii_case(b"warning:") => {
                    self.0.push(text_of(&String::from_utf8_lossy(value)));
                    head.truncate(start);
                }
                _ if head[start..].trim_ascii().is_empty() => return Ok(head),
                _ => {}
            }
        }
    }

    pub fn log(&self, resource: &Resource) {
        static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        for text in &self.0 {
            let line = format!("the API server warns about {}: {text}", resource.plural);
            // Whoever keeps a lock in an Endpoints object shares it with an old program, and has no choice.
            let is_expected =
                resource.is_lock && resource.plural == "endpoints" && text.contains("deprecated");
            let mut logged = lock(&LOGGED);
            if logged.contains(&line) && !is_expected {
                continue;
            } else if is_expected || logged.len() == MOST_LOGGED {
                logging::log(Level::Debug, format_args!("{line}"));
                continue;
            }
            logging::warn(&line);
            logged.push(line);
            if logged.len() == MOST_LOGGED {
                logging::warn(
                    "the API server has sent many different warnings, so new ones are now logged at debug level",
                );
            }
        }
    }
}

/// The header's value is a code, an agent and a quoted text, as in `299 - "unknown field \"spec.a\""`.
fn text_of(value: &str) -> String {
    let quoted = value.find('"').and_then(|start| serde_json::from_slice(&value.as_bytes()[start..]).ok());
    one_line(match &quoted {
        Some(serde_json::Value::String(text)) => text,
        _ => value.trim(),
    })
}
