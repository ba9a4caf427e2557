//! The command line and its variables, as people really give them.

use serde_json::Value;

use super::{address, get, output, start};
use crate::harness::{Cluster, Process, until};

#[test]
fn variables_work_as_charts_and_files_give_them_and_lose_to_a_flag() {
    let ns = Cluster::shared().namespace();
    let mut command = ns.program("a", "serve --http :0 --retry-period 500ms");
    for unused in [
        "PRIORITY",
        "DEPUTIES",
        "CHECK",
        "NAMESPACE",
        "CONTEXT",
        "KUBECONFIG",
        "SERVICE",
        "VALID_FOR",
        "EVENTS",
    ] {
        command.env(format!("KUBE_ELECT_{unused}"), "");
    }
    command.env("KUBE_ELECT_IDENTITY", "\u{feff}a\r\n").env("KUBE_ELECT_RETRY_PERIOD", "nonsense");
    let mut a = Process::spawn("a", command.env("KUBE_ELECT_TIMESTAMPS", "True\n"));
    let at = address(&mut a);
    a.expect("! 2*-*-*T*:*:*.*Z kube-elect: info: *leading");
    until("the lead", || get(&at, "/").1["name"] == "a");

    let status = |args: &str, variables: &[(&str, &str)]| {
        let mut command = ns.program("ops", &format!("status -o json {args}"));
        let mut process = Process::spawn(
            args,
            command.envs(variables.iter().map(|(name, value)| (format!("KUBE_ELECT_{name}"), value))),
        );
        (process.wait().code().unwrap(), process.lines("").concat())
    };
    let is_list = |(code, text): (i32, String)| (assert_eq!(code, 0, "{text}"), text.starts_with('[')).1;
    for off in ["0", "False", "no", "OFF"] {
        assert!(!is_list(status("", &[("ALL_NAMESPACES", off), ("WATCH", off)])));
    }
    for on in ["1", "True", "yes", "on"] {
        assert!(is_list(status("", &[("ALL_NAMESPACES", on), ("NAME", "")])));
    }
    assert!(is_list(status("-A --watch=false", &[("WATCH", "true")])));
    assert!(!is_list(status("--all-namespaces --all-namespaces=false", &[])));
    assert!(!is_list(status("lock", &[("ALL_NAMESPACES", "true"), ("NAME", "other")])));
    assert_eq!(status("-n nowhere", &[("ALL_NAMESPACES", "true"), ("NAME", "")]), (0, "[]".to_owned()));
    for name in ["WATCH", "LOCK"] {
        let (code, text) = status("", &[(name, "maybe")]);
        assert!(code == 2 && text.contains(&format!("KUBE_ELECT_{name}")), "{text}");
    }
}

#[test]
fn it_has_kubectls_habits() {
    let ns = Cluster::shared().namespace();
    let mut empty = start(&ns, "status");
    assert!(empty.wait().success());
    assert_eq!(empty.lines("! "), [format!("! No resources found in {} namespace.", ns.name)]);

    let mut a = ns.candidate("a", "");
    a.leads();
    let name = &ns.name;
    for args in [
        format!("-n {name} -o json status lock"),
        format!("--namespace={name} status --name lock -ojson"),
        format!("-n nowhere status -n {name} lock -o json"),
        "status --namespace= --context= --kubeconfig= lock -o json".to_owned(),
    ] {
        assert_eq!(serde_json::from_str::<Value>(&output(&ns, &args)).unwrap()["holder"], "a");
    }
    assert_eq!(output(&ns, "version"), output(&ns, "--version"));
    let script = ns.write("completion", output(&ns, "completion bash"));
    let call = "$(complete -p kube-elect | sed 's/.*-F //') cor kube-elect";
    let complete = format!(". {script}; COMP_WORDS=(kube-elect cor) COMP_CWORD=1; {call}; echo $COMPREPLY");
    assert_eq!(crate::harness::output(ns.command("bash").args(["-c", &complete])), "cordon\n");
    for (typo, meant) in [("stauts", "status"), ("status --wacth", "--watch")] {
        let mut process = start(&ns, typo);
        assert_eq!((process.wait().code(), process.count(&format!("! *similar*'{meant}'"))), (Some(2), 1));
    }
}

#[test]
fn the_end_of_a_failing_checks_output_is_logged_at_debug() {
    let ns = Cluster::shared().namespace();
    let mut command = ns.program("a", "serve --http :0 --check-interval 50ms --check");
    let mut a = Process::spawn(
        "a",
        command.arg("sh -c 'seq 100000; echo no replica >&2; exit 1'").env("RUST_LOG", "debug"),
    );
    let line = a.expect(r"! *debug: the check's output ended with: *\n100000\nno replica");
    assert!(line.text.len() < 2000);
}
