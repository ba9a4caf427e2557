//! Where the programs that we run come from.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A Kubernetes program, by name and perhaps version.
pub fn tool(args: &[&str]) -> PathBuf {
    static ONE_INSTALL_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_INSTALL_AT_A_TIME.lock();
    output(Command::new(Path::new(ROOT).join("tests/tool")).args(args)).trim_end().into()
}

/// `CANDIDATE` names another build of that example, such as one for another processor.
pub fn example(name: &str) -> PathBuf {
    let other = std::env::var_os("CANDIDATE").filter(|_| name == "candidate");
    other.map_or_else(|| built(&format!("examples/{name}")), PathBuf::from)
}

/// With the same profile as this program.
pub fn built(name: &str) -> PathBuf {
    let path = target().join(if cfg!(debug_assertions) { "debug" } else { "release" }).join(name);
    assert!(path.exists(), "{} is not built: use tests/run", path.display());
    path
}

/// `kube-elect` and the example `service` as they go into an image with nothing else. Gives their directory.
pub fn static_programs() -> PathBuf {
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]));
    let mut command = Command::new(env!("CARGO"));
    command.args(
        "build --profile small --no-default-features --features cli,ring --bins --example service --target"
            .split(' '),
    );
    output(
        command
            .arg(host.trim())
            .env("RUSTFLAGS", "-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs")
            .current_dir(ROOT),
    );
    target().join(host.trim()).join("small")
}

/// Builds an example as small as it gets.
pub fn small(example: &str, features: &str) -> PathBuf {
    cargo(&format!("build --profile small --example {example} --no-default-features --features {features}"));
    target().join("small/examples").join(example)
}

pub fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

pub fn cargo(args: &str) -> String {
    output(Command::new(env!("CARGO")).args(args.split_whitespace()).current_dir(ROOT))
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stdout).unwrap()
}
