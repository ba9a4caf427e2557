//! Tokens, certificates and keys, and reading them afresh. Nothing here implements `Debug`.

use std::fs::File;
use std::path::PathBuf;

use super::material::{Material, Pems, bearer, read_limited};
use crate::Error;
use crate::error::Kind;
use crate::sys::call::Call;

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Default)]
pub struct Secrets {
    /// None means the system's roots.
    pub ca: Option<SecretSource>,
    /// The chain and its key.
    pub certificate: Option<(SecretSource, SecretSource)>,
    pub token: BearerToken,
}

#[derive(Clone)]
pub enum SecretSource {
    Bytes(Vec<u8>),
    File(PathBuf),
}

#[derive(Clone, Default)]
pub enum BearerToken {
    #[default]
    None,
    /// The fallback serves until the source can be read.
    Bearer { source: SecretSource, fallback: Option<String> },
    #[cfg(feature = "kubeconfig")]
    Basic(String),
    #[cfg(feature = "kubeconfig")]
    Plugin(std::sync::Arc<super::exec::Plugin>),
}

impl Secrets {
    /// `previous` is what was read last time. A file that cannot be read keeps its old content: it
    /// may be in the middle of a rotation.
    pub fn read(&self, previous: Option<&Material>) -> Result<Material, Error> {
        let pems = self.read_pems().or_else(|error| previous.map(|old| old.pems.clone()).ok_or(error))?;
        let authorization = match &self.token {
            BearerToken::Bearer { source, fallback } => {
                Some(source.read_token().or_else(|error| {
                    match (previous.and_then(|old| old.authorization.clone()), fallback) {
                        (Some(last_good), _) => Ok(last_good),
                        (None, Some(token)) => bearer(token.as_bytes()),
                        (None, None) => Err(error),
                    }
                })?)
            }
            #[cfg(feature = "kubeconfig")]
            BearerToken::Basic(header) => Some(header.clone()),
            _ => None,
        };
        Ok(Material { authorization, pems })
    }

    /// What the exec plugin has issued, if there is one. It is run again if that is `rejected`.
    #[cfg_attr(not(feature = "kubeconfig"), expect(unused_variables))]
    pub fn issued(&self, call: &Call, rejected: Option<&Material>) -> Result<Option<Material>, Error> {
        #[cfg(feature = "kubeconfig")]
        if let BearerToken::Plugin(plugin) = &self.token {
            return plugin.credential(call, rejected).map(Some);
        }
        Ok(None)
    }

    /// The files among the CA, certificate and key, for errors.
    pub fn pem_files(&self) -> Vec<String> {
        let sources = self.ca.iter().chain(self.certificate.iter().flat_map(|(chain, key)| [chain, key]));
        sources.filter_map(SecretSource::path).collect()
    }

    fn read_pems(&self) -> Result<Pems, Error> {
        let certificate = match &self.certificate {
            Some((chain, key)) => Some((chain.read()?, key.read()?)),
            None => None,
        };
        Ok(Pems { ca: self.ca.as_ref().map(SecretSource::read).transpose()?, certificate })
    }
}

impl SecretSource {
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::File(path) => {
                File::open(path).and_then(|file| read_limited(file, LARGEST_FILE)).map_err(|error| {
                    let message =
                        format!("cannot read {}: {error}; check the path and the file", path.display());
                    Error::new(Kind::Credentials, message).caused_by(error.into())
                })
            }
        }
    }

    fn read_token(&self) -> Result<String, Error> {
        bearer(&self.read()?).map_err(|error| match self.path() {
            Some(path) => error.context(path),
            None => error,
        })
    }

    fn path(&self) -> Option<String> {
        match self {
            Self::Bytes(_) => None,
            Self::File(path) => Some(path.display().to_string()),
        }
    }
}
