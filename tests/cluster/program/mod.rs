//! The program `kube-elect`.

mod cordon;
mod http;
mod line;
mod member;
mod run;
mod serve;
mod tools;
mod wrapper;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Namespace, Process};

/// `kube-elect run` with a shell script as its command.
pub fn run(ns: &Namespace<'_>, identity: &str, flags: &str, script: &str) -> Process {
    Process::spawn(identity, ns.program(identity, &format!("run {flags} -- sh -c")).arg(script))
}

/// A command that is not given the lock's name by its variable.
fn start(ns: &Namespace<'_>, args: &str) -> Process {
    Process::spawn(args, ns.program("ops", args).env_remove("KUBE_ELECT_NAME"))
}

/// All that such a command prints. It must succeed.
pub fn output(ns: &Namespace<'_>, args: &str) -> String {
    let mut process = start(ns, args);
    assert!(process.wait().success());
    process.lines("").join("\n")
}

/// `inner` with its arguments and variables, started through another program.
fn through(ns: &Namespace<'_>, outer: &str, inner: &Command) -> Command {
    let (program, args) = outer.split_once(' ').unwrap();
    let mut command = ns.command(program);
    command.args(args.split(' ')).arg(inner.get_program()).args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// The numbers on the next line that starts with `word`.
pub fn numbers(process: &mut Process, word: &str) -> Vec<u32> {
    process.expect(word).text.split(' ').filter_map(|number| number.parse().ok()).collect()
}

pub fn address(process: &mut Process) -> String {
    process.expect("! *listening on ").text.rsplit(' ').next().unwrap().to_owned()
}

/// The whole reply.
fn request(address: &str, head: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    stream.write_all(format!("{head}\r\nhost: x\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).map(|_| reply).unwrap()
}

pub fn get(address: &str, path: &str) -> (u16, Value) {
    let reply = request(address, &format!("GET {path} HTTP/1.1"));
    let body = reply.split_once("\r\n\r\n").unwrap().1;
    (reply[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}
