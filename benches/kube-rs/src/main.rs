//! The example `site` on kube-rs's `Controller`, set up as leanly as kube-rs allows: one thread, a filter on the
//! generation, and only the metadata of the children. Unlike ours, it has no election, no probes and no metrics.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{Predicate, WatchStreamExt, finalizer, predicates, reflector, watcher};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Site",
    namespaced,
    status = "Status",
    schema = "disabled"
)]
struct Spec {
    page: String,
    replicas: i32,
    secret: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

struct Shared {
    client: Client,
    secrets: Store<Secret>,
    recorder: Recorder,
}

impl Shared {
    async fn set_ready(
        &self,
        site: &Site,
        is_ready: bool,
        reason: &str,
        message: &str,
    ) -> kube::Result<bool> {
        let mut conditions = site.status.clone().unwrap_or_default().conditions;
        let old =
            conditions.iter().position(|old| old.type_ == "Ready").map(|index| conditions.remove(index));
        let status = if is_ready { "True" } else { "False" };
        let since =
            old.as_ref().filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let new = Condition {
            type_: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: site.metadata.generation,
            last_transition_time: since.unwrap_or_else(|| Time(k8s_openapi::jiff::Timestamp::now())),
        };
        if old.as_ref() == Some(&new) {
            return Ok(false);
        }
        conditions.push(new);
        let sites = Api::<Site>::namespaced(self.client.clone(), &site.namespace().unwrap());
        let patch = Patch::Merge(json!({ "status": { "conditions": conditions } }));
        sites.patch_status(&site.name_any(), &PatchParams::default(), &patch).await.map(|_| true)
    }

    async fn record(&self, site: &Site, type_: EventType, reason: &str, note: &str) -> kube::Result<Action> {
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note.into()),
            action: reason.into(),
            secondary: None,
        };
        self.recorder.publish(&event, &site.object_ref(&())).await.map(|()| Action::await_change())
    }

    async fn publish(&self, site: &Site) -> kube::Result<Action> {
        let (name, namespace) = (site.name_any(), site.namespace().unwrap());
        let Some(secret) = self.secrets.get(&ObjectRef::new(&site.spec.secret).within(&namespace)) else {
            if self.set_ready(site, false, "NoSecret", "the Secret does not exist").await? {
                self.record(site, EventType::Warning, "NoSecret", "the Secret does not exist").await?;
            }
            return Ok(Action::await_change());
        };
        let owner_references = site.controller_owner_ref(&()).map(|owner| vec![owner]);
        let metadata = ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() };
        let (data, force) =
            (Some([("PAGE".to_owned(), site.spec.page.clone())].into()), PatchParams::apply("site").force());
        let map = ConfigMap { metadata: metadata.clone(), data, ..ConfigMap::default() };
        let map = Api::<ConfigMap>::namespaced(self.client.clone(), &namespace)
            .patch(&name, &force, &Patch::Apply(map))
            .await?;

        let labels = json!({ "site": name });
        let env =
            json!([{ "configMapRef": { "name": name } }, { "secretRef": { "name": secret.name_any() } }]);
        let deployment = json!({ "metadata": metadata, "spec": {
            "replicas": site.spec.replicas,
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels, "annotations": { "page": map.resource_version(), "secret": secret.resource_version() } },
                "spec": { "containers": [{ "name": "web", "image": "example.com/web", "envFrom": env }] },
            },
        }});
        let deployment = Patch::Apply(serde_json::from_value::<Deployment>(deployment).unwrap());
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &namespace);
        let status = deployments.patch(&name, &force, &deployment).await?.status;
        let ready = status.and_then(|status| status.ready_replicas).unwrap_or(0);
        let message = format!("{ready} of {} Pods are ready", site.spec.replicas);
        self.set_ready(site, ready >= site.spec.replicas, "Deployed", &message)
            .await
            .map(|_| Action::await_change())
    }
}

async fn reconcile(site: Arc<Site>, shared: Arc<Shared>) -> Result<Action, finalizer::Error<kube::Error>> {
    let sites = Api::namespaced(shared.client.clone(), &site.namespace().unwrap());
    let work = async |event: finalizer::Event<Site>| match event {
        finalizer::Event::Apply(site) => shared.publish(&site).await,
        finalizer::Event::Cleanup(site) => {
            shared.record(&site, EventType::Normal, "Unpublished", "the site is offline").await
        }
    };
    finalizer(&sites, "example.com/unpublish", site, |event| work(event)).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), kube::Error> {
    let (client, all) = (Client::try_default().await?, watcher::Config::default);
    let ((sites, site_writer), (secrets, secret_writer)) =
        (reflector::store::<Site>(), reflector::store::<Secret>());
    let site_changes =
        watcher(Api::all(client.clone()), all()).default_backoff().reflect(site_writer).applied_objects();
    let secret_changes =
        watcher(Api::all(client.clone()), all()).default_backoff().reflect(secret_writer).touched_objects();
    // Its finalizer waits for the change that adds the finalizer, so that has to pass the filter too.
    let site_changes = site_changes
        .predicate_filter(predicates::generation.combine(predicates::finalizers), Default::default());
    let shared = Arc::new(Shared {
        client: client.clone(),
        secrets,
        recorder: Recorder::new(client.clone(), "site".into()),
    });
    Controller::for_stream(site_changes, sites.clone())
        .with_config(Config::default().concurrency(4))
        .owns(Api::<PartialObjectMeta<ConfigMap>>::all(client.clone()), all())
        .owns(Api::<PartialObjectMeta<Deployment>>::all(client), all())
        .watches_stream(secret_changes, move |secret| {
            let uses = |site: &Arc<Site>| {
                site.namespace() == secret.namespace() && site.spec.secret == secret.name_any()
            };
            Vec::from_iter(sites.state().into_iter().filter(uses).map(|site| ObjectRef::from_obj(&*site)))
        })
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(100)), shared)
        .for_each(async |_| {})
        .await;
    Ok(())
}
