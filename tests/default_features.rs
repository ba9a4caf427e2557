//! Runs the tests that need no cluster with the default features alone, and builds `candidate` with them for `tests/run`.
//!
//! Our dev-dependency on ourselves turns every feature on, so this happens in a copy of the crate that lacks it.

#[path = "harness/copy.rs"]
mod copy;

use copy::CrateCopy;

#[test]
fn the_tests_that_need_no_cluster_pass() {
    let copy = CrateCopy::new("default");
    // It shares our build directory, so under its own name it would replace the usual `candidate`.
    std::fs::copy(copy.0.join("examples/candidate.rs"), copy.0.join("examples/default-candidate.rs"))
        .unwrap();
    let cargo = |args| {
        let output = copy.cargo(args);
        let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        said.into_owned()
    };
    assert_eq!(
        cargo("tree --quiet --depth 0 --edges normal --format {f}").trim(),
        "aws-lc-rs,default,kubeconfig"
    );
    cargo("build --example default-candidate");
    assert!(cargo("test --tests").contains("never_two_leaders ... ok"));
}
