//! An active/standby HTTP service: the leader answers, and the others redirect to it.
//! `standby --listen ADDRESS` needs an address that clients can reach.

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use kube_elect::Handle;
use support::{Flags, Result};

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let mut address = "127.0.0.1:8080".to_owned();
    let flags = Flags::parse("standby [FLAGS]\n  --listen 127.0.0.1:8080", |flag, value| match flag {
        "listen" => value.text().map(|text| (address = text, true).1),
        _ => Ok(false),
    })?;
    let listener = TcpListener::bind(&address)?;
    let url = format!("http://{}", listener.local_addr()?);
    let elector = flags.elector(Some("standby"))?.client(flags.client()?).advertise(&url).spawn()?;
    elector.shutdown_on_signals()?;
    println!("listening {url}");

    let handle = elector.handle();
    std::thread::spawn(move || {
        for (stream, handle) in listener.incoming().flatten().zip(std::iter::repeat(handle)) {
            std::thread::spawn(move || answer(&stream, &handle));
        }
    });
    Ok(elector.join().map(drop)?)
}

fn answer(mut stream: &TcpStream, elector: &Handle) -> Result {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let lines = BufReader::new(stream.take(16 * 1024)).lines().map_while(std::io::Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).filter(|path| path.starts_with('/'));
    let leader = elector.current_leader().filter(|leader| !leader.is_us).and_then(|leader| leader.address);
    // Others chose both texts, and must not be able to add a header with them.
    let location =
        leader.zip(path).map(|(url, path)| url + path).filter(|url| !url.contains(char::is_control));
    let (status, body) = match location {
        _ if elector.is_leader() => ("200 OK".to_owned(), format!("served by {}\n", elector.identity())),
        Some(url) => (format!("307 Temporary Redirect\r\nlocation: {url}"), String::new()),
        None => ("503 Service Unavailable\r\nretry-after: 1".to_owned(), String::new()),
    };
    Ok(write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}")?)
}
