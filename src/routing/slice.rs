//! The leader's EndpointSlice: what it should hold, and the writes that make it so.

use serde_json::{Value, json};

use super::service::{MANAGED_BY, MANAGER, SERVICE_NAME, Service};
use super::target::RouteTarget;
use crate::client::Verb;
use crate::lock::object::{Place, RemoteObject, Template, parse};
use crate::lock::{Call, Stored};
use crate::{Client, Error};

/// Names the term that wrote the slice. Each term changes it, even at the same address, so that a write
/// which an earlier one prepared fails.
const MARK: &str = "kube-elect/term";
/// The keys of the labels that we have set.
const LABELS: &str = "kube-elect/labels";

pub struct Slice {
    pub object: RemoteObject,
    service: RemoteObject,
    target: RouteTarget,
}

pub struct Published {
    pub wrote: bool,
    /// Why some of the Service's traffic is lost all the same.
    pub shortfall: Option<Error>,
}

impl Slice {
    pub fn new(client: &Client, namespace: &str, service: &str, target: RouteTarget) -> Self {
        let place = |name| Place {
            client: client.clone(),
            namespace: namespace.to_owned(),
            name,
            template: Template::default(),
        };
        Self {
            object: RemoteObject::new(
                &place(format!("{service}-leader")),
                ["discovery.k8s.io/v1", "endpointslices", "EndpointSlice"],
            ),
            service: RemoteObject::new(&place(service.to_owned()), ["v1", "services", "Service"]),
            target,
        }
    }

    /// Points it at us. The term is checked after the read: a successor's write then comes after that read too, and
    /// makes ours conflict, however long we are frozen in between.
    pub fn publish(
        &self,
        call: &Call,
        mark: &str,
        is_leading: &dyn Fn() -> bool,
    ) -> Result<Published, Error> {
        let service = self.service.read(call)?;
        let service = Service { name: &self.service.name, json: json_of(service.as_ref()) };
        let wanted = self.fields(&service, mark).map_err(|problem| self.blame(problem))?;
        let shortfall = service.shortfall(&self.target).map(|problem| self.blame(problem));
        let stored = self.object.read(call)?;
        let old = json_of(stored.as_ref());
        if stored.is_some() {
            self.check_is_ours(old)?;
        }
        let edit = |slice: &mut Value| {
            remove_our_labels(slice);
            merge(slice, &wanted);
        };
        let mut new = old.clone();
        edit(&mut new);
        if new == *old || !is_leading() {
            return Ok(Published { wrote: false, shortfall });
        }
        if stored.is_some() && old["addressType"] != new["addressType"] {
            // That field cannot be changed, so the slice has to be made afresh.
            let preconditions = json!({ "uid": old["metadata"]["uid"], "resourceVersion": old["metadata"]["resourceVersion"] });
            let route = self.object.resource.one(Verb::Delete, &self.object.name);
            self.object.client.request(
                call,
                &route,
                json!({ "preconditions": preconditions }).to_string().as_bytes(),
            )?;
            return Err(Error::conflict());
        }
        self.object.write(call, stored.as_ref(), &edit).map(|_| Published { wrote: true, shortfall })
    }

    /// Empties it if its mark ends with our `id`. It is never deleted: a frozen leader could then create it.
    pub fn withdraw(&self, call: &Call, id: &str) -> Result<(), Error> {
        let stored = self.object.read(call)?;
        if !json_of(stored.as_ref())["metadata"]["annotations"][MARK]
            .as_str()
            .is_some_and(|mark| mark.ends_with(id))
        {
            return Ok(());
        }
        self.object.write(call, stored.as_ref(), &|slice| slice["endpoints"] = json!([])).map(drop)
    }

    /// The complaint about another slice of the Service that has endpoints, if there is one.
    pub fn find_rival(&self, call: &Call) -> Result<Option<Error>, Error> {
        let RemoteObject { client, resource, name, .. } = &self.object;
        let selector = format!("{SERVICE_NAME}={}", self.service.name);
        let list =
            parse(&client.request(call, &resource.all(Verb::List, &[("labelSelector", &selector)]), &[])?);
        let is_rival =
            |slice: &&Value| slice["metadata"]["name"] != **name && !slice["endpoints"][0].is_null();
        Ok(list["items"].as_array().into_iter().flatten().find(is_rival).map(|rival| {
            let rival = &rival["metadata"]["name"];
            let remedy = Service { name: &self.service.name, json: &Value::Null }.clean_up();
            self.blame(format!("also sends traffic to the EndpointSlice {rival}: {remedy}"))
        }))
    }

    /// A slice of ours that has lost its labels still has our annotation.
    fn check_is_ours(&self, slice: &Value) -> Result<(), Error> {
        let manager = match slice["metadata"]["labels"][MANAGED_BY].as_str() {
            Some(MANAGER) => return Ok(()),
            None if slice["metadata"]["annotations"][MARK].is_string() => return Ok(()),
            Some(manager) => format!("{manager:?}"),
            None => "someone else".to_owned(),
        };
        Err(Error::invalid(format_args!(
            "the EndpointSlice {:?} is managed by {manager}, so we leave it alone: delete it, or route to another Service",
            self.object.name
        )))
    }

    fn blame(&self, problem: String) -> Error {
        Error::invalid(format_args!("the Service {:?} {problem}", self.service.name))
    }

    fn fields(&self, service: &Service<'_>, mark: &str) -> Result<Value, String> {
        let ports = service.ports(&self.target)?;
        let labels = service.labels();
        let annotations =
            json!({ MARK: mark, LABELS: Vec::from_iter(labels.keys().map(String::as_str)).join(",") });
        let owner = json!({ "apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.json["metadata"]["uid"] });
        Ok(json!({
            "metadata": { "labels": labels, "annotations": annotations, "ownerReferences": [owner] },
            "addressType": self.target.family(),
            "endpoints": [self.target.endpoint()],
            "ports": ports,
        }))
    }
}

/// So that a label which was removed from the Service goes from the slice too.
fn remove_our_labels(slice: &mut Value) {
    let ours = slice["metadata"]["annotations"][LABELS].as_str().unwrap_or_default().to_owned();
    if let Some(labels) = slice["metadata"]["labels"].as_object_mut() {
        for key in ours.split(',') {
            let _ = labels.remove(key);
        }
    }
}

fn json_of(stored: Option<&Stored>) -> &Value {
    stored.and_then(|stored| stored.object.as_deref()).unwrap_or(&Value::Null)
}

/// Keeps the keys that are not ours, such as others' labels.
fn merge(target: &mut Value, ours: &Value) {
    match ours.as_object().filter(|_| target.is_object()) {
        Some(fields) => {
            for (key, value) in fields {
                merge(&mut target[key], value);
            }
        }
        None => *target = ours.clone(),
    }
}
