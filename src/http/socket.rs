//! Opening a port on the addresses on which a Go program would.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use rustix::net::{AddressFamily, SocketType, sockopt};

/// Gives the socket, and its address as it should be shown.
pub fn listen(address: &str) -> io::Result<(TcpListener, SocketAddr)> {
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let mut places: Vec<_> = full.to_socket_addrs()?.collect();
    places.sort_by_key(SocketAddr::is_ipv6); // Clients of `localhost` most often try 127.0.0.1 alone.
    let wildcard = places.iter().find(|place| place.ip().is_unspecified());
    let socket = match wildcard {
        Some(place) => on_both_families(place.port()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => TcpListener::bind((Ipv4Addr::UNSPECIFIED, place.port())), // The host has no IPv6.
        }),
        None => TcpListener::bind(&places[..]),
    }?;
    socket.set_nonblocking(true)?;
    let bound = socket.local_addr()?;
    Ok((socket, SocketAddr::new(wildcard.unwrap_or(&bound).ip(), bound.port())))
}

/// The standard library would leave it to the host's settings whether an IPv6 socket takes IPv4 too.
fn on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = rustix::net::socket(AddressFamily::INET6, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket.into())
}
