//! The record in an annotation, as ConfigMap and Endpoints locks keep it.

use std::sync::Arc;

use serde_json::Value;

use super::Record;
use super::object::{Format, annotation, parse, set_annotation};
use crate::format::record::{Ask, Claim, Invitation};

pub const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const YIELD: &str = "kube-elect/yield";
const INVITE: &str = "kube-elect/invite";
pub const CORDON: &str = "kube-elect/cordon";

pub struct Annotated([&'static str; 3]);

impl Annotated {
    pub const CONFIG_MAP: Self = Self(["v1", "configmaps", "ConfigMap"]);
    pub const ENDPOINTS: Self = Self(["v1", "endpoints", "Endpoints"]);
}

impl Format for Annotated {
    fn names(&self) -> [&'static str; 3] {
        self.0
    }

    fn decode(&self, object: &Value) -> Record {
        with_remarks(object, annotation(object, LEADER).map(Claim::from_text).unwrap_or_default())
    }

    fn encode(&self, object: &mut Value, old: Option<&Record>, record: &Record) {
        // client-go compares the bytes, so a request to yield must leave them alone.
        if old.is_none_or(|old| old.claim != record.claim) {
            set_annotation(object, LEADER, Some(Value::Object(record.claim.to_fields()).to_string()));
        }
        write_remarks(object, record);
    }
}

/// Adds what stands beside the claim, in the same annotations on every kind of object.
pub fn with_remarks(object: &Value, claim: Claim) -> Record {
    let json = |key| parse(annotation(object, key).unwrap_or_default().as_bytes());
    Record {
        cordoned: cordoned(object).map(Arc::new),
        ask: Ask::from_json(&json(YIELD)),
        invitation: Invitation::from_json(&json(INVITE)),
        ..claim.into()
    }
}

pub fn cordoned(object: &Value) -> Option<Vec<String>> {
    let names = parse(annotation(object, CORDON)?.as_bytes());
    Some(names.as_array()?.iter().filter_map(Value::as_str).map(str::to_owned).collect())
}

pub fn write_remarks(object: &mut Value, record: &Record) {
    set_annotation(object, YIELD, record.ask.as_ref().map(|ask| ask.to_json().to_string()));
    set_annotation(
        object,
        INVITE,
        record.invitation.as_ref().map(|invitation| invitation.to_json().to_string()),
    );
}
