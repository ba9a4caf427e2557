//! Each way in which a policy could give two leaders must fail to compile.
//!
//! The attempts go into a copy of the crate, as a file among the policies, with all the access that a policy has.

#[path = "harness/copy.rs"]
mod copy;

use copy::CrateCopy;

/// What a policy may do. It shows that an attempt fails for its own reason, and not for a wrong path.
const ALLOWED: &str = "use crate::election::safety::*; use crate::election::policy::*; use crate::sys::death::*; \
    fn allowed(situation: &Situation<'_>, _: (Kernel, Holdings, Snapshot, Write, Begin, Extension, Death)) -> PolicyRequest { \
    let _ = situation.objects()[0].own(); PolicyRequest::Remark(0, crate::format::record::Remark::Ask(None)) }";

/// What is tried; the error that the compiler must give; and the arguments and body of a function that tries it.
#[rustfmt::skip]
const ATTEMPTS: &[(&str, &str, &str)] = &[
    ("reach the kernel", "E0616", "(situation: &Situation<'_>) { let _ = &situation.kernel; }"),
    ("copy a kernel", "E0277", "(kernel: &Kernel) { let _ = <Kernel as Clone>::clone(kernel); }"),
    ("copy a member's holdings", "E0277", "(ours: &Holdings) { let _ = <Holdings as Clone>::clone(ours); }"),
    ("change whose an object is", "E0616", "(mut object: KnownObject) { object.owner = Owner::Granted; }"),
    ("build a write", "E0451", "() -> Write { Write { object: 0, previous: None, record: Default::default() } }"),
    ("change a write", "E0616", "(mut write: Write) { write.record = Default::default(); }"),
    ("begin a term", "E0451", "() -> Begin { Begin { token: 1, until: Default::default() } }"),
    ("extend a term", "E0451", "() -> Extension { Extension { version: 0, until: Default::default() } }"),
    ("send a promise", "E0451", "(it: Dispatch) -> Dispatch { Dispatch { address: it.parts().0, datagram: it.parts().1 } }"),
    ("build a death from an id", "E0423", "(file: Contents) -> Death { Death(file) }"),
    ("assume a death", "E0599", "() -> Death { Death::assumed(1) }"),
    ("ask for a write", "E0599", "(write: Write) -> PolicyRequest { PolicyRequest::Write(write) }"),
    ("take an end out of the queue", "E0616", "(machine: &mut crate::election::Machine) { machine.out.queue.clear(); }"),
    ("find the queue in its view", "E0609", "(situation: &Situation<'_>) { situation.out.queue.clear(); }"),
    ("supply the time", "E0407", "() { struct P; impl Policy for P { fn wall_clock(&self) {} } }"),
];

#[test]
fn a_policy_cannot_get_at_what_safety_rests_on() {
    let copy = CrateCopy::new("sealed");
    copy.edit("src/election/policy/mod.rs", |source| source + "#[allow(unused)]\nmod attempts;\n");
    let mut left = ATTEMPTS.to_vec();
    // The compiler stops after the first of its passes that finds an error, so each round finds only some.
    loop {
        let attempts =
            left.iter().enumerate().map(|(index, (.., code))| format!("fn attempt_{index}{code}\n"));
        copy.edit("src/election/policy/attempts.rs", |_| attempts.collect::<String>() + ALLOWED);
        let output = copy.cargo(
            "check --lib --no-default-features --features shards,lifeline,deputies --message-format short",
        );
        let said = String::from_utf8(output.stderr).unwrap();
        if left.is_empty() {
            return assert!(output.status.success(), "{said}");
        }
        let before = left.len();
        let mut line = 0;
        left.retain(|(_, error, _)| {
            line += 1;
            !said.lines().any(|said| said.contains(&format!("attempts.rs:{line}:")) && said.contains(error))
        });
        assert!(left.len() < before, "a policy can do one of these: {left:#?}\n{said}");
    }
}
