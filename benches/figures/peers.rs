//! The three electors, behind one face, at 15 s / 10 s / 2 s.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use crate::harness::{Namespace, Process, cargo, example};

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Ours,
    /// With deputies, and this failover.
    Deputies(&'static str),
    ClientGo,
    Kubert,
}

pub const ALL: [Peer; 3] = [Peer::Ours, Peer::ClientGo, Peer::Kubert];

pub static KUBERT: LazyLock<PathBuf> = LazyLock::new(|| {
    cargo("build --release --locked --manifest-path benches/kubert/Cargo.toml --target-dir target/kubert");
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/kubert/release/kubert-peer")
});

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "kube-elect",
            Self::Deputies(_) => "kube-elect with deputies",
            Self::ClientGo => "client-go",
            Self::Kubert => "kubert",
        }
    }

    /// The line that it prints when it begins to lead.
    pub fn leading(self) -> &'static str {
        if self == Self::ClientGo { "! *uccessfully acquired lease" } else { "leading" }
    }

    pub fn leader(self, ns: &Namespace<'_>, kubeconfig: &str) -> Process {
        // kubert needs the Lease to be there.
        let _ = ns.leases().create(&json!({ "metadata": { "name": Namespace::LOCK }, "spec": {} }));
        let mut leader = self.start(ns, kubeconfig);
        leader.expect(self.leading());
        leader
    }

    pub fn follower(self, ns: &Namespace<'_>, kubeconfig: &str) -> Process {
        let mut follower = self.start(ns, kubeconfig);
        follower.expect(match self {
            Self::Ours | Self::Deputies(_) => "leader ",
            Self::ClientGo => "! *ttempting to acquire",
            Self::Kubert => "following",
        });
        follower
    }

    fn start(self, ns: &Namespace<'_>, kubeconfig: &str) -> Process {
        let mut command = match self {
            Self::Ours | Self::Deputies(_) => ns.command(example("candidate")),
            Self::Kubert => ns.command(&*KUBERT),
            Self::ClientGo => {
                let timing = "--leader-elect-lease-duration 15s --leader-elect-renew-deadline 10s --leader-elect-retry-period 2s";
                return ns.go_candidate(&["kube-scheduler"], &format!("{timing} --kubeconfig {kubeconfig}"));
            }
        };
        if let Self::Deputies(failover) = self {
            command.args(["--deputies=127.0.0.1:0", "--failover", failover]);
        }
        let argument = if self != Self::Kubert {
            format!("--name={}", Namespace::LOCK)
        } else {
            fastrand::u64(..).to_string()
        };
        Process::spawn(self.name(), command.arg(argument).env("KUBECONFIG", kubeconfig))
    }
}
