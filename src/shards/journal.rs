//! Turns a member's events into log lines: one for each change of its share, and one for each shard at debug level. It also
//! gives a Kubernetes Event for each set of shards that moves with one token and one reason.

use std::sync::Arc;

use log::Level;

use super::Event;
use crate::runtime::announcer::{Announcer, News};
use crate::runtime::{Journal, Runtime};
use crate::{StopReason, Token};

struct Move {
    shard: usize,
    token: Token,
    /// Why it was lost. None if it was gained.
    reason: Option<StopReason>,
}

pub fn journal(runtime: Arc<Runtime>, mut announcer: Option<Announcer>) -> Journal {
    let events = runtime.subscribe();
    let mut owned = 0;
    Box::new(move |engine| {
        let mut moves = Vec::new();
        for event in events.try_iter() {
            if let Event::Gained { shard, token } = event {
                runtime.log(Level::Debug, format_args!("gained shard {shard}, with token {token}"));
                moves.push(Move { shard, token, reason: None });
                owned += 1;
            } else if let Event::Lost { shard, token, reason } = event {
                runtime.log(Level::Debug, format_args!("lost shard {shard} ({reason})"));
                moves.push(Move { shard, token, reason: Some(reason) });
                owned -= 1;
            }
        }
        moves.sort_by_key(|it| (it.reason.is_none(), it.reason.map(|reason| reason as u8), it.shard));
        let text: String =
            moves.chunk_by(|a, b| a.reason == b.reason).map(|alike| describe(alike) + "; ").collect();
        if !text.is_empty() {
            runtime.log(Level::Info, format_args!("{text}we now own {owned}"));
        }
        let Some(announce) = &mut announcer else { return };
        moves.sort_by_key(|it| it.token);
        for alike in moves.chunk_by(|a, b| (a.reason, a.token) == (b.reason, b.token)) {
            let text = format!("{}, with token {}", describe(alike), alike[0].token);
            announce(
                News { text, is_warning: alike[0].reason.is_some_and(|reason| !reason.is_voluntary()) },
                engine,
            );
        }
    })
}

/// As in `gained shards 0-3, 9`.
fn describe(alike: &[Move]) -> String {
    let runs = alike.chunk_by(|a, b| a.shard + 1 == b.shard).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.shard, last.shard),
        _ => run[0].shard.to_string(),
    });
    let plural = if alike.len() > 1 { "s" } else { "" };
    let shards = Vec::from_iter(runs).join(", ");
    match alike[0].reason {
        Some(reason) => format!("lost shard{plural} {shards} ({reason})"),
        None => format!("gained shard{plural} {shards}"),
    }
}
