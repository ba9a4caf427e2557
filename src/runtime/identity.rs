//! Who we are in the lock's record.

use crate::Error;
use crate::format::names;
use crate::sys::host;
use crate::sys::host::random;

/// Who an elector is in the lock's record. Any text converts into one.
///
/// Two processes with one identity still never lead together, but nobody can tell them apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity(IdentitySource);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum IdentitySource {
    #[default]
    Unique,
    PodName,
    HostName,
    Text(String),
}

impl Identity {
    /// `hostname_<random id>`, or the id alone where there is no host name. The default.
    pub fn unique() -> Self {
        Self(IdentitySource::Unique)
    }

    /// The environment variable `POD_NAME`, which the Pod's spec must set from `metadata.name`. Without that variable,
    /// building the elector fails.
    pub fn pod_name() -> Self {
        Self(IdentitySource::PodName)
    }

    /// The host name. In a Pod that is the Pod's name, unless it has `hostNetwork`: then it is the node's.
    pub fn host_name() -> Self {
        Self(IdentitySource::HostName)
    }

    pub(crate) fn resolve(self) -> Result<String, Error> {
        let missing = |problem| Error::invalid(format_args!("the identity is to be the {problem}"));
        let identity = match self.0 {
            IdentitySource::Unique => unique(host::name(), random()?),
            IdentitySource::PodName => host::env("POD_NAME").ok_or_else(|| {
                missing("pod's name, but POD_NAME is not set: set it from metadata.name in the pod's spec")
            })?,
            IdentitySource::HostName => {
                host::name().ok_or_else(|| missing("host name, but there is none: choose another"))?
            }
            IdentitySource::Text(text) => text,
        };
        names::check_text("the identity", &identity).map(|()| identity)
    }
}

impl From<String> for Identity {
    fn from(text: String) -> Self {
        Self(IdentitySource::Text(text))
    }
}

impl From<&String> for Identity {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&str> for Identity {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

fn unique(host: Option<String>, id: u64) -> String {
    format!("{}{id:016x}", host.map(|host| host + "_").unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn with_no_host_name_the_id_stands_alone() {
        let both = [Some("web".to_owned()), None].map(|host| super::unique(host, 255));
        assert_eq!(both, ["web_00000000000000ff", "00000000000000ff"]);
    }
}
