//! Exec plugins.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;

use kube_elect::Client;
use serde_json::{Value, json};

use super::{Given, Oracle};
use crate::harness::{ADMIN_TOKEN, ms, secs, until};

const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

impl Oracle {
    /// A plugin that runs `script`, and then prints the file `answer`.
    fn plugin(&self, version: &str, script: &str) -> Value {
        self.write("bin/plugin", format!("cd \"$HOME\"\necho >> runs\n{script}\ncat answer\n"));
        let shell = self.dir.join("bin/sh");
        let _ = std::os::unix::fs::symlink("/bin/sh", shell);
        let home = json!([{ "name": "HOME", "value": self.dir }]);
        json!({ "apiVersion": version, "command": "bin/sh", "args": [self.dir.join("bin/plugin")], "env": home, "interactiveMode": "IfAvailable" })
    }

    fn answer(&self, version: &str, status: Value) {
        self.write(
            "answer",
            json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string(),
        );
    }

    fn text(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap_or_default()
    }
}

#[test]
fn a_token_or_a_certificate_in_either_version() {
    let oracle = Oracle::new();
    oracle.cluster.pki.administrator("plugged");
    let pem = |file| String::from_utf8(oracle.cluster.pki.read(file)).unwrap();
    for version in [V1, V1BETA1] {
        oracle.set(json!({}), json!({ "exec": oracle.plugin(version, "echo a login hint >&2") }));
        oracle.answer(
            version,
            json!({ "token": ADMIN_TOKEN, "expirationTimestamp": "2999-01-01T00:00:00+01:00" }),
        );
        assert_eq!(oracle.works(Given::default()).user, "admin");
        oracle.answer(
            version,
            json!({ "clientCertificateData": pem("plugged.crt"), "clientKeyData": pem("plugged.key") }),
        );
        assert_eq!(oracle.works(Given::default()).user, "plugged");
    }
}

#[test]
fn a_plugin_is_told_what_kubectl_tells_it() {
    let oracle = Oracle::new();
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN }));
    for provide in [false, true] {
        let mut exec = oracle.plugin(
            V1,
            r#"printf '{"info":%s,"args":"%s","env":"%s"}' "$KUBERNETES_EXEC_INFO" "$1|$2" "$A|$B" > told"#,
        );
        exec["args"].as_array_mut().unwrap().extend([json!("a b"), json!("$HOME")]);
        exec["env"].as_array_mut().unwrap().push(json!({ "name": "A", "value": "from the file" }));
        exec["provideClusterInfo"] = provide.into();
        exec["command"] = "sh".into();
        let extension =
            json!([{ "name": "client.authentication.k8s.io/exec", "extension": { "audience": "x" } }]);
        oracle
            .set(json!({ "tls-server-name": "api.test", "extensions": extension }), json!({ "exec": exec }));

        let given = Given { flags: "", env: &[("A", "overridden"), ("B", "inherited")] };
        let told = || serde_json::from_str::<Value>(&oracle.text("told")).unwrap();
        let theirs = oracle.kubectl(given).map(|_| told()).unwrap();
        fs::remove_file(oracle.dir.join("told")).unwrap();
        assert_eq!(oracle.ours(given).0.map(|_| told()).unwrap(), theirs);
        assert_eq!(theirs["info"]["spec"]["cluster"]["config"]["audience"] == "x", provide);
    }
}

