//! Each flag's variable, such as `KUBE_ELECT_LEASE_DURATION`, as charts and files really give them.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Command, Error};

/// The flags that the variables stand for. A variable is ignored if its flag was `typed` or `turned_off`, or if a flag
/// that contradicts it was typed.
pub fn as_flags(command: &Command, typed: &[String], turned_off: &[String]) -> Result<Vec<OsString>, Error> {
    let is_typed = |flag: &&Arg| typed.iter().any(|id| flag.get_id() == id);
    let contradicts = |one: &Arg, other: &Arg| {
        command.get_arg_conflicts_with(one).contains(&other)
            || (one.get_id() == "namespace" && other.get_id() == "all_namespaces")
    };
    let is_beaten = |flag: &Arg| {
        let mut rivals = command.get_arguments().filter(is_typed);
        rivals.any(|rival| rival == flag || contradicts(rival, flag) || contradicts(flag, rival))
    };
    let mut flags = Vec::new();
    for flag in command.get_arguments().filter(|flag| !is_beaten(flag)) {
        let Some((long, value)) = flag.get_long().and_then(|long| Some((long, value(long)?))) else {
            continue;
        };
        match (flag.get_action(), value.to_str().and_then(switch_value)) {
            _ if turned_off.iter().any(|switch| switch == long) => {}
            (ArgAction::Set, _) => flags.push(OsString::from_iter([format!("--{long}=").into(), value])),
            (ArgAction::SetTrue, Some(true)) => flags.push(format!("--{long}").into()),
            (ArgAction::SetTrue, None) => {
                let message =
                    format!("{} is {value:?}, but --{long} is a switch: use true or false\n", name(long));
                return Err(Error::raw(ErrorKind::InvalidValue, message));
            }
            _ => {}
        }
    }
    Ok(flags)
}

/// A chart renders a setting that is not used as an empty variable. A value that comes from a file has that file's last
/// line end, and perhaps its byte order mark.
pub fn value(long: &str) -> Option<OsString> {
    let value = std::env::var_os(name(long))?;
    let trimmed = value.to_str().map(|text| text.trim_start_matches('\u{feff}').trim().into());
    Some(trimmed.unwrap_or(value)).filter(|value| !value.is_empty())
}

pub fn switch_value(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// If the error is about a flag that was `added` for a variable, it names that variable.
pub fn blame(mut error: Error, added: &[OsString]) -> Error {
    let about = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = about.split(' ').next().unwrap_or_default();
    if added.iter().any(|arg| arg.to_string_lossy().split('=').next() == Some(flag)) {
        let tip = format!("{flag} comes from the variable {}", name(flag.trim_start_matches('-')));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn name(long: &str) -> String {
    format!("KUBE_ELECT_{}", long.replace('-', "_").to_uppercase())
}
