//! What a Service asks of its EndpointSlice, and what keeps its traffic from reaching the leader alone.

use serde_json::{Map, Value, json};

use super::target::RouteTarget;

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub const MANAGER: &str = "kube-elect";
const HEADLESS: &str = "service.kubernetes.io/headless";

pub struct Service<'a> {
    pub name: &'a str,
    /// It is null if the Service does not exist.
    pub json: &'a Value,
}

impl Service<'_> {
    /// The slice's ports, or why there can be no slice.
    pub fn ports(&self, target: &RouteTarget) -> Result<Option<Vec<Value>>, String> {
        let spec = &self.json["spec"];
        let family = target.family();
        if self.json.is_null() {
            return Err("does not exist: create it, with no selector".to_owned());
        } else if spec["selector"].as_object().is_some_and(|selector| !selector.is_empty()) {
            return Err(format!(
                "has a selector, which sends traffic to followers too: remove it, and then {}",
                self.clean_up()
            ));
        } else if !spec["ipFamilies"].as_array().is_some_and(|families| families.contains(&family.into())) {
            return Err(format!(
                "does not take {family}: add that to its ipFamilies, or route to another address"
            ));
        }
        let port = |port: &Value| {
            let Some(number) = port["targetPort"].as_u64() else {
                return Err(format!(
                    "has the targetPort {}, which only a selector can resolve: give a number",
                    port["targetPort"]
                ));
            };
            let mut ours = json!({ "name": port["name"].as_str().unwrap_or_default(), "protocol": port["protocol"], "port": number });
            if let Some(protocol) = port.get("appProtocol") {
                ours["appProtocol"] = protocol.clone();
            }
            Ok(ours)
        };
        spec["ports"].as_array().map(|ports| ports.iter().map(port).collect()).transpose()
    }

    /// The same labels that Kubernetes' own controller gives a slice.
    pub fn labels(&self) -> Map<String, Value> {
        let mut labels = self.json["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.remove(HEADLESS);
        if self.json["spec"]["clusterIP"] == "None" {
            labels.insert(HEADLESS.to_owned(), "".into());
        }
        labels.insert(SERVICE_NAME.to_owned(), self.name.into());
        labels.insert(MANAGED_BY.to_owned(), MANAGER.into());
        labels
    }

    /// Why some of its traffic is lost, though the slice is right.
    pub fn shortfall(&self, target: &RouteTarget) -> Option<String> {
        let spec = &self.json["spec"];
        let local = ["externalTrafficPolicy", "internalTrafficPolicy"]
            .into_iter()
            .find(|policy| spec[policy] == "Local");
        if let Some(policy) = local.filter(|_| target.node.is_none()) {
            return Some(format!(
                "has {policy}: Local, which drops the traffic unless the endpoint names its node: set NODE_NAME from \
                 the field spec.nodeName, or set the policy to Cluster"
            ));
        }
        let family = target.family();
        let families = spec["ipFamilies"].as_array()?;
        let other = families.iter().filter_map(Value::as_str).find(|other| *other != family)?;
        Some(format!(
            "takes {other} too, but the leader has only an {family} address in it, so {other} clients get no answer: \
             set its ipFamilyPolicy to SingleStack with {family}, and give {other} a Service and a router of its own"
        ))
    }

    /// Kubernetes keeps the endpoints that a selector once found, and copies the Endpoints object into a new slice
    /// for as long as that exists.
    pub fn clean_up(&self) -> String {
        let name = self.name;
        format!(
            "run `kubectl delete endpoints {name}` and `kubectl delete endpointslices -l \
             {SERVICE_NAME}={name},{MANAGED_BY}!=kube-elect` in its namespace"
        )
    }
}
