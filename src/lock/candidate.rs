//! Our LeaseCandidate, in the shape of a lock: its record holds `renewTime` and `pingTime`.

use std::sync::Arc;

use serde_json::Value;

use super::object::{Format, ObjectLock};
use super::{Call, Change, Lock, Place, Record, Stored, Template, Withdraw};
use crate::Error;
use crate::client::Verb;
use crate::error::Kind;
use crate::record::Claim;
use crate::time::parse_time;

#[derive(Clone, Debug)]
pub struct Versions {
    pub binary: String,
    pub emulation: String,
}

struct Spec {
    lease: String,
    versions: Versions,
}

struct Candidate(ObjectLock);

impl Versions {
    pub fn check(&self, identity: &str) -> Result<(), Error> {
        let parse = |setting, text: &str| {
            semver::Version::parse(text).map_err(|_| {
                Error::invalid(format_args!(
                    "the {setting} version {text:?} is not valid: write full semver with no 'v', as in 1.4.0"
                ))
            })
        };
        if parse("binary", &self.binary)?.cmp_precedence(&parse("emulation", &self.emulation)?).is_lt() {
            let Self { binary, emulation } = self;
            return Err(Error::invalid(format_args!(
                "the emulation version {emulation} must not be above the binary version {binary}"
            )));
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if identity.len() > 253
            || !identity.bytes().all(allowed)
            || identity == "."
            || identity.starts_with("..")
        {
            let rule = "use up to 253 letters, digits, '-', '_' and '.'";
            return Err(Error::invalid(format_args!(
                "the identity {identity:?} cannot name a LeaseCandidate: {rule}"
            )));
        }
        Ok(())
    }

    /// The candidate for the Lease at `place`, and the means to delete it.
    pub fn open(self, place: &Place, identity: &str) -> (Arc<dyn Lock>, Withdraw) {
        let spec = Spec { lease: place.name.clone(), versions: self };
        let (client, namespace) = (place.client.clone(), place.namespace.clone());
        let place = Place { client, namespace, name: identity.to_owned(), template: Template::default() };
        let candidate = Arc::new(Candidate(ObjectLock::new(&place, Box::new(spec))));
        (candidate.clone(), Arc::new(move |call| candidate.delete(call)))
    }
}

impl Format for Spec {
    fn names(&self) -> [&'static str; 3] {
        ["coordination.k8s.io/v1beta1", "leasecandidates", "LeaseCandidate"]
    }

    fn decode(&self, object: &Value) -> Record {
        let time = |field: &str| object["spec"][field].as_str().unwrap_or_default();
        let claim = Claim { renewed: time("renewTime").to_owned(), ..Claim::default() };
        Record { pinged: parse_time(time("pingTime")), ..claim.into() }
    }

    fn encode(&self, object: &mut Value, _: Option<&Record>, record: &Record) {
        for (field, value) in [
            ("leaseName", self.lease.as_str()),
            ("binaryVersion", &self.versions.binary),
            ("emulationVersion", &self.versions.emulation),
            ("strategy", "OldestEmulationVersion"),
            ("renewTime", &record.claim.renewed),
        ] {
            object["spec"][field] = value.into();
        }
    }
}

impl Candidate {
    fn delete(&self, call: &Call) -> Result<(), Error> {
        match self.0.client.request(call, &self.0.resource.one(Verb::Delete, &self.0.name), &[]) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}

impl Lock for Candidate {
    fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
        self.0.read(call).map_err(|error| match error.kind() {
            Kind::NoResource => Error::new(
                Kind::Unsupported,
                "the API server does not serve leasecandidates: coordinated election needs it started with \
                 --feature-gates=CoordinatedLeaderElection=true and --runtime-config=coordination.k8s.io/v1beta1=true",
            ),
            _ => error,
        })
    }

    fn write(&self, call: &Call, previous: Option<&Stored>, record: &Record) -> Result<Stored, Error> {
        self.0.write(call, previous, record)
    }

    fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        self.0.watch(call, report)
    }
}
