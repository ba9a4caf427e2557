//! An HTTP server on which no client can starve another, or take the elector's descriptors or memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use touche::{Body, Request, Response, Server};

use crate::Result;

/// Past this, a new connection closes the oldest. A probe is over long before it is the oldest.
const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 8 * 1024;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn listen(address: &str) -> Result<TcpListener> {
    let full = if address.starts_with(':') { format!("127.0.0.1{address}") } else { address.to_owned() };
    let bind = |places: std::vec::IntoIter<SocketAddr>| {
        let mut places: Vec<_> = places.collect();
        places.sort_by_key(SocketAddr::is_ipv6); // Clients of `localhost` most often try 127.0.0.1 alone.
        TcpListener::bind(&places[..])
    };
    Ok(full
        .to_socket_addrs()
        .and_then(bind)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?)
}

/// Each connection gets one answer.
pub fn serve(
    listener: TcpListener,
    reply: impl Fn(&Request<Body>) -> Response<String> + Send + Sync + 'static,
) -> Result {
    log::info!("listening on {}", listener.local_addr()?);
    let reply = Arc::new(reply);
    let accept = move || {
        let mut open = VecDeque::<Weak<TcpStream>>::new();
        loop {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            open.retain(|stream| stream.strong_count() > 0);
            if open.len() >= MOST_CONNECTIONS {
                open.pop_front()
                    .and_then(|oldest| oldest.upgrade())
                    .inspect(|oldest| _ = oldest.shutdown(Shutdown::Both));
            }
            let (stream, reply) = (Arc::new(stream), reply.clone());
            open.push_back(Arc::downgrade(&stream));
            let _ = thread::Builder::new().spawn(move || answer(&stream, &*reply));
        }
    };
    thread::Builder::new().spawn(accept)?;
    Ok(())
}

fn answer(stream: &TcpStream, reply: &dyn Fn(&Request<Body>) -> Response<String>) -> std::io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT)))?;
    // The server would buffer a head of any size, for any time. So it gets only one that has arrived whole.
    let (mut head, started) = (vec![0; LARGEST_HEAD], Instant::now());
    loop {
        let length = stream.peek(&mut head)?;
        if head[..length].windows(4).any(|bytes| bytes == b"\r\n\r\n") {
            break;
        } else if length == 0
            || length == LARGEST_HEAD
            || started.elapsed() > TIMEOUT
            || stream.peer_addr().is_err()
        {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(10));
    }
    let server =
        Server::builder().read_timeout(TIMEOUT).nodelay(true).from_connections([stream.try_clone()?]);
    server.serve_single_thread(|request: Request<Body>| {
        let mut response = reply(&request);
        response.headers_mut().insert("connection", touche::header::HeaderValue::from_static("close"));
        // It reads what is left of the request before it closes, and that might never end.
        let _ = stream.shutdown(Shutdown::Read);
        Ok::<_, Infallible>(response)
    })
}
