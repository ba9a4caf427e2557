//! A port that is open, and not served yet.

use std::net::{SocketAddr, TcpListener};

use super::request::Request;
use super::response::Response;
use super::server::Server;
use super::socket;
use crate::Error;

/// A port that is open, and not served yet. Bind it before you start an elector, so that a port that is taken stops the
/// program before it leads.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// `address` is a host and a port. As in Go, `:8080`, `0.0.0.0:8080` and `[::]:8080` all mean every address of the
    /// host, IPv4 and IPv6 alike. They also work on a host that has no IPv6.
    ///
    /// # Errors
    /// If the address is not valid, or the port is taken.
    pub fn bind(address: &str) -> Result<Self, Error> {
        let (socket, address) = socket::listen(address).map_err(|error| {
            Error::invalid(format_args!("cannot listen on {address}: {error}")).caused_by(error.into())
        })?;
        Ok(Self { socket, address })
    }

    /// Where it listens. If you asked for port 0, this has the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers each request with what `answer` returns. For a HEAD, the body is left out.
    ///
    /// `answer` runs on the server's one thread, so it must not block. If it panics, the client gets 500.
    ///
    /// # Errors
    /// If the process has no thread or descriptor left.
    pub fn serve(self, answer: impl FnMut(&Request) -> Response + Send + 'static) -> Result<Server, Error> {
        Server::start(self.socket, self.address, Box::new(answer))
    }
}
