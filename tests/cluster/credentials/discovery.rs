//! Finding and merging, and the kinds of static credentials.

use kube_elect::{Client, Elector};
use serde_json::{Value, json};

use super::{Given, Oracle, admin, base64};
use crate::harness::{ADMIN_TOKEN, Process};

#[test]
fn explicit_then_kubeconfig_then_home_then_the_pod() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    for (file, user) in [("explicit", "explicit"), ("kubeconfig", "listed"), (".kube/config", "home")] {
        oracle.write(file, oracle.config(json!({}), pki.administrator(user)).to_string());
    }
    assert_eq!(oracle.works(Given { flags: "--kubeconfig explicit", env: &[] }).user, "explicit");
    assert_eq!(oracle.works(Given::default()).user, "listed");
    assert_eq!(oracle.works(Given { flags: "", env: &[("KUBECONFIG", "")] }).user, "home");
    oracle.refused(Given { flags: "", env: &[("KUBECONFIG", "absent")] }, "no kubeconfig at absent");
    oracle.refused(Given { flags: "--kubeconfig absent", env: &[] }, "cannot read absent");

    // kubectl's service account is at a fixed path, so it cannot be asked about this part.
    let other = oracle.cluster.namespace();
    for (variable, namespace) in [("", &oracle.name), (other.name.as_str(), &other.name)] {
        let mut command = oracle.example("candidate", "pod", "");
        Process::spawn(
            "pod",
            oracle.in_pod(&mut command, &format!("{ADMIN_TOKEN}\n")).env("POD_NAMESPACE", variable),
        )
        .expect("leading");
        assert_eq!(
            oracle.leases().in_namespace(namespace).get("lock").unwrap()["spec"]["holderIdentity"],
            "pod"
        );
    }
}

