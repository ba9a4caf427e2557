//! Warnings about a command line that is valid, but most likely not what was meant.

use super::commands::{Command, Run, Serve};

/// `typed` has the ids of the flags that did not come from a variable.
pub fn about(command: &Command, typed: &[String]) -> Vec<String> {
    let (mut doubts, is_typed) = (Vec::new(), |id: &str| typed.iter().any(|other| other == id));
    let texts = match command {
        Command::Run(Run { candidate, .. }) | Command::Serve(Serve { candidate, .. }) => {
            doubts.extend(candidate.check.as_ref().and_then(|check| check.doubtful_word()).map(|word| {
                format!("no shell runs --check, so {word:?} is passed on as it stands: use sh -c if it needs a shell")
            }));
            vec![
                ("--identity", candidate.lock.identity.as_ref()),
                ("--advertise", candidate.advertise.as_ref()),
            ]
        }
        Command::Transfer(flags) => {
            if is_typed("identity") && flags.to.is_none() {
                let text = "--identity says who is asking, so the lead goes to any candidate: use --to to choose who gets it";
                doubts.push(text.to_owned());
            }
            vec![("--to", flags.to.as_ref())]
        }
        Command::Cordon(flags) => vec![("the identity", Some(&flags.identity))],
        Command::Legacy(flags) => vec![("--id", flags.id.as_ref())],
        _ => Vec::new(),
    };
    doubts.extend(texts.into_iter().filter_map(|(flag, text)| {
        let variable = text?.split_once("$(")?.1.split_once(')')?.0;
        Some(format!(
            "{flag} still holds $({variable}). Kubernetes replaces that only if {variable} is defined in the container's \
             env, before any variable that uses it"
        ))
    }));
    doubts
}