#[test]
fn a_broken_plugin_is_named_with_its_remedy() {
    let oracle = Oracle::new();
    let changed = |field: &str, value: Value| {
        let mut exec = oracle.plugin(V1, "");
        exec[field] = value;
        exec["installHint"] = "Get it with brew".into();
        oracle.set(json!({}), json!({ "exec": exec }))
    };
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN }));
    fs::set_permissions(oracle.write("plain", ""), fs::Permissions::from_mode(0o644)).unwrap();
    fs::set_permissions(oracle.write("dos", "#!/bin/sh\r\n"), fs::Permissions::from_mode(0o755)).unwrap();
    for (field, value, message) in [
        ("command", json!("no-such-plugin"), "no-such-plugin: not found. Get it with brew"),
        ("command", json!("./plain"), "plain: cannot be run"),
        ("args", json!(["-c", "echo SECRET; exit 3"]), "failed (exit status: 3)"),
        ("command", json!("./dos"), "interpreter*CRLF"),
        ("args", json!(["-c", "echo SECRET"]), "no ExecCredential*standard error"),
        ("args", json!(["-c", "echo '{\"token\": \"SECRET'"]), "no ExecCredential"),
        ("apiVersion", json!(V1BETA1), "make the kubeconfig and the plugin agree"),
        ("apiVersion", json!("client.authentication.k8s.io/v1alpha1"), "apiVersion must be"),
        ("interactiveMode", json!("Always"), "no terminal"),
        ("interactiveMode", json!(null), "interactiveMode must be"),
    ] {
        changed(field, value).refused(Given::default(), &format!(r#"kubeconfig *user "u": exec*{message}"#));
    }
    changed("args", json!(["-c", "yes SECRET"])).we_refuse(Given::default(), "limit of 1 MiB");
}

#[test]
fn a_plugin_that_hangs_is_killed_with_its_children() {
    let oracle = Oracle::new();
    oracle.set(json!({}), json!({ "exec": oracle.plugin(V1, "sleep 600 & echo $! > pid; wait") }));
    let error = Client::builder()
        .kubeconfig(oracle.dir.join("kubeconfig"))
        .plugin_timeout(secs(2))
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("gave no answer within 2s"), "{error}");
    let pid = oracle.text("pid").trim().parse().unwrap();
    until("the child to end", || !crate::harness::is_alive(pid));
}

#[test]
fn a_credential_is_kept_until_a_401() {
    let oracle = Oracle::new();
    let flag = oracle
        .flag(json!({}), json!({ "exec": oracle.plugin(V1, "[ $(wc -l < runs) = 2 ] && mv next answer") }));
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN }));
    fs::rename(oracle.dir.join("answer"), oracle.dir.join("next")).unwrap();
    oracle.answer(V1, json!({ "token": "SECRET-revoked" }));

    let mut candidate = oracle.candidate("a", &flag);
    candidate.leads();
    until("some renewals", || oracle.requests_of("candidate").len() > 8);
    assert_eq!((oracle.text("runs").len(), candidate.count("degraded")), (2, 0));
}

#[test]
fn gos_zero_time_means_no_expiry() {
    let oracle = Oracle::new();
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN, "expirationTimestamp": "0001-01-01T00:00:00Z" }));
    let mut candidate =
        oracle.candidate("a", &oracle.flag(json!({}), json!({ "exec": oracle.plugin(V1, "") })));
    candidate.leads();
    until("some renewals", || oracle.requests_of("candidate").len() > 5);
    assert_eq!(oracle.text("runs").len(), 1);
}

#[test]
fn a_bare_command_is_found_on_our_path_and_not_the_one_that_it_is_given() {
    let oracle = Oracle::new();
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN }));
    let mut exec = oracle.plugin(V1, "");
    std::os::unix::fs::symlink("/bin/sh", oracle.dir.join("bin/only-here")).unwrap();
    exec["command"] = "only-here".into();
    exec["env"].as_array_mut().unwrap().push(json!({ "name": "PATH", "value": "/usr/bin:/bin" }));
    let path = format!("/nonexistent:{}", oracle.dir.join("bin").display());
    oracle.set(json!({}), json!({ "exec": exec })).works(Given { flags: "", env: &[("PATH", &path)] });
}

#[test]
fn a_plugin_slower_than_the_renew_deadline_does_not_cost_the_lead() {
    let oracle = Oracle::new();
    let expiry = r#"$(date -u -d '10 seconds' +%FT%TZ 2>/dev/null || date -u -v+10S +%FT%TZ)"#;
    oracle.answer(V1, json!({ "token": ADMIN_TOKEN, "expirationTimestamp": "WHEN" }));
    let exec = oracle.plugin(V1, &format!("sleep 4; sed s/WHEN/{expiry}/ answer; exit"));
    let mut candidate = oracle.candidate("a", &oracle.flag(json!({}), json!({ "exec": exec })));
    candidate.leads();
    until("two credentials to have expired", || oracle.text("runs").len() > 4);
    sleep(ms(500));
    assert_eq!(candidate.lines("stopped"), [""; 0]);
}
