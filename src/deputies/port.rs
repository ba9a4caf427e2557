//! The socket and its two threads. Signing, checking and I/O all stay off the thread that keeps time.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::gate::{Gate, LENGTH};
use super::keys::{self, Signer};
use crate::Error;
use crate::election::Dispatch;
use crate::format::datagram::Datagram;
use crate::format::roster::Peer;
use crate::sys::logging;
use crate::sys::sync::Signal;
use crate::sys::threads::{PATIENCE, SMALL_STACK, Threads};

/// A datagram that finds this many waiting is dropped, as the network may drop any.
const LONGEST_QUEUE: usize = 64;
/// The reader is woken by a datagram when the port closes. Should that be lost, it looks by itself after this long.
const LOOK_EVERY: Duration = Duration::from_millis(400);

/// It is bound, so that its address is known, but nothing reads it yet.
pub struct Port {
    socket: UdpSocket,
    pub address: SocketAddr,
    pub signer: Signer,
    gate: Gate,
}

/// Dropping it sends what is waiting, and closes the port.
pub struct OpenPort {
    outgoing: Option<Sender<Dispatch>>,
    shared: Arc<(Port, Signal)>,
    threads: Threads,
}

impl Port {
    pub fn bind(address: SocketAddr, us: u64) -> Result<Self, Error> {
        let (signer, verifier) = keys::generate()?;
        let bind = || {
            let socket = UdpSocket::bind(address)?;
            socket.set_read_timeout(Some(LOOK_EVERY))?;
            std::io::Result::Ok(Self {
                address: socket.local_addr()?,
                socket,
                signer,
                gate: Gate::new(us, verifier),
            })
        };
        bind().map_err(|error| {
            let remedy = "give an address of this Pod, and a UDP port that no other elector uses";
            Error::invalid(format_args!("cannot listen for deputies at {address}: {error}; {remedy}"))
                .caused_by(error.into())
        })
    }

    pub fn open(self, deliver: impl Fn(Datagram) + Send + 'static) -> Result<OpenPort, Error> {
        let shared = Arc::new((self, Signal::default()));
        let (outgoing, queue) = crossbeam_channel::bounded(LONGEST_QUEUE);
        let mut open =
            OpenPort { outgoing: Some(outgoing), shared: shared.clone(), threads: Threads::default() };
        let theirs = shared.clone();
        open.threads.spawn("kube-elect-send", SMALL_STACK, move || {
            let mut told = Vec::new();
            for dispatch in &queue {
                theirs.0.send(dispatch, &mut told);
            }
        })?;
        open.threads
            .spawn("kube-elect-hear", SMALL_STACK, move || shared.0.read(&shared.1, deliver))
            .map(|()| open)
    }

    /// To the election, a failure is the same as a loss on the way. Each kind of failure that is not in `told` is logged.
    fn send(&self, dispatch: Dispatch, told: &mut Vec<Option<i32>>) {
        let (address, datagram) = dispatch.parts();
        let Some(bytes) = self.signer.seal(&datagram.encode()) else { return };
        let Err(error) = self.socket.send_to(&bytes, address) else { return };
        if told.contains(&error.raw_os_error()) {
            return;
        }
        told.push(error.raw_os_error());
        let ours = self.address;
        let remedy = if ours.is_ipv4() == address.is_ipv4() {
            "check this Pod's routes and firewall"
        } else {
            "give all replicas addresses of one IP family"
        };
        logging::warn(format_args!(
            "cannot send a datagram for deputies from {ours} to {address}: {error}; {remedy}"
        ));
    }

    fn read(&self, closed: &Signal, deliver: impl Fn(Datagram)) {
        // One byte more shows that a datagram is too long.
        let mut buffer = [0; LENGTH + 1];
        while !closed.has_fired() {
            let received = self.socket.recv(&mut buffer).ok();
            received.and_then(|length| self.gate.admit(&buffer[..length])).map(&deliver);
        }
    }
}

impl OpenPort {
    /// Never blocks.
    pub fn send(&self, dispatch: Dispatch) {
        if let Some(outgoing) = &self.outgoing {
            let _ = outgoing.try_send(dispatch);
        }
    }

    pub fn trust(&self, peers: Vec<Peer>) {
        self.shared.0.gate.trust(peers);
    }
}

impl Drop for OpenPort {
    fn drop(&mut self) {
        let (port, closed) = &*self.shared;
        self.outgoing = None;
        closed.fire();
        let _ = port.socket.send_to(&[], port.address);
        self.threads.wait(PATIENCE);
    }
}
