//! Turns a member's events into log lines: one for each change of its share, and one for each shard at debug level.

use std::sync::Arc;

use log::Level;

use super::Event;
use crate::StopReason;
use crate::runtime::{Journal, Runtime};

/// A shard, and why it was lost. None if it was gained.
type Move = (Option<StopReason>, usize);

pub fn journal(runtime: Arc<Runtime>) -> Journal {
    let events = runtime.subscribe();
    let mut owned = 0;
    Box::new(move |_| {
        let mut moves: Vec<Move> = Vec::new();
        for event in events.try_iter() {
            if let Event::Gained { shard, token } = event {
                runtime.log(Level::Debug, format_args!("gained shard {shard}, with token {token}"));
                moves.push((None, shard));
                owned += 1;
            } else if let Event::Lost { shard, reason, .. } = event {
                runtime.log(Level::Debug, format_args!("lost shard {shard} ({reason})"));
                moves.push((Some(reason), shard));
                owned -= 1;
            }
        }
        moves.sort_by_key(|&(reason, shard)| (reason.is_none(), reason.map(|reason| reason as u8), shard));
        let text: String = moves.chunk_by(|a, b| a.0 == b.0).map(describe).collect();
        if !text.is_empty() {
            runtime.log(Level::Info, format_args!("{text}we now own {owned}"));
        }
    })
}

/// As in `gained shards 0-3, 9; `.
fn describe(alike: &[Move]) -> String {
    let runs = alike.chunk_by(|a, b| a.1 + 1 == b.1).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.1, last.1),
        _ => run[0].1.to_string(),
    });
    let plural = if alike.len() > 1 { "s" } else { "" };
    let shards = Vec::from_iter(runs).join(", ");
    match alike[0].0 {
        Some(reason) => format!("lost shard{plural} {shards} ({reason}); "),
        None => format!("gained shard{plural} {shards}; "),
    }
}
