//! What the five locks store, and what they leave alone.

use std::ops::Deref;
use std::thread::sleep;

use kube_elect::controller::Api;
use kube_elect::{ObjectRef, Outcome};
use serde_json::{Value, json};

use crate::harness::{Cluster, Namespace, Process, Sink, secs, until};

pub const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const NAME: &str = Namespace::LOCK;

/// One kind of lock, in a namespace of its own.
pub struct Lock {
    pub kind: &'static str,
    /// Where its candidates log, if not to the test.
    log: Option<Sink>,
    namespace: Namespace<'static>,
}

/// One of its objects.
pub struct Object {
    pub api: Api<Value>,
    pub plural: &'static str,
}

impl Lock {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, log: None, namespace: Cluster::shared().namespace() }
    }

    pub fn logging_to(self, sink: Sink) -> Self {
        Self { log: Some(sink), ..self }
    }

    pub fn candidate(&self, identity: &str, flags: &str) -> Process {
        let flags = format!("--lock {} {flags}", self.kind);
        let Some(log) = &self.log else { return self.namespace.candidate(identity, &flags) };
        let mut command = self.example("candidate", identity, &format!("--tick 10ms {flags}"));
        Process::logging_to(log.writer(), identity, command.env("RUST_LOG", "info"))
    }

    pub fn leader(&self, identity: &str, flags: &str) -> Process {
        let mut candidate = self.candidate(identity, flags);
        candidate.leads();
        candidate
    }

    pub fn elector(&self, identity: &str) -> kube_elect::Builder {
        self.namespace.elector(identity).lock_kind(self.kind.parse().unwrap())
    }

    /// Primary first.
    pub fn objects(&self) -> Vec<Object> {
        let all = [("v1", "configmaps"), ("v1", "endpoints"), ("coordination.k8s.io/v1", "leases")];
        let ours = all.into_iter().filter(|(_, plural)| self.kind.contains(plural));
        ours.map(|(version, plural)| Object { api: self.api(version, plural), plural }).collect()
    }
}

impl Deref for Lock {
    type Target = Namespace<'static>;

    fn deref(&self) -> &Self::Target {
        &self.namespace
    }
}

impl Object {
    pub fn object(&self) -> Value {
        self.api.get(NAME).unwrap()
    }

    /// With a Lease's names for the fields.
    pub fn record(&self) -> Value {
        let object = self.object();
        let Some(text) = object["metadata"]["annotations"][LEADER].as_str() else {
            return object["spec"].clone();
        };
        serde_json::from_str(&text.replace("leaderTransitions", "leaseTransitions")).unwrap()
    }

    /// Writes a record as client-go would, or with a key as Istio would, over whatever is there.
    pub fn overwrite(&self, holder: &str, seconds: u32, key: Option<&str>) {
        let time = format!("2020-01-01T00:00:00.{:06}Z", fastrand::u32(..1_000_000));
        let mut record = json!({ "holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": time, "renewTime": time });
        let mut patch = json!({ "metadata": { "name": NAME } });
        if self.plural == "leases" {
            patch["spec"] = record;
            key.inspect(|key| patch["metadata"]["annotations"]["leader.istio.io/holder-key"] = json!(key));
        } else {
            key.inspect(|key| record["holderKey"] = json!(key));
            patch["metadata"]["annotations"][LEADER] = record.to_string().into();
        }
        self.api.patch(NAME, &patch).or_else(|_| self.api.create(&patch)).unwrap();
    }
}

crate::on_every_lock!(
    the_record_is_the_one_that_client_go_writes,
    an_existing_object_keeps_all_that_it_holds,
    a_new_object_gets_labels_annotations_and_an_owner,
    a_renewal_is_one_request_and_a_follower_only_watches,
    a_holder_expires_by_its_own_duration_whatever_its_clock_says,
);

fn the_record_is_the_one_that_client_go_writes(lock: &Lock) {
    let summary = |record: Value| {
        json!([record["holderIdentity"], record["leaseDurationSeconds"], record["leaseTransitions"]])
    };
    for (identity, transitions) in [("a \"b\" é/%", 0), ("c", 1)] {
        let elector = lock.elector(identity).spawn().unwrap();
        let term = elector.wait_for_term().unwrap();
        for object in lock.objects() {
            let first = object.record();
            until("a renewal", || object.record()["renewTime"] != first["renewTime"]);
            assert_eq!(object.record()["acquireTime"], first["acquireTime"]);
            assert_eq!(summary(object.record()), json!([identity, 4, transitions]));
        }
        elector.shutdown();
        drop(term);
        assert_eq!(elector.join().unwrap(), Outcome::Released);
        for object in lock.objects().iter() {
            assert_eq!(summary(object.record()), json!(["", 1, transitions]));
        }
    }
}

