//! Ends a long lease whose holder and deputies are gone for good. Nothing can tell that from a partition, so no kernel
//! permits this write. A person vouches for it.

use std::time::{Duration, Instant};

use crate::format::record::Claim;
use crate::format::succession::Why;
use crate::lock::lease::Lease;
use crate::lock::object::{ObjectLock, Place, Template};
use crate::lock::{Call, Lock};
use crate::sys::{clock, host};
use crate::{Client, Error, Timing};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(15);

/// What came of [`force_unlock`].
#[derive(Debug)]
pub enum Unlocked {
    /// The long lease has been replaced by one of this length.
    CutShort(Duration),
    /// The holder has no long lease, or has lost it while we watched.
    Needless,
}

/// Watches the holder's claim for about its usual lease, and then rewrites it with that lease and no deputies.
pub fn force_unlock(client: &Client, name: &str, holder: &str) -> Result<Unlocked, Error> {
    let namespace = client.namespace().to_owned();
    let place =
        Place { client: client.clone(), namespace, name: name.to_owned(), template: Template::default() };
    let lock = ObjectLock::new(&place, Box::new(Lease));
    let read = || {
        let missing = || {
            Error::invalid(format_args!("there is no Lease {name:?} in the namespace {:?}", place.namespace))
        };
        lock.read(&Call::new(TIMEOUT))?.ok_or_else(missing)
    };
    let watched = read()?.record.claim;
    if watched.is_free() {
        return Err(Error::invalid("nobody holds the lock"));
    }
    if watched.holder != holder {
        return Err(Error::invalid(format_args!("the holder is {:?}, and not {holder:?}", watched.holder)));
    }
    let seconds = usual_seconds(&watched);
    let lease = Duration::from_secs(seconds.into());
    let began = Instant::now();
    loop {
        std::thread::sleep(LOOK_EVERY);
        // A little less than a lease, so that the whole wait is over within two.
        let has_watched_enough = began.elapsed() >= lease / 10 * 9;
        let stored = read()?;
        let claim = &stored.record.claim;
        if *claim != watched {
            let is_renewal = claim.holder == holder && claim.tenure == watched.tenure && !claim.is_parting();
            if is_renewal {
                return Err(Error::invalid(format_args!("{holder:?} is renewing the lock, so it is alive")));
            }
            return Ok(Unlocked::Needless);
        }
        if !has_watched_enough {
            continue;
        }
        if !claim.is_long() {
            return Ok(Unlocked::Needless);
        }
        let short =
            claim.cut_short(&format!("{:016x}-0", host::random()?), seconds, Why::ForceUnlock, clock::wall());
        match lock.write(&Call::new(TIMEOUT), Some(&stored), &short.into()) {
            Err(error) if error.is_conflict() => {}
            result => return result.map(|_| Unlocked::CutShort(lease)),
        }
    }
}

fn usual_seconds(claim: &Claim) -> u32 {
    let stated = claim.roster.as_ref().map(|roster| roster.lease_seconds()).or(claim.seconds);
    stated.unwrap_or(Timing::default().lease_seconds()).max(1)
}
