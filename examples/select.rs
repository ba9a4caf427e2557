//! A channel consumer. Every replica counts the jobs that come in, and the leader alone commits them.

mod support;

use std::time::Duration;

use kube_elect::crossbeam_channel::{select, tick};
use kube_elect::{Event, Term};
use support::{Flags, Result};

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let flags = Flags::parse("select [FLAGS]", |_, _| Ok(false))?;
    let elector = flags.elector(Some("select"))?.client(flags.client()?).build()?;
    elector.shutdown_on_signals()?;
    elector.start();

    let events = elector.subscribe();
    let jobs = tick(Duration::from_millis(500));
    let mut term = None::<Term>;
    let mut seen = 0u64;
    loop {
        select! {
            recv(events) -> event => match event {
                Ok(Event::Started { token, .. }) => {
                    println!("leading token={token}");
                    term = elector.term(token);
                }
                Ok(Event::Stopped { reason, .. }) => {
                    println!("stopped reason={reason}");
                    term = None; // No job is in hand, so the lock may move.
                }
                Ok(_) => {}
                Err(_) => break, // The elector has ended.
            },
            recv(jobs) -> _ => {
                seen += 1;
                // The term is asked each time: its `Stopped` may be waiting behind this job.
                match term.as_ref().filter(|term| term.is_active()) {
                    Some(term) => println!("committed job={seen} token={}", term.token()),
                    None => println!("skipped job={seen}"),
                }
            }
        }
    }
    println!("lock {:?}", elector.join()?);
    Ok(())
}
