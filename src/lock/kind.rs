//! The Kubernetes locks, by client-go's names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::Lock;
use super::annotation::Annotated;
use super::lease::Lease;
use super::object::Place;
use super::object::{Format, ObjectLock};
use crate::Error;

/// Which Kubernetes object holds the lock. It parses from, and displays as, client-go's name.
///
/// ```
/// use kube_elect::LockKind;
///
/// assert_eq!("configmapsleases".parse::<LockKind>()?, LockKind::ConfigMapsLeases);
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// A Lease. Use this unless you share a lock with an older program.
    #[default]
    Leases,
    /// An annotation on a ConfigMap.
    ConfigMaps,
    /// An annotation on an Endpoints object.
    Endpoints,
    /// A ConfigMap and a Lease together, for the move from one to the other.
    ConfigMapsLeases,
    /// An Endpoints object and a Lease together, for the move from one to the other.
    EndpointsLeases,
}

const NAMES: [(LockKind, &str); 5] = [
    (LockKind::Leases, "leases"),
    (LockKind::ConfigMaps, "configmaps"),
    (LockKind::Endpoints, "endpoints"),
    (LockKind::ConfigMapsLeases, "configmapsleases"),
    (LockKind::EndpointsLeases, "endpointsleases"),
];

impl LockKind {
    /// The objects of the lock, primary first.
    pub(crate) fn open(self, place: &Place) -> Vec<Arc<dyn Lock>> {
        self.formats().into_iter().map(|format| object(place, format)).collect()
    }

    /// How each of those objects holds the record.
    pub(crate) fn formats(self) -> Vec<Box<dyn Format>> {
        match self {
            Self::Leases => vec![Box::new(Lease)],
            Self::ConfigMaps => vec![Box::new(Annotated::CONFIG_MAP)],
            Self::Endpoints => vec![Box::new(Annotated::ENDPOINTS)],
            Self::ConfigMapsLeases => vec![Box::new(Annotated::CONFIG_MAP), Box::new(Lease)],
            Self::EndpointsLeases => vec![Box::new(Annotated::ENDPOINTS), Box::new(Lease)],
        }
    }
}

impl Place {
    pub(crate) fn lease(&self) -> Arc<dyn Lock> {
        object(self, Box::new(Lease))
    }
}

fn object(place: &Place, format: Box<dyn Format>) -> Arc<dyn Lock> {
    Arc::new(ObjectLock::new(place, format))
}

impl FromStr for LockKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        NAMES.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind).ok_or_else(|| {
            Error::invalid(format_args!(
                "{name:?} is no kind of lock: use one of {}",
                NAMES.map(|(_, name)| name).join(", ")
            ))
        })
    }
}

impl fmt::Display for LockKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NAMES.iter().filter(|(kind, _)| kind == self).try_for_each(|(_, name)| f.pad(name))
    }
}
