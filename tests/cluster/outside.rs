//! Programs outside the checkout, built as a user builds them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::harness::{ADMIN_TOKEN, Cluster, Namespace, Process, cargo, output, target, until};

const MINIMAL: &str = include_str!("../../examples/minimal.rs");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Builds a statically linked program, with the versions in our lock file.
fn build(ns: &Namespace<'_>, source: &str, features: &str, main: &str) -> PathBuf {
    let dependency =
        format!("kube-elect = {{ {source}, default-features = false, features = ['ring', {features}] }}");
    let logger = "env_logger = { version = '0.11', default-features = false }";
    ns.write(
        "user/Cargo.toml",
        format!("[package]\nname = '{}'\nedition = '2024'\n[dependencies]\n{dependency}\n{logger}", ns.name),
    );
    ns.write("user/Cargo.lock", include_str!("../../Cargo.lock"));
    ns.write("user/src/main.rs", main);
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]));
    let dir = target().join("outside");
    let mut command = Command::new(env!("CARGO"));
    command
        .args(["build", "--quiet", "--target", host.trim(), "--target-dir"])
        .arg(&dir)
        .current_dir(ns.dir.join("user"));
    output(command.env("RUSTFLAGS", "-C target-feature=+crt-static -C debuginfo=0"));
    let program = ns.dir.join("program");
    fs::copy(dir.join(host.trim()).join("debug").join(&ns.name), &program).unwrap();
    program
}

#[test]
fn from_the_package_it_leads_in_a_root_with_nothing_else() {
    let ns = Cluster::shared().namespace();
    let package = concat!("kube-elect-", env!("CARGO_PKG_VERSION"));
    cargo("package --quiet --allow-dirty --no-verify");
    output(ns.command("tar").arg("-xzf").arg(target().join(format!("package/{package}.crate"))));
    let program = build(&ns, &format!("path = '../{package}'"), "", MINIMAL);

    let mut command = ns.command("unshare");
    ns.in_pod(command.args(["--map-root-user", "--root", "root", "/minimal", "scratch"]), ADMIN_TOKEN);
    let secrets = ns.dir.join("root/var/run/secrets/kubernetes.io");
    fs::create_dir_all(&secrets).unwrap();
    fs::rename(ns.dir.join("account"), secrets.join("serviceaccount")).unwrap();
    fs::rename(program, ns.dir.join("root/minimal")).unwrap();
    Process::spawn("scratch", &mut command).expect("leading");
    ns.leases().get("scratch").unwrap();
}

#[test]
fn from_a_git_url_the_readmes_example_logs_leads_in_every_term_and_stops_cleanly() {
    let ns = Cluster::shared().namespace();
    assert!(Path::new(ROOT).join(".git").exists(), "this test needs a git checkout");
    let example = crate::manual::blocks(include_str!("../../README.md"), "rust,no_run")[0];
    let program = build(&ns, &format!("git = 'file://{ROOT}'"), "'kubeconfig'", example);
    let token = ns.account("billing", &["get"]);
    let kubeconfig = ns.kubeconfig(json!({}), json!({ "token": token }));
    let mut billing = Process::spawn("billing", ns.command(program).env("KUBECONFIG", kubeconfig));
    billing.expect(r#"! [ERROR kube_elect] *grant the verb "create""#);
    ns.grant("billing", &["get", "watch", "update", "create"]);
    let first = billing.expect("leading, token").text;
    ns.leases().delete("billing").unwrap();
    until("the next term", || billing.lines("leading, token").last() != Some(&first));
    billing.stop();
    assert_eq!(ns.leases().get("billing").unwrap()["spec"]["holderIdentity"], "");
}
