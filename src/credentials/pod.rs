//! The service account that Kubernetes mounts into a pod.

use std::path::{Path, PathBuf};

use super::{Access, BearerToken, SecretSource, Secrets};
use crate::sys::host::env;

const MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Pod {
    server: String,
    dir: PathBuf,
}

impl Pod {
    /// The error says why this is no pod.
    pub fn find(dir: Option<&Path>) -> Result<Self, String> {
        let (Some(host), Some(port)) = (env("KUBERNETES_SERVICE_HOST"), env("KUBERNETES_SERVICE_PORT"))
        else {
            return Err("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not both set".to_owned());
        };
        let dir = dir.unwrap_or(Path::new(MOUNT));
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        if !dir.join("token").is_file() {
            return Err(format!(
                "{} is missing (is automountServiceAccountToken off?)",
                dir.join("token").display()
            ));
        }
        let bare_ipv6 = host.contains(':') && !host.starts_with('[');
        let server =
            if bare_ipv6 { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
        Ok(Self { server, dir })
    }

    pub fn namespace(&self) -> Option<String> {
        let from_file = || SecretSource::File(self.dir.join("namespace")).read().ok();
        let namespace =
            env("POD_NAMESPACE").or_else(|| Some(String::from_utf8_lossy(&from_file()?).into_owned()))?;
        Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
    }

    pub fn access(&self) -> Access {
        Access {
            origin: format!("the service account in {}", self.dir.display()),
            server: self.server.clone(),
            namespace: self.namespace(),
            secrets: Secrets {
                ca: Some(SecretSource::File(self.dir.join("ca.crt"))),
                certificate: None,
                token: BearerToken::Bearer {
                    source: SecretSource::File(self.dir.join("token")),
                    fallback: None,
                },
            },
            ..Access::default()
        }
    }
}
