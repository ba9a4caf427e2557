//! kubectl is the oracle: it and `candidate` get the same files and environment, and the server's
//! audit log says who each of them was.

mod discovery;
mod files;
mod plugins;
mod reach;
mod rotation;
mod tls;

use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{ADMIN_TOKEN, Cluster, Namespace, Process, eventually, tool};

struct Oracle(Namespace<'static>);

/// What the two are given, besides the files.
#[derive(Clone, Copy, Default)]
struct Given<'a> {
    flags: &'a str,
    env: &'a [(&'a str, &'a str)],
}

#[derive(Debug, PartialEq)]
struct Seen {
    user: String,
    impersonated: Value,
    namespace: String,
}

fn admin() -> Value {
    json!({ "token": ADMIN_TOKEN })
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

impl Oracle {
    fn new() -> Self {
        Self(Cluster::shared().namespace())
    }

    fn set(&self, cluster: Value, user: Value) -> &Self {
        self.write("kubeconfig", self.config(cluster, user).to_string());
        self
    }

    /// Both get in, as the same user and in the same namespace.
    #[track_caller]
    fn works(&self, given: Given<'_>) -> Seen {
        let theirs = self.kubectl(given);
        let (ours, _) = self.ours(given);
        assert_eq!(ours, Ok(theirs.expect("kubectl")));
        ours.unwrap()
    }

    /// Neither gets in, and our message matches.
    #[track_caller]
    fn refused(&self, given: Given<'_>, message: &str) {
        self.kubectl(given).expect_err("kubectl");
        self.we_refuse(given, message);
    }

    #[track_caller]
    fn we_refuse(&self, given: Given<'_>, message: &str) {
        let (ours, process) = self.ours(given);
        ours.expect_err("we");
        assert!(process.count(&format!("*{message}")) > 0, "no {message:?}");
    }

    fn kubectl(&self, given: Given<'_>) -> Result<Seen, String> {
        let name = format!("k{:08x}", fastrand::u32(..));
        let mut command = self.command(tool(&["kubectl"]));
        command.args(["get", "lease", &name, "--ignore-not-found"]).args(given.flags.split_whitespace());
        let output = command.envs(given.env.iter().copied()).output().unwrap();
        if output.status.success() {
            Ok(self.seen(&name))
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    /// Every run also shows that no secret gets out, at any log level.
    fn ours(&self, given: Given<'_>) -> (Result<Seen, String>, Process) {
        let name = format!("k{:08x}", fastrand::u32(..));
        let mut command = self.example("candidate", "a", &format!("--name {name} {}", given.flags));
        let mut process =
            Process::spawn("candidate", command.env("RUST_LOG", "trace").envs(given.env.iter().copied()));
        let verdict = eventually("a verdict", || {
            ["leading", "degraded", "! error"].iter().find_map(|line| process.lines(line).pop())
        });
        process.kill();
        assert_keeps_secrets(&process);
        (if verdict.starts_with("leading") { Ok(self.seen(&name)) } else { Err(verdict) }, process)
    }

    fn seen(&self, name: &str) -> Seen {
        let request = eventually("the audit log", || self.cluster.requests(&format!("/leases/{name}")).pop());
        let namespace = request.entry["objectRef"]["namespace"].as_str().unwrap().to_owned();
        Seen { user: request.user, impersonated: request.entry["impersonatedUser"].clone(), namespace }
    }
}

impl Deref for Oracle {
    type Target = Namespace<'static>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Each made-up secret holds `SECRET`, and each real token starts with `eyJ`. ureq's trace log is a
/// hex dump, so the lines are put together again first.
#[track_caller]
fn assert_keeps_secrets(process: &Process) {
    let lines = process.lines("");
    let dumped: String = lines.iter().filter_map(|line| line.rsplit(' ').next()).collect();
    for secret in ["SECRET", "eyJhbGci", "PRIVATE KEY--", &base64("user:SECRET")[..12]] {
        assert!(!lines.concat().contains(secret) && !dumped.contains(secret), "{secret} got out");
    }
}
