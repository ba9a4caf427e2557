//! Forms of a command line that kubectl takes, and the parser would not.

use std::ffi::OsString;

use clap::{Arg, Command};

use super::variables::switch_value;

/// `-n shop status` becomes `status -n shop`.
pub fn put_command_first(program: &Command, args: &mut [OsString]) {
    let mut index = 1;
    while let Some(word) = args.get(index).and_then(|arg| arg.to_str()).filter(|&word| word != "--") {
        if !word.starts_with('-') {
            return args[1..=index].rotate_right(1);
        }
        let is_it = |flag: &Arg| match word.strip_prefix("--") {
            Some(long) => flag.get_long() == Some(long),
            None => flag.get_short().is_some_and(|short| word == format!("-{short}")),
        };
        let takes_next_word = |flag: &Arg| flag.get_action().takes_values() && !flag.is_require_equals_set();
        index += 1 + usize::from(all_flags(program).any(|flag| is_it(flag) && takes_next_word(flag)));
    }
}

/// `--events=true` becomes `--events`. `--events=false` is taken out, with each `--events` before it. Returns the names of
/// the switches that were turned off, since that beats their variables.
pub fn take_switch_values(program: &Command, args: &mut Vec<OsString>) -> Vec<String> {
    let is_switch = |long: &str| {
        all_flags(program).any(|flag| flag.get_long() == Some(long) && !flag.get_action().takes_values())
    };
    let rest = args.split_off(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
    let mut turned_off = Vec::new();
    for arg in std::mem::take(args) {
        let parts = arg
            .to_str()
            .and_then(|arg| arg.strip_prefix("--")?.split_once('='))
            .filter(|(long, _)| is_switch(long));
        match parts.and_then(|(long, value)| Some((long, switch_value(value)?))) {
            Some((long, true)) => args.push(format!("--{long}").into()),
            Some((long, false)) => {
                args.retain(|earlier| *earlier != *format!("--{long}"));
                turned_off.push(long.to_owned());
            }
            None => args.push(arg),
        }
    }
    args.extend(rest);
    turned_off
}

/// A flag's name means the same in every command that has it.
fn all_flags(program: &Command) -> impl Iterator<Item = &Arg> {
    program.get_subcommands().flat_map(Command::get_arguments)
}
