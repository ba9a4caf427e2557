//! Checks the settings, and puts an elector together from them.

use std::sync::Arc;

use super::calls::{Calls, Targets};
use super::driver::Driver;
use super::inbox::Inbox;
use super::journal::Journal;
use super::settings::{Settings, Store};
use super::shared::Shared;
use super::{Elector, Handle};
use crate::election::{Config, Machine, Mode};
use crate::format::names;
use crate::lock::{MemoryLock, Place};
use crate::sys::host::random;
use crate::sys::threads::{DEFAULT_STACK, Pulse, SMALL_STACK, Threads};
use crate::{Client, Error, Timing};

pub fn elector(mut settings: Settings) -> Result<Elector, Error> {
    let identity = std::mem::take(&mut settings.identity).resolve()?;
    check(&settings, &identity)?;
    let mut mode = mode(&settings);
    if settings.alone {
        (settings.store, settings.timing) = (Store::Custom(Arc::new(MemoryLock::new())), Timing::endless());
        mode = if settings.observer { Mode::Observe } else { Mode::Race };
    }
    let Settings { name, namespace, timing, drain_limit, .. } = settings;

    let (priority_key, rule) = settings.priority.unzip();
    let mut targets = Targets { rule, stack: DEFAULT_STACK, ..Targets::default() };
    let mut announcer = None;
    #[cfg(feature = "lifeline")]
    let kind = if let Store::Cluster(kind, _) = settings.store { Some(kind) } else { None };
    let namespace = match settings.store {
        Store::Custom(lock) => {
            targets.objects.push(lock);
            namespace
                .unwrap_or_else(|| settings.client.as_ref().map_or("default", Client::namespace).to_owned())
        }
        Store::Cluster(kind, open) => {
            let client = settings.client.map_or_else(Client::discover, Ok)?;
            let namespace = namespace.unwrap_or_else(|| client.namespace().to_owned());
            // The garbage collector would find no such owner, and delete a live lock.
            if settings.template.owner.as_ref().is_some_and(|owner| owner.is_outside(&namespace)) {
                return Err(Error::invalid(format_args!(
                    "the owner is not in the lock's namespace {namespace:?}: choose one that is"
                )));
            }
            announcer =
                settings.events.map(|(component, make)| make(client.clone(), &component, identity.clone()));
            let place = Place { client, namespace, name: name.clone(), template: settings.template };
            (targets.objects, targets.stack) = (open(kind, &place), SMALL_STACK);
            #[cfg(feature = "coordinated")]
            if let (Mode::Coordinated, Some(versions)) = (&mode, settings.versions) {
                targets.candidate = Some(versions.open(&place, &identity));
            }
            place.namespace
        }
    };
    names::check_namespace("the namespace", &namespace)?;

    let config = Arc::new(Config {
        identity,
        timing,
        objects: targets.objects.len(),
        release_on_shutdown: settings.release_on_shutdown,
        drain_limit,
        stop_on_loss: settings.stop_on_loss,
        reclaim: settings.reclaim,
        alone: settings.alone,
        mode,
        priority_key,
        address: settings.address,
    });
    let (seed, (sender, messages)) = (random()?, crossbeam_channel::unbounded());
    let shared = Arc::new(Shared::new(namespace, name, config.clone(), sender.clone()));
    #[cfg(feature = "lifeline")]
    let objects = targets.objects.clone();
    let driver = Driver {
        shared: shared.clone(),
        machine: Machine::new(config, settings.policy, seed),
        inbox: Inbox::new(messages),
        calls: Calls::new(targets, sender, timing, seed),
        journal: Journal::new(&shared, announcer),
        pulse: Arc::new(Pulse::new("the elector's thread")),
    };
    shared.depend_on(&driver.pulse);
    shared.depend_on(&driver.calls.pulse);
    // Built first, so that dropping it ends whatever has started if a later thread does not.
    let mut elector = Elector { handle: Handle(shared), threads: None };
    let threads = elector.threads.insert(Threads::new());
    #[cfg(feature = "lifeline")]
    let id = driver.machine.id();
    threads.spawn("kube-elect", SMALL_STACK, Box::new(|| driver.run()))?;
    // The elector writes nothing before it is started.
    #[cfg(feature = "lifeline")]
    if let Some(dir) = settings.lifeline.filter(|_| mode == Mode::Race && !settings.alone) {
        let (shared, delay) = (elector.handle.0.clone(), settings.lifeline_delay);
        let (namespace, name) = (shared.namespace.clone(), shared.name.clone());
        let ours = (namespace.clone(), name.clone());
        let open = Box::new(move |dead: &crate::lifeline::Card| {
            ((&dead.namespace, &dead.name) == (&ours.0, &ours.1)).then(|| objects.clone())
        });
        let tie = crate::lifeline::Tie {
            dir,
            delay,
            elector: id,
            election: name.clone(),
            namespace,
            name,
            kind,
            timing,
            open,
        };
        let file = tie.attach(shared.subscribe(), move || shared.state().result.clone()?.ok(), threads)?;
        elector.handle.0.state().lifeline = file;
    }
    settings.callbacks.spawn(&elector.handle, threads)?;
    Ok(elector)
}

/// Comes before discovery, so that a wrong setting is named even where there is no cluster.
#[cfg_attr(not(feature = "coordinated"), expect(unused_variables))]
fn check(settings: &Settings, identity: &str) -> Result<(), Error> {
    names::check_name("the lock's name", &settings.name)?;
    settings.namespace.iter().try_for_each(|namespace| names::check_namespace("the namespace", namespace))?;
    settings.address.iter().try_for_each(|address| names::check_text("the advertised address", address))?;
    settings.priority.iter().try_for_each(|(key, _)| names::check_text("the priority key", key))?;
    #[cfg(feature = "coordinated")]
    if let Some(versions) = &settings.versions {
        #[cfg(feature = "lifeline")]
        if settings.lifeline.is_some() {
            return Err(Error::invalid("a lifeline and coordinated election exclude each other: choose one"));
        }
        if settings.priority.is_some() {
            return Err(Error::invalid("priority and coordinated election exclude each other: choose one"));
        } else if !matches!(settings.store, Store::Cluster(crate::LockKind::Leases, _)) {
            return Err(Error::invalid(
                "coordinated election works on a Lease only: use the lock \"leases\"",
            ));
        }
        versions.check(identity)?;
    }
    Ok(())
}

fn mode(settings: &Settings) -> Mode {
    if settings.observer {
        return Mode::Observe;
    }
    #[cfg(feature = "coordinated")]
    if settings.versions.is_some() {
        return Mode::Coordinated;
    }
    Mode::Race
}
