//! `kube-elect cordon` and `uncordon`. They only edit the mark on the lock: each elector obeys that by itself.

use std::io::Write;

use crate::terminal::plain;
use crate::{Result, flags};
use kube_elect::controller::Api;
use kube_elect::for_the_program::{Summary, apis, cordoned, is_table, of_group, set_cordoned};
use kube_elect::{Client, Error};
use serde_json::Value;

/// Each conflict is with a renewal, so two in a row are already rare.
const ATTEMPTS: usize = 10;

/// With `is_cordoned` false, it uncordons.
pub fn cordon(flags: &flags::Cordon, is_cordoned: bool) -> Result<u8> {
    // The random part of a default identity would not outlast a restart.
    let identity = pod_of(&flags.identity).unwrap_or(&flags.identity);
    if is_cordoned {
        flags::expanded(identity).map_err(|error| format!("{identity:?} is no identity: {error}"))?;
    }
    let client = flags.cluster.client()?;
    let mut last = None;
    let mut has_changed = false;
    // Each object of a multi-lock gets the mark, since some replicas may use only one of them.
    for api in apis(&client, flags.place.lock) {
        let mut attempts =
            std::iter::repeat_with(|| mark(&api, &flags.place.name, identity, is_cordoned)).take(ATTEMPTS);
        match attempts.find(|result| !result.as_ref().is_err_and(Error::is_conflict)) {
            Some(Ok((object, changed))) => {
                last = Some((api, object));
                has_changed = has_changed || changed;
            }
            Some(Err(error)) if error.is_not_found() => {}
            Some(Err(error)) => return Err(error.into()),
            None => return Err("the lock changes faster than we can write it: try again".into()),
        }
    }
    let (api, object) = last.ok_or_else(|| no_such_lock(&client, &flags.place))?;
    let already = if has_changed { "" } else { "already " };
    let verb = if is_cordoned { "cordoned" } else { "uncordoned" };
    writeln!(std::io::stdout(), "{} {already}{verb}", plain(identity))?;
    if is_cordoned {
        check_that_holders_obey(&api, object, &flags.place.name, identity)?;
    } else if let others @ [_, ..] = &cordoned(&object)[..] {
        log::info!("still cordoned: {}", others.join(", "));
    }
    Ok(0)
}

pub fn no_such_lock(client: &Client, place: &flags::Place) -> String {
    let name = &place.name;
    let kind = place.lock;
    let namespace = client.namespace();
    format!(
        "there is no lock {name:?} among the {kind} of the namespace {namespace:?}: check --name, --namespace and --lock"
    )
}

/// Gives the object, and whether it had to be changed. A replace needs only `update`, which every elector has.
fn mark(
    api: &Api<Value>,
    lock: &str,
    identity: &str,
    is_cordoned: bool,
) -> std::result::Result<(Value, bool), Error> {
    let mut object = api.get(lock)?;
    let before = cordoned(&object);
    let mut names = before.clone();
    if !is_cordoned {
        names.retain(|name| !is_of(name, identity));
    } else if !names.iter().any(|name| name == identity) {
        names.push(identity.to_owned());
    }
    if names == before {
        return Ok((object, false));
    }
    set_cordoned(&mut object, &names);
    api.replace(lock, &object).map(|object| (object, true))
}

/// It is an error if the replica that was to stop works on.
fn check_that_holders_obey(api: &Api<Value>, object: Value, name: &str, identity: &str) -> Result {
    let mut objects = vec![object];
    if is_table(&objects[0]) {
        match of_group(api, name).list() {
            Ok(members) => objects = members,
            Err(error) => log::warn!("cannot tell whether the members obey a cordon: {error}"),
        }
    }
    for record in objects.iter().filter_map(Summary::of) {
        let Some(holder) = record.holder else { continue };
        if record.obeys_cordon || record.is_a_groups {
            continue;
        }
        let problem = format!(
            "{holder:?} runs client-go or an older release of kube-elect, and such a replica ignores a cordon: to keep one \
             from working, stop it"
        );
        if is_of(&holder, identity) {
            return Err(problem.into());
        }
        log::warn!("{problem}");
    }
    Ok(())
}

/// Whether `identity` is that name, or a default identity in the Pod of that name.
fn is_of(identity: &str, name: &str) -> bool {
    identity == name || pod_of(identity) == Some(name)
}

/// The Pod's name in a default identity.
fn pod_of(identity: &str) -> Option<&str> {
    let (pod, random) = identity.rsplit_once('_')?;
    (random.len() == 16 && random.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(pod)
}
