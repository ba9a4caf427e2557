//! A status publisher, as in an ingress controller. Every replica keeps a warm cache, and the leader
//! writes its address into the status of all Ingresses and of all objects of a custom resource.

mod support;

use std::net::IpAddr;
use std::time::Duration;

use kube_elect::Term;
use kube_elect::controller::{Api, Change, Informer};
use kube_elect::crossbeam_channel::select;
use serde_json::{Value, json};
use support::{Flags, Result};

const USAGE: &str = "publisher --address IP --resource GROUP/VERSION/PLURAL [FLAGS]";
/// A write that failed is tried again at the next resync.
const RESYNC: Duration = Duration::from_secs(30);

struct Target {
    api: Api<Value>,
    informer: Informer<Value>,
    /// The field of the status that is ours, and what it should hold.
    wanted: (&'static str, Value),
}

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let mut address = None::<IpAddr>;
    let mut resource = None;
    let flags = Flags::parse(USAGE, |flag, value| {
        match flag {
            "address" => address = Some(value.text()?.parse()?),
            "resource" => resource = Some(value.text()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let custom = resource.as_deref().and_then(|resource| resource.rsplit_once('/'));
    let (address, (api_version, plural)) = address.zip(custom).ok_or(format!("usage: {USAGE}"))?;

    let client = flags.client()?;
    let ingresses = client.api("networking.k8s.io/v1", "ingresses");
    let ingresses = Target::new(&ingresses, ("loadBalancer", json!({ "ingress": [{ "ip": address }] })))?;
    let custom = Target::new(&client.api(api_version, plural), ("address", json!(address)))?;

    let elector = flags.elector(Some("publisher"))?.client(client).spawn()?;
    elector.shutdown_on_signals()?;
    elector.run(|term| -> Result {
        println!("leading token={}", term.token());
        // A new subscription starts with all that the cache holds.
        let changes = (ingresses.informer.subscribe()?, custom.informer.subscribe()?);
        while term.is_active() {
            select! {
                recv(changes.0) -> change => ingresses.publish(term, &change?),
                recv(changes.1) -> change => custom.publish(term, &change?),
                recv(term.ended()) -> _ => {}
            }
        }
        Ok(())
    })?;
    elector.join()?;
    Ok(())
}

impl Target {
    fn new(api: &Api<Value>, wanted: (&'static str, Value)) -> Result<Self> {
        let api = api.all_namespaces();
        let informer = Informer::spawn(api.clone())?.resync(RESYNC);
        informer.wait_for_sync(Duration::from_secs(60))?;
        Ok(Self { api, informer, wanted })
    }

    fn publish(&self, term: &Term, change: &Change<Value>) {
        let object = change.object();
        let (field, value) = &self.wanted;
        if matches!(change, Change::Deleted(_)) || object["status"][field] == *value || !term.is_active() {
            return;
        }
        let api = object.namespace().map_or(self.api.clone(), |namespace| self.api.in_namespace(namespace));
        match api
            .timeout(term.valid_for())
            .patch_status(object.name(), &json!({ "status": { *field: value } }))
        {
            Ok(_) => println!("published {object:?}"),
            Err(error) => log::warn!("{error}"),
        }
    }
}
