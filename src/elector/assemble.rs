//! Checks the settings, and puts an elector together from them.

use std::sync::Arc;

use super::journal::journal;
use super::settings::{LockSettings, Store};
use super::{Elector, Handle};
use crate::election::{Machine, Mode};
use crate::format::names;
use crate::lock::{MemoryLock, Place};
use crate::runtime::{Driver, Runtime, Targets};
use crate::sys::host::random;
use crate::sys::threads::{DEFAULT_STACK, SMALL_STACK};
use crate::{Error, Timing};

pub fn elector(mut settings: LockSettings) -> Result<Elector, Error> {
    settings.common.resolve()?;
    check(&settings)?;
    let (mode, mut common) = (mode(&settings), settings.common);
    if common.config.alone {
        (settings.store, common.config.timing) =
            (Store::Custom(Arc::new(MemoryLock::new())), Timing::endless());
    }

    let mut targets = Targets { rule: settings.rule, stack: DEFAULT_STACK, ..Targets::default() };
    let mut announcer = None;
    #[cfg(feature = "lifeline")]
    let kind = if let Store::Cluster(kind, _) = settings.store { Some(kind) } else { None };
    match settings.store {
        Store::Custom(lock) => targets.objects.push(lock),
        Store::Cluster(kind, open) => {
            let (client, namespace, identity) =
                (common.client()?, common.namespace()?, &common.config.identity);
            // The garbage collector would find no such owner, and delete a live lock.
            if settings.template.owner.as_ref().is_some_and(|owner| owner.is_outside(&namespace)) {
                return Err(Error::invalid(format_args!(
                    "the owner is not in the lock's namespace {namespace:?}: choose one that is"
                )));
            }
            announcer =
                settings.events.map(|(component, make)| make(client.clone(), &component, identity.clone()));
            let place = Place { client, namespace, name: common.name.clone(), template: settings.template };
            (targets.objects, targets.stack) = (open(kind, &place), SMALL_STACK);
            #[cfg(feature = "coordinated")]
            if let (Mode::Coordinated, Some(versions)) = (mode, settings.versions) {
                targets.candidate = Some(versions.open(&place, identity));
            }
        }
    }
    (common.config.mode, common.config.objects) = (mode, targets.objects.len());

    let (config, id) = (Arc::new(common.config.clone()), random()?);
    let (runtime, inbox) = Runtime::new(common.namespace()?, common.name.clone(), config.clone(), None);
    #[cfg(feature = "lifeline")]
    let lifeline = {
        let (ours, objects) = (runtime.clone(), targets.objects.clone());
        let open: crate::lifeline::Opener = Box::new(move |dead| {
            (dead.namespace == ours.namespace && dead.name == ours.name).then(|| objects.clone())
        });
        common
            .lifeline_setup(id, common.name.clone(), kind, open)
            .filter(|_| mode == Mode::Race && !config.alone)
    };
    let driver = Driver::new(&runtime, inbox, targets, journal(&runtime, announcer), id);
    let threads = driver.spawn(Box::new(Machine::new(config, settings.policy, id)))?;
    // From here on, dropping it ends whatever has started if a later thread does not.
    let mut elector = Elector { handle: Handle::new(runtime), threads: None };
    let threads = elector.threads.insert(threads);
    // The elector writes nothing before it is started.
    #[cfg(feature = "lifeline")]
    lifeline.into_iter().try_for_each(|setup| elector.handle.runtime.keep_lifeline(setup, threads))?;
    settings.callbacks.spawn(&elector.handle, threads)?;
    Ok(elector)
}

/// Comes before discovery, so that a wrong setting is named even where there is no cluster.
fn check(settings: &LockSettings) -> Result<(), Error> {
    let config = &settings.common.config;
    names::check_name("the lock's name", &settings.common.name)?;
    config.priority_key.iter().try_for_each(|key| names::check_text("the priority key", key))?;
    #[cfg(feature = "coordinated")]
    if let Some(versions) = &settings.versions {
        #[cfg(feature = "lifeline")]
        if settings.common.lifeline.is_some() {
            return Err(Error::invalid("a lifeline and coordinated election exclude each other: choose one"));
        }
        if config.priority_key.is_some() {
            return Err(Error::invalid("priority and coordinated election exclude each other: choose one"));
        } else if !matches!(settings.store, Store::Cluster(crate::LockKind::Leases, _)) {
            return Err(Error::invalid(
                "coordinated election works on a Lease only: use the lock \"leases\"",
            ));
        }
        versions.check(&config.identity)?;
    }
    Ok(())
}

fn mode(settings: &LockSettings) -> Mode {
    if settings.observer {
        return Mode::Observe;
    }
    #[cfg(feature = "coordinated")]
    if settings.versions.is_some() && !settings.common.config.alone {
        return Mode::Coordinated;
    }
    Mode::Race
}
