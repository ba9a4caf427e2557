//! A copy of the crate that a test may change and compile.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub struct CrateCopy(pub PathBuf);

impl CrateCopy {
    pub fn new(name: &str) -> Self {
        let copy = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        let _ = fs::remove_dir_all(&copy.0);
        fs::create_dir_all(&copy.0).unwrap();
        let parts = ["src", "docs", "examples", "benches", "tests", "README.md", "Cargo.toml", "Cargo.lock"];
        let mut cp = Command::new("cp");
        assert!(
            cp.arg("-r")
                .args(parts)
                .arg(&copy.0)
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .status()
                .unwrap()
                .success()
        );
        // Under the same version, cargo would later take this build for the real one.
        let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
        copy.edit("Cargo.toml", |manifest| manifest.replacen(version, &format!("{version}-{name}"), 1));
        // Our dev-dependency on ourselves would turn every feature on, and have the library compiled a second time.
        copy.edit("Cargo.toml", |manifest| {
            let (ours, others): (Vec<_>, Vec<_>) =
                manifest.lines().partition(|line| line.starts_with("kube-elect = "));
            assert_eq!(ours.len(), 1);
            others.join("\n")
        });
        copy
    }

    pub fn edit(&self, file: &str, edit: impl FnOnce(String) -> String) {
        let path = self.0.join(file);
        fs::write(&path, edit(fs::read_to_string(&path).unwrap_or_default())).unwrap();
    }

    /// It shares the target directory, so the dependencies are not built again.
    pub fn cargo(&self, args: &str) -> Output {
        let mut cargo = Command::new(env!("CARGO"));
        let target = self.0.ancestors().nth(2).unwrap();
        cargo.args(args.split(' ')).env("CARGO_TARGET_DIR", target).current_dir(&self.0).output().unwrap()
    }
}
