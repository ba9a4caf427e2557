//! Our LeaseCandidate.

use serde_json::Value;

use super::object::RemoteObject;
use super::object::{Place, Template};
use super::{Call, Change, Stored};
use crate::Error;
use crate::client::Verb;
use crate::error::Kind;

#[derive(Clone, Debug)]
pub struct Versions {
    pub binary: String,
    pub emulation: String,
}

pub struct LeaseCandidate {
    object: RemoteObject,
    lease: String,
    versions: Versions,
}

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

    /// The candidate for the Lease at `place`.
    pub fn open(self, place: &Place, identity: &str) -> LeaseCandidate {
        let client = place.client.clone();
        let namespace = place.namespace.clone();
        let own = Place { client, namespace, name: identity.to_owned(), template: Template::default() };
        let object =
            RemoteObject::new(&own, ["coordination.k8s.io/v1beta1", "leasecandidates", "LeaseCandidate"]);
        LeaseCandidate { object, lease: place.name.clone(), versions: self }
    }
}

impl LeaseCandidate {
    pub fn read(&self, call: &Call) -> Result<Option<Stored>, Error> {
        let found = self.object.read(call).map_err(|error| match error.kind() {
            Kind::NoResource => Error::new(
                Kind::Unsupported,
                "the API server does not serve leasecandidates: coordinated election needs it started with \
                 --feature-gates=CoordinatedLeaderElection=true and --runtime-config=coordination.k8s.io/v1beta1=true. \
                 Kubernetes is to remove that version in 1.39, and from then on only the ordinary election works",
            ),
            _ => error,
        })?;
        if let Some(lease) = found.as_ref().and_then(|found| self.other_lease(found)) {
            return Err(Error::invalid(format_args!(
                "the LeaseCandidate {:?} stands for the Lease {lease:?}, so we leave it alone: give this elector \
                 another identity",
                self.object.name
            )));
        }
        Ok(found)
    }

    pub fn watch(&self, call: &Call, report: &mut dyn FnMut(Change)) -> Result<(), Error> {
        self.object.watch(call, &mut |change| match &change {
            Change::Stored(stored) if self.other_lease(stored).is_some() => {}
            _ => report(change),
        })
    }

    /// A candidate of another election may have our name. We must never take it for ours, and then delete it.
    fn other_lease<'a>(&self, candidate: &'a Stored) -> Option<&'a str> {
        candidate.object.as_ref()?["spec"]["leaseName"].as_str().filter(|&lease| lease != self.lease)
    }

    pub fn stand(&self, call: &Call, previous: Option<&Stored>, renewed: &str) -> Result<Stored, Error> {
        self.object.write(call, previous, &|object: &mut Value| {
            for (field, value) in [
                ("leaseName", self.lease.as_str()),
                ("binaryVersion", &self.versions.binary),
                ("emulationVersion", &self.versions.emulation),
                ("strategy", "OldestEmulationVersion"),
                ("renewTime", renewed),
            ] {
                object["spec"][field] = value.into();
            }
        })
    }

    pub fn withdraw(&self, call: &Call) -> Result<(), Error> {
        let RemoteObject { client, resource, name, .. } = &self.object;
        match client.request(call, &resource.one(Verb::Delete, name), &[]) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
