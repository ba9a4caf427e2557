//! The binary, its memory and its dependencies.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;

use serde_json::json;

use crate::harness::{Cluster, Namespace, Process, Usage, cargo, secs, static_programs, target};
use crate::peers::KUBERT;
use crate::report::{Samples, Table, megabytes};

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let row = |name: &str, binary: &Path, tree: &str, runs: bool| {
        let bytes = binary.metadata().unwrap().len();
        let crates = crates(tree);
        let usage = if runs { leading(cluster, binary) } else { "| |".to_owned() };
        format!("{name} | {} | {usage} | {crates}", megabytes(bytes))
    };
    let ours = |features: &str| {
        let tree = format!("--no-default-features --features {features}");
        // Without a kubeconfig it would look for this machine's service account.
        row(
            &format!("`minimal` with {features}"),
            &package("minimal", features, "").0,
            &tree,
            features.contains("kubeconfig"),
        )
    };
    let mut rows = ["ring", "aws-lc-rs,kubeconfig", "ring,kubeconfig"].map(ours).to_vec();
    rows.push(row("kubert with ring", &KUBERT, "--manifest-path benches/kubert/Cargo.toml", true));
    vec![Table::new("program | binary | resident | of that, not from files | threads | crates", rows)]
}

/// `arguments` tell `cargo tree` which package and features are meant.
pub fn crates(arguments: &str) -> usize {
    let tree = cargo(&format!("tree --edges normal --prefix none {arguments}")).replace(" (*)", "");
    tree.lines().collect::<HashSet<_>>().len()
}

/// Builds an example as a package of its own, because in ours it gets every feature that the tests use. Gives the
/// binary, and the arguments that name the package to cargo.
pub fn package(example: &str, features: &str, dependencies: &str) -> (PathBuf, String) {
    let root = env!("CARGO_MANIFEST_DIR");
    let dir = target().join(example);
    let (_, profile) = include_str!("../../Cargo.toml").split_once("[profile.small]").unwrap();
    let manifest = format!(
        "package = {{ name = '{example}', edition = '2024' }}
        bin = [{{ name = '{example}', path = '{root}/examples/{example}.rs' }}]
        lints.rust.unexpected_cfgs = 'allow'
        [dependencies]
        kube-elect = {{ path = '{root}', default-features = false, features = {:?} }}
        {dependencies}
        [profile.small]{profile}",
        Vec::from_iter(features.split(','))
    );
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(root).join("Cargo.lock"), dir.join("Cargo.lock")).unwrap();
    let arguments = format!("--manifest-path {}/Cargo.toml", dir.display());
    cargo(&format!("build --profile small {arguments}"));
    (dir.join("target/small").join(example), arguments)
}

/// After ten renewals. Where the system places the libraries moves the figure, so nine run at once.
fn leading(cluster: &Cluster, binary: &Path) -> String {
    let processes = [(); 9].map(|()| {
        let ns = cluster.namespace();
        ns.leases().create(&json!({ "metadata": { "name": Namespace::LOCK }, "spec": {} })).unwrap();
        let mut process = Process::spawn("leader", ns.command(binary).arg(Namespace::LOCK));
        process.expect("leading");
        process
    });
    sleep(secs(21));
    let usages = processes.each_ref().map(|process| Usage::of(process.id()));
    let median = |figure: fn(&Usage) -> u64| {
        usages.iter().map(|usage| figure(usage) as f64).collect::<Samples>().median()
    };
    format!(
        "{} kB | {} kB | {}",
        median(|usage| usage.resident / 1024),
        median(|usage| usage.anonymous / 1024),
        median(|usage| usage.threads)
    )
}

/// The static program, as the image has it.
pub fn program(cluster: &Cluster) -> Vec<Table> {
    let program = static_programs().join("kube-elect");
    let ns = cluster.namespace();
    let mut sidecar =
        Process::spawn("serve", ns.command(&program).args(["serve", "--name", "lock", "--http", ":0"]));
    sidecar.expect("! *leading");
    sleep(secs(21));
    let size = megabytes(program.metadata().unwrap().len());
    let resident = Usage::of(sidecar.id()).resident / 1024;
    vec![Table::new(
        "static program | binary | resident",
        [format!("`kube-elect serve` | {size} | {resident} kB")],
    )]
}
