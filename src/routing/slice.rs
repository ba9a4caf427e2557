//! The leader's EndpointSlice: what it should hold, and the writes that make it so.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::client::Verb;
use crate::lock::{Call, Object, Place, Stored, Template};
use crate::{Client, Error};

/// Names the term that wrote the slice. Each term changes it, even at the same address, so that a write
/// which an earlier one prepared fails.
const MARK: &str = "kube-elect/term";

pub struct Slice {
    pub object: Object,
    service: Object,
    ip: IpAddr,
}

impl Slice {
    pub fn new(client: &Client, namespace: &str, service: &str, ip: IpAddr) -> Self {
        let place = |name| Place {
            client: client.clone(),
            namespace: namespace.to_owned(),
            name,
            template: Template::default(),
        };
        Self {
            object: Object::new(
                &place(format!("{service}-leader")),
                ["discovery.k8s.io/v1", "endpointslices", "EndpointSlice"],
            ),
            service: Object::new(&place(service.to_owned()), ["v1", "services", "Service"]),
            ip,
        }
    }

    /// Points it at us, and says whether that took a write. The term is checked after the read: a successor's write then comes after that
    /// read too, and makes ours conflict, however long we are frozen in between.
    pub fn publish(&self, call: &Call, mark: &str, is_leading: &dyn Fn() -> bool) -> Result<bool, Error> {
        let service = self.service.read(call)?;
        let wanted = self.fields(json_of(service.as_ref()), mark).map_err(|problem| {
            Error::invalid(format_args!("the Service {:?} {problem}", self.service.name))
        })?;
        let stored = self.object.read(call)?;
        let (old, edit) = (json_of(stored.as_ref()), |slice: &mut Value| merge(slice, &wanted));
        let mut new = old.clone();
        edit(&mut new);
        if new == *old || !is_leading() {
            return Ok(false);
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
        self.object.write(call, stored.as_ref(), &edit).map(|_| true)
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

    /// Or what is wrong with the Service.
    fn fields(&self, service: &Value, mark: &str) -> Result<Value, String> {
        let (spec, family) = (&service["spec"], if self.ip.is_ipv4() { "IPv4" } else { "IPv6" });
        if service.is_null() {
            return Err("does not exist: create it, with no selector".to_owned());
        } else if spec["selector"].as_object().is_some_and(|selector| !selector.is_empty()) {
            return Err("has a selector, which sends traffic to followers too: remove it".to_owned());
        } else if !spec["ipFamilies"].as_array().is_some_and(|families| families.contains(&family.into())) {
            return Err(format!(
                "does not take {family}: add that to its ipFamilies, or route to another address"
            ));
        }
        let port = |port: &Value| {
            let Some(number) = port["targetPort"].as_u64() else {
                return Err(format!(
                    "has the targetPort {}, which only a selector can resolve: give a number",
                    port["targetPort"]
                ));
            };
            let mut ours = json!({ "name": port["name"].as_str().unwrap_or_default(), "protocol": port["protocol"], "port": number });
            port.get("appProtocol").inspect(|&protocol| ours["appProtocol"] = protocol.clone());
            Ok(ours)
        };
        let ports = spec["ports"]
            .as_array()
            .map(|ports| ports.iter().map(port).collect::<Result<Vec<_>, _>>())
            .transpose()?;
        let owner = json!({ "apiVersion": "v1", "kind": "Service", "name": self.service.name, "uid": service["metadata"]["uid"] });
        let labels = json!({ "kubernetes.io/service-name": self.service.name, "endpointslice.kubernetes.io/managed-by": "kube-elect" });
        Ok(json!({
            "metadata": { "labels": labels, "annotations": { MARK: mark }, "ownerReferences": [owner] },
            "addressType": family,
            "endpoints": [{ "addresses": [self.ip], "conditions": { "ready": true } }],
            "ports": ports,
        }))
    }
}

fn json_of(stored: Option<&Stored>) -> &Value {
    stored.and_then(|stored| stored.object.as_deref()).unwrap_or(&Value::Null)
}

/// Keeps the keys that are not ours, such as others' labels.
fn merge(target: &mut Value, ours: &Value) {
    match ours.as_object().filter(|_| target.is_object()) {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => *target = ours.clone(),
    }
}
