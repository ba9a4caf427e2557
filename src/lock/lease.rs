//! The record in a Lease. The server drops unknown keys from the spec, so ours go in annotations.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Record;
use super::annotation::{with_remarks, write_remarks};
use super::object::{Format, annotation, parse, set_annotation};
use crate::format::record::{self, Claim};
use crate::format::roster::{Offer, Roster, Vote};
use crate::format::succession::Succession;

const CLAIM: &str = "kube-elect/claim";
const OFFER: &str = "kube-elect/offer";
const VOTE: &str = "kube-elect/vote";
const ISTIO_KEY: &str = "leader.istio.io/holder-key";

/// Each field's name in the spec and in the record.
const FIELDS: [(&str, &str); 5] = [
    ("holderIdentity", "holderIdentity"),
    ("leaseDurationSeconds", "leaseDurationSeconds"),
    ("acquireTime", "acquireTime"),
    ("renewTime", "renewTime"),
    ("leaseTransitions", "leaderTransitions"),
];

pub struct Lease;

impl Format for Lease {
    fn names(&self) -> [&'static str; 3] {
        ["coordination.k8s.io/v1", "leases", "Lease"]
    }

    fn decode(&self, object: &Value) -> Record {
        let spec = &object["spec"];
        let mut claim =
            Claim::from_fields(record::object(FIELDS.map(|(theirs, ours)| (ours, spec[theirs].clone()))));

        // Other clients keep annotations when they take over, so ours says which write it is about.
        let json_in = |name| parse(annotation(object, name).unwrap_or_default().as_bytes());
        let note = json_in(CLAIM);
        let key = annotation(object, ISTIO_KEY).filter(|key| !key.is_empty());
        let text = |name: &str| note[name].as_str().map(str::to_owned);
        let has_same_time = note["renewTime"] == claim.renewed.as_str();
        if has_same_time && note["holderIdentity"] == claim.holder.as_str() {
            claim.mark = text("mark");
            claim.tenure = text("tenure");
            claim.key = text("holderKey");
            claim.address = text("address");
            claim.waiting = note["waiting"] == true;
            claim.obeys_cordon = note["obeysCordon"] == true;
            claim.replaces = record::version(&note["replaces"]);
            claim.after = Succession::from_json(&note["after"]);
            claim.roster = Roster::from_json(&note["deputies"]).map(Arc::new);
        } else if has_same_time && claim.is_free() {
            // Someone has cleared the holder of our claim. With its mark, that cannot pass for a release.
            claim.mark = text("mark");
            claim.tenure = text("tenure");
        } else if let Some(key) = key.filter(|key| note["holderKey"] != *key) {
            claim.key = Some(key.to_owned());
            claim.key_is_loose = true;
        }
        let preferred = spec["preferredHolder"].as_str().filter(|name| !name.is_empty());
        let is_managed = spec["strategy"].as_str().is_some_and(|strategy| !strategy.is_empty());
        Record {
            is_managed,
            preferred: preferred.map(Into::into),
            offer: Offer::from_json(&json_in(OFFER)).map(Arc::new),
            vote: Vote::from_json(&json_in(VOTE)).map(Arc::new),
            ..with_remarks(object, claim)
        }
    }

    fn encode(&self, object: &mut Value, old: Option<&Record>, record: &Record) {
        let claim = &record.claim;
        if old.is_none_or(|old| old.claim != *claim) {
            // A release writes the holder as "". Without the field, a coordinating server crashes.
            let fields = claim.to_fields();
            for (theirs, ours) in FIELDS {
                object["spec"][theirs] = fields.get(ours).cloned().unwrap_or_default();
            }
            let mut note = json!({
                "holderIdentity": claim.holder, "renewTime": claim.renewed,
                "mark": claim.mark, "tenure": claim.tenure, "holderKey": claim.key, "waiting": claim.waiting,
            });
            if let Some(address) = &claim.address {
                note["address"] = address.as_str().into();
            }
            if claim.obeys_cordon {
                note["obeysCordon"] = true.into();
            }
            if let Some(version) = claim.replaces {
                note["replaces"] = version.to_string().into();
            }
            if let Some(after) = &claim.after {
                note["after"] = json!(**after);
            }
            if let Some(roster) = &claim.roster {
                note["deputies"] = json!(**roster);
            }
            set_annotation(object, CLAIM, Some(note.to_string()));
            set_annotation(object, ISTIO_KEY, claim.key.clone());
        }
        set_annotation(object, OFFER, record.offer.as_ref().map(|offer| json!(**offer).to_string()));
        set_annotation(object, VOTE, record.vote.as_ref().map(|vote| json!(**vote).to_string()));
        write_remarks(object, record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::annotation::Annotated;

    fn format_1() -> Value {
        parse(include_bytes!("../../tests/released/format-1/lease.json"))
    }

    #[test]
    fn format_1_is_read_whole_and_written_the_same() {
        let record = Record::from_text(include_str!("../../tests/released/format-1/custom.json"));
        assert!(record.claim.rest.is_empty() && record.claim.waiting && record.live_ask().is_some());
        let annotated = parse(include_bytes!("../../tests/released/format-1/annotated.json"));
        for (format, fixture) in [(&Lease as &dyn Format, format_1()), (&Annotated::CONFIG_MAP, annotated)] {
            assert_eq!(format.decode(&fixture), record);
            let mut written = json!({ "metadata": {} });
            format.encode(&mut written, None, &record);
            assert_eq!(written, fixture);
        }
    }

    #[test]
    fn a_successor_inherits_nothing_from_our_annotations() {
        for (field, value) in [("holderIdentity", "go"), ("renewTime", "T3")] {
            let mut lease = format_1();
            lease["spec"][field] = value.into();
            let record = Lease.decode(&lease);
            assert_eq!((&record.claim.key, &record.claim.mark, record.live_ask()), (&None, &None, None));
            lease["metadata"]["annotations"][ISTIO_KEY] = "default".into();
            assert_eq!(Lease.decode(&lease).claim.key.as_deref(), Some("default"));
        }
    }

    #[test]
    fn a_lease_with_its_fields_removed_is_free() {
        for spec in [json!(null), json!({}), json!({ "leaseTransitions": 4, "strategy": "x" })] {
            assert!(Lease.decode(&json!({ "spec": spec })).claim.is_free());
        }
    }
}
