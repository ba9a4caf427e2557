//! Where the traffic goes: our address, and the Pod and node that it belongs to.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::Error;
use crate::format::names;
use crate::sys::{host, logging};

pub struct RouteTarget {
    ip: IpAddr,
    pub node: Option<String>,
    /// Its namespace and name.
    pod: Option<(String, String)>,
}

impl RouteTarget {
    /// From the Pod's environment. `namespace` is the Service's.
    pub fn find(given: Option<IpAddr>, namespace: &str) -> Result<Self, Error> {
        let pods = host::env("POD_IP").and_then(|ip| ip.trim().parse::<IpAddr>().ok());
        let ip = given.or(pods).ok_or_else(|| {
            Error::invalid(
                "POD_IP holds no IP address: set it from the field status.podIP, or give the address",
            )
        })?;
        // A Pod has one address of each family, so another one of the same family is not this Pod's.
        let is_pods = pods.is_none_or(|pods| pods == ip || pods.is_ipv4() != ip.is_ipv4());
        // The server would refuse the whole slice for a name that is not valid.
        let name = |variable: &str| {
            let name = host::env(variable).filter(|_| is_pods)?.trim().to_owned();
            let checked = names::check_name(variable, &name)
                .map_err(|error| error.context("routing goes on without it"));
            checked.map_err(logging::warn).ok().map(|()| name)
        };
        let pod =
            name("POD_NAME").map(|pod| (name("POD_NAMESPACE").unwrap_or_else(|| namespace.to_owned()), pod));
        Ok(Self { ip, node: name("NODE_NAME"), pod })
    }

    pub fn family(&self) -> &'static str {
        if self.ip.is_ipv4() { "IPv4" } else { "IPv6" }
    }

    /// kube-proxy needs the node for a `Local` traffic policy, and some load balancers skip an endpoint with no Pod.
    pub fn endpoint(&self) -> Value {
        let mut endpoint = json!({ "addresses": [self.ip], "conditions": { "ready": true } });
        if let Some(node) = &self.node {
            endpoint["nodeName"] = node.as_str().into();
        }
        if let Some((namespace, name)) = &self.pod {
            endpoint["targetRef"] = json!({ "kind": "Pod", "namespace": namespace, "name": name });
        }
        endpoint
    }
}
