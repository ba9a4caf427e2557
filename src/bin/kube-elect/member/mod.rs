//! `kube-elect serve --shards`: a member of a group, for the program beside it.

mod answers;

use std::sync::Arc;
use std::time::Duration;

use kube_elect::LockKind;
use kube_elect::crossbeam_channel::{at, never, select};
use kube_elect::http::Listener;
use kube_elect::shards::{Event, Group};

use self::answers::MemberAnswers;
use crate::{Result, flags};

pub fn serve(flags: &flags::Serve, count: usize, listener: Listener, valid_for: Duration) -> Result {
    let group = join(flags, count)?;
    let answers = Arc::new(MemberAnswers::new(&group, valid_for));
    let events = group.subscribe();
    log::info!("listening on {}", listener.address());
    let server = listener.serve({
        let answers = answers.clone();
        move |request| answers.reply(request)
    })?;
    group.start();
    loop {
        let release_at = answers.terms.release();
        select! {
            recv(events) -> event => match event {
                Ok(Event::Gained { shard, token, .. }) => {
                    if let Some(term) = group.term(shard, token) {
                        answers.terms.gain(shard, term);
                    }
                }
                Ok(Event::Lost { shard, .. }) => answers.terms.lose(shard),
                Ok(_) => {}
                Err(_) => return Ok(group.join().map(drop)?),
            },
            recv(release_at.map_or_else(never, at)) -> _ => {}
        }
        // Shards move in bursts, and a long poll should return once for all of them.
        if events.is_empty() {
            server.wake();
        }
    }
}

/// The group is built, and not yet started.
fn join(flags: &flags::Serve, count: usize) -> Result<Group> {
    let candidate = &flags.candidate;
    let lock = &flags.candidate.lock;
    if lock.place.lock != LockKind::Leases {
        return Err("--lock: a group of shards uses Leases only".into());
    }
    if let Some(check) = &candidate.check {
        check.find_program()?;
    }
    let mut builder = Group::builder(&lock.place.name, count).timing(lock.timing()?).rolling(flags.rolling);
    if let Some(cap) = flags.cap {
        builder = builder.cap(cap);
    }
    if let Some(identity) = &lock.identity {
        builder = builder.identity(identity);
    }
    if let Some(address) = &candidate.advertise {
        builder = builder.advertise(address);
    }
    if candidate.events {
        builder = builder.record_events("kube-elect");
    }
    let group = builder.client(lock.cluster.client()?).build()?;
    group.shutdown_on_signals()?;
    if let Some(check) = candidate.check.clone() {
        let member = group.handle();
        let obey = move |passes| if passes { member.resume() } else { member.pause() };
        check.start(candidate.check_interval, candidate.check_timeout, obey)?;
    }
    Ok(group)
}
