//! Which of Kubernetes' own resources have no namespace.

use crate::client::Resource;

/// By API group.
const CLUSTER_SCOPED: &[(&str, &str)] = &[
    ("", "componentstatuses namespaces nodes persistentvolumes"),
    (
        "admissionregistration.k8s.io",
        "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations \
         validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
    ("authentication.k8s.io", "selfsubjectreviews tokenreviews"),
    ("authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews"),
    ("certificates.k8s.io", "certificatesigningrequests clustertrustbundles"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"),
    ("networking.k8s.io", "ingressclasses ipaddresses servicecidrs"),
    ("node.k8s.io", "runtimeclasses"),
    ("policy", "podsecuritypolicies"),
    ("rbac.authorization.k8s.io", "clusterrolebindings clusterroles"),
    ("resource.k8s.io", "deviceclasses resourceslices"),
    ("scheduling.k8s.io", "priorityclasses"),
    ("storage.k8s.io", "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses"),
];

pub fn is_cluster_scoped(resource: &Resource) -> bool {
    let of_group = CLUSTER_SCOPED.iter().find(|(group, _)| *group == resource.group());
    of_group.is_some_and(|(_, plurals)| plurals.split(' ').any(|plural| plural == resource.plural))
}
