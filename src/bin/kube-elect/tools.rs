//! The small commands: `transfer`, `force-unlock`, `guard`, `version` and `completion`.

use std::io::Write;
use std::time::Instant;

use clap::CommandFactory;
use kube_elect::Client;
use kube_elect::for_the_program::{self, Unlocked, apis, is_table};
use kube_elect::lifeline::Guard;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cordon::no_such_lock;
use crate::terminal::plain;
use crate::{Result, flags};

pub fn force_unlock(flags: &flags::ForceUnlock) -> Result<u8> {
    let client = flags.cluster.client()?;
    log::info!("watching the lock for one lease duration, to see whether {:?} renews it", flags.holder);
    let holder = plain(&flags.holder);
    let text = match for_the_program::force_unlock(&client, &flags.name, &flags.holder)? {
        Unlocked::CutShort(lease) => {
            format!("the long lease of {holder} is gone, and a replica can lead in {lease:?}")
        }
        Unlocked::Needless => format!("{holder} holds no long lease, so there is nothing to end"),
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(0)
}

pub fn transfer(flags: &flags::Transfer) -> Result<u8> {
    let builder = flags.lock.builder()?;
    let client = flags.lock.cluster.client()?;
    let level = log::max_level();
    if level == log::LevelFilter::Info {
        log::set_max_level(log::LevelFilter::Off); // The result says it all.
    }
    let started = Instant::now();
    let result = builder.client(client.clone()).transfer(flags.to.as_deref(), flags.timeout);
    log::set_max_level(level);
    let leader = result.map_err(|error| match error.to_string() {
        message if message == "nobody holds the lock" => {
            why_nobody_holds(&client, &flags.lock.place).unwrap_or(message)
        }
        message => message,
    })?;
    writeln!(std::io::stdout(), "{} leads, after {:.1?}", plain(&leader.identity), started.elapsed())?;
    Ok(0)
}

/// To the library, a lock that does not exist is simply free, and so is a group's table.
fn why_nobody_holds(client: &Client, place: &flags::Place) -> Option<String> {
    let found: Vec<_> = apis(client, place.lock).iter().map(|api| api.get(&place.name)).collect();
    if found.iter().all(|object| object.as_ref().is_err_and(|error| error.is_not_found())) {
        return Some(no_such_lock(client, place));
    }
    if !found.iter().flatten().any(is_table) {
        return None;
    }
    let name = &place.name;
    Some(format!(
        "{name:?} is a group of shards, which has no leader: use `kube-elect cordon` to move a member's shards away"
    ))
}

pub fn guard(flags: &flags::Guard) -> Result<u8> {
    let client = flags.cluster.client()?;
    let mut stop = Signals::new([SIGTERM, SIGINT])?;
    let _guard = Guard::spawn(&flags.lifeline, client)?;
    log::info!("guarding {}", flags.lifeline.display());
    stop.forever().next();
    Ok(0)
}

pub fn version() -> Result<u8> {
    write!(std::io::stdout(), "{}", flags::Line::command().render_version())?;
    Ok(0)
}

pub fn completion(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new(); // The generator panics if it cannot write.
    clap_complete::generate(shell, &mut flags::Line::command(), "kube-elect", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(0)
}