fn an_existing_object_keeps_all_that_it_holds(lock: &Lock) {
    let metadata = json!({ "name": NAME, "labels": { "l": "1" }, "annotations": { "a": "2" }, "finalizers": ["example.com/f"] });
    let subsets =
        json!([{ "addresses": [{ "ip": "192.0.2.1" }], "ports": [{ "port": 80, "protocol": "TCP" }] }]);
    let object = json!({ "metadata": metadata, "data": { "k": "v\n" }, "binaryData": { "b": "AP8=" }, "subsets": subsets });
    let before: Vec<_> = lock.objects().iter().map(|part| part.api.create(&object).unwrap()).collect();

    let elector = lock.elector("a").label("ours", "x").spawn().unwrap();
    let term = elector.wait_for_term().unwrap();
    for edit in 0..20 {
        for object in lock.objects() {
            object
                .api
                .patch(NAME, &json!({ "metadata": { "labels": { format!("edit-{edit}"): "x" } } }))
                .unwrap();
        }
        assert!(term.sleep(secs(1) / 10), "an edit of a label ended the term");
    }
    drop((elector, term));

    for (object, before) in lock.objects().iter().zip(before) {
        let after = object.object();
        for kept in [
            "/data",
            "/binaryData",
            "/subsets",
            "/metadata/annotations/a",
            "/metadata/finalizers",
            "/metadata/uid",
        ] {
            assert_eq!(after.pointer(kept), before.pointer(kept), "{kept}");
        }
        assert_eq!(after["metadata"]["labels"].as_object().unwrap().len(), 21);
        assert_eq!(object.record()["holderIdentity"], "");
    }
}

fn a_new_object_gets_labels_annotations_and_an_owner(lock: &Lock) {
    let owner = lock.api("v1", "secrets").create(&json!({ "metadata": { "name": "owner" } })).unwrap();
    let builder =
        lock.elector("a").label("app", "x").annotation("note", "y").owner(ObjectRef::of(&owner).unwrap());
    let elector = builder.spawn().unwrap();
    let astray = lock.elector("b").owner(ObjectRef::of(&owner).unwrap().in_namespace("other")).spawn();
    assert!(astray.unwrap_err().to_string().contains("not in the lock's namespace"));
    let _term = elector.wait_for_term().unwrap();
    for object in lock.objects() {
        let metadata = &object.object()["metadata"];
        assert_eq!(
            (&metadata["labels"]["app"], &metadata["annotations"]["note"]),
            (&json!("x"), &json!("y"))
        );
        let reference =
            json!({ "apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": owner["metadata"]["uid"] });
        assert_eq!(metadata["ownerReferences"], json!([reference]));
    }
}

fn a_renewal_is_one_request_and_a_follower_only_watches(lock: &Lock) {
    // A long lease, so that a busy machine gives the follower no silence to look into.
    let timing = "--lease-duration 60s --renew-deadline 40s --retry-period 2s";
    let _leader = lock.leader("a", timing);
    let _follower = lock.candidate("b", timing).follows("a");
    let count = |verb: &str| {
        lock.requests_of("candidate kube-elect/").iter().filter(|request| request.verb == verb).count()
    };
    let halves = lock.objects().len();
    until("four renewals", || count("update") >= 4 * halves);
    assert_eq!(["get", "watch", "create"].map(count), [2 * halves, 2 * halves, halves]);
}

fn a_holder_expires_by_its_own_duration_whatever_its_clock_says(lock: &Lock) {
    for object in lock.objects().iter() {
        object.overwrite("stranger", 7, None);
    }
    let started = crate::harness::micros();
    let mut candidate = lock.candidate("a", "").follows("stranger");
    assert!(candidate.leads().at - started > secs(7).as_micros());
}

#[test]
fn records_of_other_clients_and_nonsense_are_waited_out() {
    let python = r#"{"holderIdentity":"py","leaseDurationSeconds":"6","acquireTime":"2020-01-01 00:00:00.1","renewTime":"2020-01-01 00:00:00.1"}"#;
    let java = r#"{"holderIdentity":"java","leaseDuration":"PT6S","acquireTime":"2020-01-01T00:00:00Z","renewTime":"2020-01-01T00:00:00Z"}"#;
    let started = crate::harness::micros();
    let runs = [(python, 6), (java, 6), ("{not json", 4), ("[]", 4)].map(|(record, seconds)| {
        let lock = Lock::new("configmaps");
        lock.objects()[0]
            .api
            .create(&json!({ "metadata": { "name": NAME, "annotations": { LEADER: record } } }))
            .unwrap();
        (lock.candidate("a", ""), seconds)
    });
    for (mut candidate, seconds) in runs {
        assert!(candidate.leads().at - started > secs(seconds).as_micros());
    }
}

#[test]
fn a_multi_lock_needs_each_half_free_by_its_own_record() {
    for (held, released) in [("leases", "configmaps"), ("configmaps", "leases")] {
        let lock = Lock::new("configmapsleases");
        let mut other = lock.leader("other", &format!("--lock {released}"));
        other.stop();
        let mut holder = lock.leader("holder", &format!("--lock {held}"));
        let mut multi = lock.candidate("multi", "").follows("holder");
        sleep(Namespace::LEASE + secs(1));
        assert_eq!((multi.count("leading"), holder.count("stopped")), (0, 0));
        holder.stop();
        multi.leads();
    }
}

#[test]
fn a_multi_lock_that_fails_half_way_begins_no_term_and_frees_the_half_it_took() {
    let lock = Lock::new("configmapsleases");
    let token = lock.account("object", &["get", "watch"]);
    let role = json!({ "rules": [
        { "apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"] },
        { "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "watch"] },
    ] });
    lock.api("rbac.authorization.k8s.io/v1", "roles").patch("object", &role).unwrap();
    lock.wait_until_allowed("object", json!({ "verb": "create", "resource": "configmaps" }));

    let mut object = lock.candidate("object", &lock.flag(json!({}), json!({ "token": token })));
    object.expect(r#"degraded *grant the verb "create" on "leases""#);
    let _whole = lock.leader("whole", "");
    assert_eq!(object.count("leading"), 0);
}
