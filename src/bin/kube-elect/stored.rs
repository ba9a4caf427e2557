//! Reads the objects of locks and groups as they are stored. `docs/formats.md` specifies them.

use kube_elect::controller::Api;
use kube_elect::{Client, LockKind};
use serde_json::Value;

pub const GROUP: &str = "kube-elect/group";
pub const CORDON: &str = "kube-elect/cordon";

/// The holder's record, wherever the object keeps it.
pub struct Record {
    /// With the names that client-go gives them.
    pub fields: Value,
    pub transitions: Option<u64>,
    pub address: Option<String>,
    pub deputies: Value,
    pub obeys_cordon: bool,
}

/// One for each object of the lock. That of a Lease comes last.
pub fn apis(client: &Client, kind: LockKind) -> Vec<Api<Value>> {
    let name = kind.to_string();
    let all = [("v1", "configmaps"), ("v1", "endpoints"), ("coordination.k8s.io/v1", "leases")];
    let ours = all.into_iter().filter(|(_, plural)| name.contains(plural));
    ours.map(|(version, plural)| client.api(version, plural).timeout(std::time::Duration::from_secs(15)))
        .collect()
}

/// None if a ConfigMap or an Endpoints object has no record.
pub fn record(object: &Value) -> Option<Record> {
    if object["kind"] != "Lease" {
        let fields = annotation(object, "control-plane.alpha.kubernetes.io/leader")?;
        return Some(Record {
            transitions: fields["leaderTransitions"].as_u64(),
            address: text(&fields["kubeElectAddress"]),
            deputies: Value::Null,
            obeys_cordon: fields["kubeElectObeysCordon"] == true,
            fields,
        });
    }
    // Another client that takes over leaves our annotation behind.
    let fields = object["spec"].clone();
    let is_current =
        |note: &Value| ["holderIdentity", "renewTime"].iter().all(|field| note[field] == fields[field]);
    let note = annotation(object, "kube-elect/claim").filter(is_current).unwrap_or_default();
    Some(Record {
        transitions: fields["leaseTransitions"].as_u64(),
        address: text(&note["address"]),
        deputies: note["deputies"].clone(),
        obeys_cordon: note["obeysCordon"] == true,
        fields,
    })
}

pub fn cordoned(object: &Value) -> Vec<String> {
    let names = annotation(object, CORDON).unwrap_or_default();
    names.as_array().into_iter().flatten().filter_map(text).collect()
}

pub fn is_table(lease: &Value) -> bool {
    lease["metadata"]["labels"][GROUP] == lease["metadata"]["name"]
}

/// Whether an election has ever used this Lease.
pub fn is_lock(lease: &Value) -> bool {
    !lease["spec"]["holderIdentity"].is_null()
}

/// It is null if it is no JSON.
pub fn annotation(object: &Value, key: &str) -> Option<Value> {
    object["metadata"]["annotations"][key].as_str().map(|json| serde_json::from_str(json).unwrap_or_default())
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

impl Record {
    pub fn holder(&self) -> Option<String> {
        text(&self.fields["holderIdentity"])
    }
}
