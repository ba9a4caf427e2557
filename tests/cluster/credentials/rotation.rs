//! Files that change under a leader.

use std::thread::sleep;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube_elect::Client;
use serde_json::{Value, json};

use super::{Oracle, admin, assert_keeps_secrets};
use crate::harness::{Cluster, Namespace, Options, Process, Proxy, secs, until};

/// A real token that dies with the Secret called `name`.
fn bound_token(oracle: &Oracle, name: &str) -> String {
    oracle.api("v1", "secrets").create(&json!({ "metadata": { "name": name } })).unwrap();
    oracle.0.kubectl(&format!("create token a --bound-object-kind Secret --bound-object-name {name}"))
}

/// Returns when the server refuses the token.
fn revoke(oracle: &Oracle, secret: &str, token: String) {
    oracle.api("v1", "secrets").delete(secret).unwrap();
    let stale = Client::builder().server(oracle.cluster.url()).ca_pem(oracle.cluster.pki.read("ca.crt"));
    let leases = stale.token(token).build().unwrap().api::<Value>("coordination.k8s.io/v1", "leases");
    let leases = leases.in_namespace(&oracle.name);
    until("the old token to die", || leases.get("any").is_err_and(|error| error.status() == Some(401)));
}

#[test]
fn a_revoked_token_is_replaced_in_a_pod_and_in_a_kubeconfig() {
    let oracle = Oracle::new();
    oracle.account("a", &["get", "create", "update", "watch"]);
    let old = bound_token(&oracle, "old");
    let mut in_pod = oracle.example("candidate", "pod", "--name pod");
    oracle.in_pod(&mut in_pod, &old);
    let with_file =
        oracle.example("candidate", "file", &oracle.flag(json!({}), json!({ "tokenFile": "account/token" })));
    let mut leaders =
        [in_pod, with_file].map(|mut command| Process::spawn("candidate", command.env("RUST_LOG", "trace")));
    for leader in leaders.iter_mut() {
        let _ = leader.expect("leading");
    }

    oracle.write("account/token", bound_token(&oracle, "new"));
    revoke(&oracle, "old", old);
    sleep(Namespace::LEASE);
    for leader in &leaders {
        assert_eq!((leader.count("stopped"), leader.count("degraded")), (0, 0));
        assert_keeps_secrets(leader);
    }
}

#[test]
fn a_new_client_certificate_is_used_once_its_key_is_there_too() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    let proxy = Proxy::to(oracle.cluster.port);
    for name in ["before", "after"].iter() {
        let _ = pki.administrator(name);
    }
    let user = json!({ "client-certificate": oracle.write("crt", pki.read("before.crt")), "client-key": oracle.write("key", pki.read("before.key")) });
    let mut leader = oracle.candidate("a", &oracle.flag(json!({ "server": proxy.url("https") }), user));
    leader.leads();
    let renewals = |user: &str| {
        oracle.requests_of("candidate").iter().filter(|r| r.user == user && r.verb == "update").count()
    };

    // A new connection reads the files, which spares the test a wait of one minute.
    for (file, user) in [("crt", "before"), ("key", "after")] {
        oracle.write(file, pki.read(&format!("after.{file}")));
        proxy.cut();
        let so_far = renewals(user);
        until("renewals", || renewals(user) > so_far + 2);
    }
    assert_eq!(leader.count("stopped"), 0);
}

#[test]
fn a_new_certificate_authority_is_picked_up() {
    let cluster = Cluster::start(Options::default());
    let ns = cluster.namespace();
    let pki = &cluster.pki;
    let proxy = Proxy::to(cluster.port);
    let fields =
        json!({ "server": proxy.url("https"), "certificate-authority": ns.write("ca", pki.read("ca.crt")) });
    let mut leader = ns.candidate("a", &ns.flag(fields, admin()));
    leader.leads();

    // The server loads its new certificate by itself, and keeps its open connections.
    pki.issue("server", "other-ca", "/CN=server", "subjectAltName=IP:127.0.0.1", 30);
    until("the new certificate", || cluster.admin().api::<Value>("v1", "pods").list().is_err());
    ns.write("ca", pki.read("other-ca.crt"));
    proxy.cut();
    sleep(Namespace::LEASE);
    assert_eq!((leader.count("stopped"), leader.count("degraded")), (0, 0));
}

#[test]
fn a_token_in_the_kubeconfig_itself_is_replaced_and_another_context_is_not_followed() {
    let oracle = Oracle::new();
    oracle.account("a", &["get", "create", "update", "watch"]);
    let old = bound_token(&oracle, "old");
    let path = oracle.write("mounted", oracle.config(json!({}), json!({ "token": old })).to_string());
    let client = Client::builder().kubeconfig(&path).build().unwrap();
    let elector = oracle.elector("a").client(client).spawn().unwrap();
    let term = elector.wait_for_term().unwrap();

    let new = bound_token(&oracle, "new");
    let mut config = oracle.config(json!({}), json!({ "token": new }));
    let elsewhere = Proxy::to(oracle.cluster.port);
    config["clusters"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "far", "cluster": { "server": elsewhere.url("https") } }));
    config["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "far", "context": { "cluster": "far", "user": "u" } }));
    config["current-context"] = "far".into();
    oracle.write("mounted", config.to_string());
    revoke(&oracle, "old", old);
    sleep(Namespace::LEASE);
    assert!(term.is_active() && elector.health().is_ok());

    // Now only a restart, which would take the other context, can help.
    revoke(&oracle, "new", new);
    until("liveness to fail", || {
        elector.health().is_err_and(|error| error.to_string().contains("current-context"))
    });
    assert!(elsewhere.greetings().is_empty());
}

#[test]
fn a_kubeconfig_that_leads_to_another_cluster_fails_liveness_and_is_not_followed() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    let [proxy, elsewhere] = [(); 2].map(|()| Proxy::to(oracle.cluster.port));
    let write = |server: &Proxy, authorities: &[&str]| {
        let bundle = Vec::from_iter(authorities.iter().flat_map(|name| pki.read(name)));
        let cluster = json!({
            "server": server.url("https"),
            "certificate-authority": null,
            "certificate-authority-data": BASE64_STANDARD.encode(bundle),
        });
        oracle.write("mounted", oracle.config(cluster, admin()).to_string())
    };
    let client = Client::builder().kubeconfig(write(&proxy, &["ca.crt"])).build().unwrap();
    let elector = oracle.elector("a").client(client).spawn().unwrap();
    let term = elector.wait_for_term().unwrap();
    // Each new watch makes the client look at the file.
    let health = || {
        proxy.cut();
        sleep(secs(1));
        elector.health()
    };
    for (server, authority, field) in
        [(&elsewhere, "ca.crt", "`server`"), (&proxy, "other-ca.crt", "authority")]
    {
        write(server, &[authority]);
        until("liveness to fail", || health().is_err_and(|error| error.to_string().contains(field)));
        // A CA that is added beside ours is of the same cluster.
        write(&proxy, &["own.crt", "ca.crt"]);
        until("liveness to return", || health().is_ok());
    }
    assert!(term.is_active() && elsewhere.greetings().is_empty());
}
