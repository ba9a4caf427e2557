//! What a supervisor and its keeper tell each other, as lines of JSON. The socket between them is the keeper's standard
//! input.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::deadline::Deadline;

/// In the environment, it makes this program a keeper or a starter.
pub const ROLE: &str = "KUBE_ELECT_KEEPER";
pub const KEEPER: &str = "keeper";
pub const STARTER: &str = "starter";

#[derive(Serialize, Deserialize)]
pub enum Instruction {
    /// Answer with [`Report::Well`].
    Ping,
    Start(Start),
    /// When the term runs out, by [`uptime`]. So a supervisor that is frozen still has its command killed.
    KillAt {
        at: Deadline,
        notice: Duration,
    },
    /// For the command alone.
    Pass(i32),
    /// Ask the command to stop, with this signal.
    Stop(i32),
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub token: u64,
    pub kill_at: Deadline,
    /// So long before the deadline, the keeper asks the command to stop, with `stop_signal`.
    pub notice: Duration,
    pub stop_signal: i32,
    /// The command's descendants get no stop signal.
    pub spares_descendants: bool,
}

/// What the keeper has done.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Well,
    /// It is about to start the command. If it ends without having said this, the command has certainly not run.
    Starting,
    Started {
        id: i32,
    },
    Passed {
        signal: i32,
    },
    /// It has asked the command to stop. With `is_notice` it did so by itself, because the deadline is near.
    Stopping {
        signal: i32,
        is_notice: bool,
    },
    /// The deadline came while the command or a descendant was still running.
    KilledAtDeadline,
    /// The command ended by itself, and left others running.
    KilledLeftovers,
    /// The keeper itself was dead or frozen, so the supervisor has done the killing. Only the supervisor says this.
    KilledWithKeeper,
    /// The command reads the supervisor's terminal, and is suspended until the supervisor is in the foreground again.
    LeftForeground,
    Suspended {
        signal: i32,
    },
    Exited {
        status: i32,
    },
    EndedBy {
        signal: i32,
    },
}

/// A clock that both processes read, and that counts a suspend.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// It never waits, since the other side may be frozen. A message that does not fit is dropped whole.
pub fn send(socket: impl AsFd, message: &impl Serialize) {
    let line = serde_json::to_string(message).unwrap_or_default() + "\n";
    let _ = rustix::net::send(socket, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

/// Comes before any message: one byte, and with it the command's standard input, if it is to have one.
pub fn send_input(socket: impl AsFd, input: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if input.is_some() {
        control.push(SendAncillaryMessage::ScmRights(input.as_slice()));
    }
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

pub fn receive_input(socket: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut inputs)) => inputs.next(),
        _ => None,
    })
}
