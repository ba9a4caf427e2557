//! The election in a program on tokio. The library blocks, so one thread bridges its events to a channel of tokio's.
//! Copy `bridge/mod.rs` into your program.

mod bridge;
mod support;

use std::time::Duration;

use bridge::Bridge;
use support::{Flags, Result};
use tokio::signal::unix::{SignalKind, signal};

fn main() -> std::process::ExitCode {
    support::main(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run()))
}

async fn run() -> Result {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let flags = Flags::parse("tokio [FLAGS]", |_, _| Ok(false))?;
    let mut bridge = Bridge::new(flags.elector(Some("tokio"))?.client(flags.client()?))?;
    tokio::select! {
        () = campaign(&mut bridge) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    bridge.shut_down().await
}

async fn campaign(bridge: &mut Bridge) {
    while let Some(mut lead) = bridge.lead().await {
        println!("leading token={}", lead.term.token());
        // The work that must not run twice goes in this loop. It looks at the term before each step, since that is right
        // even straight after the process was frozen, when the bridge has yet to notice.
        while lead.term.is_active() {
            let _ = tokio::time::timeout(Duration::from_secs(1), lead.ended()).await;
        }
        println!("stopped reason={}", lead.term.wait());
    }
}
