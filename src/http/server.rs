//! The one thread that serves all connections.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, getrlimit};

use super::connection::{AnswerFn, HttpConnection, HttpStage};
use crate::Error;
use crate::sys::threads::{DEFAULT_STACK, PATIENCE, Threads};

const MOST_CONNECTIONS: u64 = 128;
/// After a call that failed for want of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(10);
/// Clients that connect again whenever we close them would otherwise keep a core busy.
const WHEN_FULL: Duration = Duration::from_micros(500);

/// A running HTTP server. Dropping it closes the port and every connection.
#[must_use = "dropping a server stops it"]
pub struct Server {
    address: SocketAddr,
    /// A byte wakes the thread, and shutting the socket down ends it.
    bell: UnixStream,
    threads: Threads,
}

struct Connections {
    listener: TcpListener,
    bell: UnixStream,
    answer: AnswerFn,
    /// The oldest is first.
    open: Vec<HttpConnection>,
    most: usize,
}

impl Server {
    /// Where it listens. If you asked for port 0, this has the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Says that something has changed, so that each [long poll](super::Response::long_poll) is asked whether it is ready.
    pub fn wake(&self) {
        let _ = (&self.bell).write(&[0]); // If the socket is full, the thread has been woken already.
    }

    pub(super) fn start(listener: TcpListener, address: SocketAddr, answer: AnswerFn) -> Result<Self, Error> {
        let pair = UnixStream::pair().and_then(|pair| pair.0.set_nonblocking(true).map(|()| pair));
        let (ours, bell) = pair.map_err(|error| {
            Error::other(format_args!("cannot serve on {address}: {error}")).caused_by(error.into())
        })?;
        // The rest of the descriptors are the elector's and the program's.
        let most =
            (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(2, MOST_CONNECTIONS) as usize;
        let mut threads = Threads::default();
        let serve = move || Connections { listener, bell, answer, open: Vec::new(), most }.serve();
        threads.spawn("kube-elect-http", DEFAULT_STACK, serve)?;
        Ok(Self { address, bell: ours, threads })
    }
}

impl Connections {
    fn serve(mut self) {
        loop {
            let ready = self.wait();
            if ready[0] {
                if self.bell.read(&mut [0; 256]).is_ok_and(|count| count == 0) {
                    return;
                }
                for connection in &mut self.open {
                    connection.look_again();
                }
            }
            for index in (0..self.open.len()).filter(|index| ready[2 + index]) {
                let polls =
                    self.open.iter().filter(|other| matches!(other.stage, HttpStage::Polling(_))).count();
                self.open[index].go_on(&mut self.answer, polls < self.most / 2);
            }
            let now = Instant::now();
            for connection in &mut self.open {
                if connection.until <= now {
                    connection.cut_short();
                }
            }
            self.open.retain(|connection| !matches!(connection.stage, HttpStage::Closed));
            // One in each round, so that a flood of new connections cannot push out one that has sent its request.
            if ready[1] {
                self.accept();
            }
        }
    }

    /// Says which are ready of the bell, the listener and each connection, in that order.
    fn wait(&self) -> Vec<bool> {
        let mut waits =
            vec![PollFd::new(&self.bell, PollFlags::IN), PollFd::new(&self.listener, PollFlags::IN)];
        waits.extend(self.open.iter().map(|HttpConnection { stream, stage, .. }| {
            PollFd::new(
                stream,
                if let HttpStage::Writing(_) = stage { PollFlags::OUT } else { PollFlags::IN },
            )
        }));
        let first = self.open.iter().map(|connection| connection.until).min();
        let timeout = first.and_then(|first| first.saturating_duration_since(Instant::now()).try_into().ok());
        if poll(&mut waits, timeout.as_ref()).is_err() {
            std::thread::sleep(PAUSE);
        }
        waits.iter().map(|wait| !wait.revents().is_empty()).collect()
    }

    fn accept(&mut self) {
        if self.open.len() >= self.most {
            self.make_room();
            std::thread::sleep(WHEN_FULL);
        }
        match self.listener.accept().and_then(|(stream, _)| HttpConnection::new(stream)) {
            Ok(connection) => self.open.push(connection),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionAborted) => {}
            Err(_) => {
                self.make_room();
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Closes one that has had its answer, or else the oldest that is no long poll.
    fn make_room(&mut self) {
        let first = |is_fit: fn(&HttpStage) -> bool| {
            self.open.iter().position(|connection| is_fit(&connection.stage))
        };
        let spare = first(|stage| matches!(stage, HttpStage::Closing))
            .or_else(|| first(|stage| !matches!(stage, HttpStage::Polling(_))));
        drop(spare.map(|index| self.open.remove(index)));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.bell.shutdown(Shutdown::Both);
        self.threads.wait(PATIENCE);
    }
}
