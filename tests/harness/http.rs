//! A request to a program's own port.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The whole reply, with its head.
pub fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut reply).map(|_| reply).unwrap()
}