#[test]
fn a_list_is_merged_and_paths_are_relative_to_their_file() {
    let oracle = Oracle::new();
    let other = Oracle::new();
    let context = |name, namespace: Option<&str>| json!({ "name": name, "context": { "cluster": "k", "user": "u", "namespace": namespace } });
    oracle.write("one/token", ADMIN_TOKEN);
    oracle.write("certs/ca", oracle.cluster.pki.read("ca.crt"));
    oracle.write("empty", "");
    let files = [
        (
            "one/config",
            json!({ "users": [{ "name": "u", "user": { "tokenFile": "token" } }], "contexts": [context("c", Some(&oracle.name))] }),
        ),
        (
            "two/config",
            json!({
                "current-context": "c",
                "users": [{ "name": "u", "user": { "token": "loses" } }],
                "clusters": [{ "name": "k", "cluster": { "server": oracle.cluster.url(), "certificate-authority": "../certs/ca" } }],
                "contexts": [context("c", Some("loses")), context("other", Some(&other.name)), context("bare", None)],
            }),
        ),
        ("three", json!({ "current-context": "other" })),
    ];
    for (path, content) in files.iter() {
        let _ = oracle.write(path, content.to_string());
    }
    let env = &[("KUBECONFIG", "absent::empty:one/config:two/config:one/config:three:")];
    assert_eq!(oracle.works(Given { flags: "", env }).namespace, oracle.name);
    assert_eq!(oracle.works(Given { flags: "--context other", env }).namespace, other.name);
    assert_eq!(oracle.works(Given { flags: "--context bare", env }).namespace, "default");
    assert_eq!(
        oracle.works(Given { flags: &format!("--namespace {}", other.name), env }).namespace,
        other.name
    );
    oracle.refused(Given { flags: "--context nope", env }, r#"no context "nope""#);
    oracle.refused(Given { flags: "", env: &[("KUBECONFIG", "two/config:one/config")] }, "401");
}

#[test]
fn tokens_and_certificates_as_files_or_data() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    pki.administrator("carol");
    let file = oracle.write("token", format!(" {ADMIN_TOKEN}\r\n"));
    let crt = pki.path("carol.crt");
    let key = pki.path("carol.key");
    let crt_data = base64(pki.read("carol.crt"));
    let key_data = base64(pki.read("carol.key"));
    let both = oracle.write("both.pem", [pki.read("carol.key"), pki.read("carol.crt")].concat());
    let broken_plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false" });
    for (user, name) in [
        (admin(), "admin"),
        (json!({ "tokenFile": file }), "admin"),
        (json!({ "tokenFile": file, "token": "SECRET-loses" }), "admin"),
        (json!({ "tokenFile": "absent", "token": ADMIN_TOKEN }), "admin"),
        (json!({ "token": ADMIN_TOKEN, "exec": broken_plugin }), "admin"),
        (json!({ "client-certificate": crt, "client-key": key }), "carol"),
        (json!({ "client-certificate": both, "client-key": both }), "carol"),
        (json!({ "client-certificate-data": crt_data, "client-key-data": key_data }), "carol"),
        (json!({ "client-certificate": crt, "client-key-data": key_data, "token": ADMIN_TOKEN }), "carol"),
    ] {
        assert_eq!(oracle.set(json!({}), user).works(Given::default()).user, name);
    }
    for (user, message) in [
        (json!({ "token": "SECRET-wrong" }), r#"401*kubeconfig *user "u""#),
        (json!({ "client-key": key }), "no credentials were accepted"),
        (json!({ "tokenFile": "absent" }), r#"kubeconfig *user "u"*cannot read *absent"#),
        (json!({ "client-certificate": crt }), r#"kubeconfig *user "u"*add client-key"#),
        (
            json!({ "client-certificate": crt, "client-key": pki.path("ca.key") }),
            "does not belong to the client certificate",
        ),
        (
            json!({ "client-certificate": crt, "client-certificate-data": crt_data, "client-key": key }),
            "both set: remove one",
        ),
        (json!({ "token": ADMIN_TOKEN, "username": "user", "password": "SECRET" }), "both set: remove one"),
        (
            json!({ "auth-provider": { "name": "gcp", "config": { "access-token": "SECRET" } } }),
            r#"kubeconfig *user "u": auth-provider*exec plugin"#,
        ),
        (json!({ "token": ADMIN_TOKEN, "as-groups": ["g"] }), "add `as`"),
    ] {
        oracle.set(json!({}), user).refused(Given::default(), message);
    }
}

#[test]
fn impersonation() {
    let oracle = Oracle::new();
    let extra = json!({ "example.com/scope": ["a b", "c,d"], "Größe": ["é"] });
    let user = json!({ "token": ADMIN_TOKEN, "as": "zoë", "as-uid": "7", "as-groups": ["system:masters", "g 2"], "as-user-extra": extra });
    let seen = oracle.set(json!({}), user).works(Given::default()).impersonated;
    assert_eq!([&seen["username"], &seen["uid"], &seen["groups"][1]], ["zoë", "7", "g 2"]);
    assert_eq!(seen["extra"]["example.com/scope"], extra["example.com/scope"]);
}

#[test]
fn a_client_from_plain_values_leads_and_shows_no_secret() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    pki.administrator("device");
    let plain =
        Client::builder().server(oracle.cluster.url()).ca_pem(pki.read("ca.crt")).namespace(&oracle.name);
    for (settings, name) in [
        (plain.clone().token(ADMIN_TOKEN), "admin"),
        (plain.certificate_pem(pki.read("device.crt"), pki.read("device.key")), "device"),
    ] {
        let client = settings.clone().build().unwrap();
        let builder = Elector::builder(name).client(client.clone());
        let mut shown =
            format!("{settings:?} {client:?} {builder:?} {:?}", client.api::<Value>("v1", "pods"));
        let elector = builder.spawn().unwrap();
        shown += &format!("{:?} {elector:?}", elector.wait_for_term().unwrap());
        assert_eq!(oracle.seen(name).user, name);
        let key_as_numbers = format!("{:?}", &pki.read("device.key")[..8]);
        assert!(
            !["SECRET", "PRIVATE", key_as_numbers.trim_matches(['[', ']'])]
                .iter()
                .any(|secret| shown.contains(secret)),
            "{shown}"
        );
    }
}
