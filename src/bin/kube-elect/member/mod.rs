//! `kube-elect serve --shards`: a member of a group, for the program beside it.

mod answers;
mod promises;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube_elect::LockKind;
use kube_elect::crossbeam_channel::{at, never, select};
use kube_elect::http::Listener;
use kube_elect::shards::{Builder, Event, Group};

use self::answers::Answers;
use crate::{Result, check, flags};

pub fn serve(flags: &flags::Serve, count: usize, listener: Listener, valid_for: Duration) -> Result {
    let group = join(flags, count)?;
    let answers = Arc::new(Answers::new(&group, valid_for));
    let events = group.subscribe();
    log::info!("listening on {}", listener.address());
    let server = listener.serve({
        let answers = answers.clone();
        move |request| answers.reply(request)
    })?;
    group.start();
    loop {
        let release_at = answers.promises().release(Instant::now());
        select! {
            recv(events) -> event => match event {
                Ok(Event::Gained { shard, token, .. }) => {
                    group.term(shard, token).into_iter().for_each(|term| answers.promises().gain(shard, term));
                }
                Ok(Event::Lost { shard, .. }) => answers.promises().lose(shard),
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
    check::find_program(candidate)?;
    let builder = Group::builder(&lock.place.name, count).timing(lock.timing()?).rolling(flags.rolling);
    let builder = flags.cap.into_iter().fold(builder, Builder::cap);
    let builder = lock.identity.iter().fold(builder, Builder::identity);
    let builder = candidate.advertise.iter().fold(builder, Builder::advertise);
    let group = builder.client(lock.cluster.client()?).build()?;
    group.shutdown_on_signals()?;
    let member = group.handle();
    check::start(candidate, move |passes| if passes { member.resume() } else { member.pause() })?;
    Ok(group)
}
