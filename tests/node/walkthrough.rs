//! Follows `docs/walkthrough.md` as a reader does: it saves the files, runs the commands, and compares what they print.
//!
//! buildah stands in for Docker, and `kind load` puts the image among those that the node imports when it boots.

use std::os::unix::fs::PermissionsExt;

use crate::ROOT;
use crate::harness::{Namespace, output, tool};

const PAGE: &str = include_str!("../../docs/walkthrough.md");
const ON_THE_CLUSTER: &str = "## Run two replicas";
/// Ends the output of each block of commands.
const END: &str = "-- end of the block";

const STAND_INS: [(&str, &str); 2] = [
    ("docker", r#"exec buildah --root "$HOME/images" --runroot "$HOME/run" --storage-driver vfs "$@""#),
    (
        "kind",
        r#"mkdir -p "$HOME/node/root/images" && docker push "$3" "docker-archive:$HOME/node/root/images/page.tar:$3""#,
    ),
];

/// No registry can be reached, so this makes the image `busybox` from Debian's.
const BASE_IMAGE: &str = r#"
    mkdir -p base/bin && cp "$NODE_CACHE/debian/bin/busybox" base/bin && ln -s busybox base/bin/killall
    printf 'FROM scratch\nCOPY bin /bin\nENV PATH=/bin\n' >base/Dockerfile && docker build -t busybox base
"#;

/// The part of the page that needs no node.
pub fn build_the_image(ns: &Namespace<'_>) {
    for (name, script) in STAND_INS {
        let path = ns.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    follow(ns, BASE_IMAGE, PAGE.split_once(ON_THE_CLUSTER).unwrap().0);
}

pub fn fail_over(ns: &Namespace<'_>) {
    let printed = follow(ns, "cd invoices", PAGE.split_once(ON_THE_CLUSTER).unwrap().1);
    let token = |line: &str| line.strip_prefix("sending invoices, with token ")?.parse::<u64>().ok();
    let tokens = Vec::from_iter(printed.iter().map(|block| block.lines().rev().find_map(token)));
    let [Some(first), Some(second), woken, Some(third), None] = tokens[..] else { panic!("{tokens:?}") };
    assert!(first < second && second < third && woken.is_none_or(|token| token == first), "{tokens:?}");
    assert!(!printed[2].split_once("stopped leading").unwrap().1.contains("sending invoices"));
}

/// Returns what each block of commands has printed.
fn follow(ns: &Namespace<'_>, preamble: &str, text: &str) -> Vec<String> {
    let mut script = format!("{preamble}\n");
    let mut expected = Vec::new();
    for pair in Vec::from_iter(text.split("```")).chunks_exact(2) {
        let (language, body) = pair[1].split_once('\n').unwrap();
        match language {
            "sh" => {
                script += &format!("{body}echo '{END}'\n");
                expected.push("");
            }
            "text" => *expected.last_mut().unwrap() = body,
            // The sentence before it ends with the file's name.
            _ => script += &format!("cat >{} <<'FILE'\n{body}FILE\n", pair[0].rsplit('`').nth(1).unwrap()),
        }
    }
    let printed = Vec::from_iter(run(ns, &script).split_terminator(&format!("{END}\n")).map(str::to_owned));
    println!("{}", printed.concat());
    assert_eq!(printed.len(), expected.len());
    let shape = |text: &str| text.replace(&ns.name, "default").replace(char::is_numeric, "");
    for (printed, expected) in printed.iter().zip(expected) {
        assert!(expected.lines().all(|line| shape(printed).contains(&shape(line))), "no {expected}");
    }
    printed
}

fn run(ns: &Namespace<'_>, script: &str) -> String {
    let [home, path] = ["HOME", "PATH"].map(|name| std::env::var(name).unwrap());
    let mut bash = ns.command("bash");
    bash.args(["-eo", "pipefail", "-c", script]).env("CHECKOUT", ROOT).env("CARGO_NET_OFFLINE", "true");
    bash.env(
        "PATH",
        format!("{}/bin:{}:{path}", ns.dir.display(), tool(&["kubectl"]).parent().unwrap().display()),
    );
    // The reader has a home of their own, and our Rust.
    bash.env("CARGO_HOME", format!("{home}/.cargo")).env("RUSTUP_HOME", format!("{home}/.rustup"));
    let is_passed_on = |name: &str| ["CARGO_HOME", "RUSTUP_HOME", "NODE_CACHE"].contains(&name);
    output(bash.envs(std::env::vars().filter(|(name, _)| is_passed_on(name))))
}
