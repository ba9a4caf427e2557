//! The process that becomes the command. It first asks Linux to kill it when its keeper dies, so the command ends even
//! if the keeper and the supervisor are killed together. Safe Rust cannot ask that between a fork and an exec.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getppid, getsid, set_parent_process_death_signal};

use super::messages::{self, ROLE, STARTER};
use super::program::{explain, is_of_no_known_format};

/// The keeper's side. It is spawned before the term begins, which keeps that out of the handover.
pub struct Starter {
    child: Child,
    socket: UnixStream,
}

impl Starter {
    /// Linux kills the command when the calling thread ends, so that must be the main thread.
    pub fn spawn(command: &[OsString]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0("kube-elect-starter")
            .args(command)
            .env(ROLE, STARTER)
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        Ok(Self { child, socket })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Gives the id of the command, which is also that of its process group.
    pub fn start(mut self, token: u64, input: Option<OwnedFd>) -> io::Result<Pid> {
        messages::send_input(&self.socket, input.as_ref().map(OwnedFd::as_fd))?;
        self.socket.write_all(format!("{token}\n").as_bytes())?;
        Ok(Pid::from_child(&self.child))
    }
}

/// Returns only if the command is not to run, or cannot. It then gives the exit code that a shell would.
pub fn become_command(command: &[OsString]) -> io::Result<i32> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The keeper leads our session. If it is no longer our parent, it died too early for that signal.
    if getppid() != Some(getsid(None)?) {
        return Ok(1);
    }
    let input = messages::receive_input(io::stdin())?;
    let Some(token) = io::stdin().lines().next().transpose()? else { return Ok(1) };
    let error = if is_of_no_known_format(&command[0]) {
        Errno::NOEXEC.into()
    } else {
        Command::new(&command[0])
            .args(&command[1..])
            .env_remove(ROLE)
            .env("KUBE_ELECT_TOKEN", token)
            .stdin(input.map_or_else(Stdio::null, Stdio::from))
            .exec()
    };
    let (code, message) = explain(&command[0], &error);
    let _ = writeln!(io::stderr(), "kube-elect: {message}");
    Ok(code.into())
}
