//! Keeps each Widget's `spec.data` in a ConfigMap of its name. `operator.yaml` has the CRD and the Role.

mod support;

use kube_elect::controller::{Context, Informer, Next, Object, ReconcileResult, Reconciler};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use support::{Flags, Result};

const NAME: &str = "operator";
const FINALIZER: &str = "example.com/cleanup";

fn reconcile(cx: &Context<'_>, widget: &Object<Value>) -> ReconcileResult {
    let name = widget.name();
    if Object::is_being_deleted(widget) {
        if Object::finalizers(widget).iter().any(|finalizer| finalizer == FINALIZER) {
            // What lies outside the cluster is undone here. The cluster itself deletes the ConfigMap.
            println!("finalized {name}");
            cx.remove_finalizer(widget, FINALIZER)?;
        }
        return Ok(Next::Done);
    }
    cx.add_finalizer(widget, FINALIZER)?;

    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": name, "ownerReferences": [Object::owner_reference(widget)] },
        "data": widget["spec"]["data"].as_object().cloned().unwrap_or_default(),
    });
    cx.client().api::<IgnoredAny>("v1", "configmaps").apply(name, NAME, &map)?;

    let generation = &widget["metadata"]["generation"];
    if widget["status"]["observedGeneration"] != *generation {
        cx.api(widget).patch_status(name, &json!({ "status": { "observedGeneration": generation } }))?;
    }
    println!("reconciled {name}");
    Ok(Next::Done)
}

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let (stop, mut shards) = (support::stop_signal()?, None);
    let flags = Flags::parse("operator [--shards N] [FLAGS]", |flag, value| {
        match flag {
            "shards" => shards = Some(value.text()?.parse()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let client = flags.client()?;
    let widgets = Informer::spawn(client.api("example.com/v1", "widgets"))?;
    // A ConfigMap only leads to its owner, so the cache keeps no content.
    let maps = Informer::spawn(client.api::<IgnoredAny>("v1", "configmaps"))?;
    let reconciler = Reconciler::new(&widgets).owns(&maps).workers(4);

    if let Some(count) = shards {
        let group = flags.group(Some(NAME), count)?.client(client).build()?;
        group.shutdown_on(stop);
        reconciler.run_sharded(&group, reconcile)?;
        group.join()?;
    } else {
        let elector = flags.elector(Some(NAME))?.client(client).build()?;
        elector.shutdown_on(stop);
        reconciler.run(&elector, reconcile)?;
        elector.join()?;
    }
    Ok(())
}
