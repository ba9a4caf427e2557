//! The program's port: what it answers, and what no load on it may cost.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::sleep;

use super::serve::{leads, serve};
use super::{address, get, through};
use crate::harness::{Cluster, Namespace, Process, Usage, ms, until};

const POLL: &str = "GET /?wait=5m HTTP/1.1\r\n\r\n";

fn send(at: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(at).unwrap();
    let _ = stream.write_all(text.as_bytes());
    stream
}

#[test]
fn it_answers_what_gos_server_answers() {
    let ns = Cluster::shared().namespace();
    let (_a, leader) = serve(&ns, "a", "");
    leads(&leader);
    let (_b, follower) = serve(&ns, "b", "");
    let cookie =
        format!("GET /leader HTTP/1.1\r\ncookie: {}\r\n{}\r\n", "x".repeat(30_000), "a: b\r\n".repeat(150));
    let body = format!("GET /leader HTTP/1.1\r\ncontent-length: 50000\r\n\r\n{}", "x".repeat(50_000));
    let ask = |at: &str, text: &str| {
        let mut stream = send(at, text);
        let mut reply = String::new();
        stream.shutdown(Shutdown::Write).unwrap(); // As `printf … | nc` does.
        stream.read_to_string(&mut reply).map(|_| reply).unwrap()
    };
    for text in [
        "OPTIONS /leader HTTP/1.0\r\n\r\n",
        "HEAD /leader HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET /leader HTTP/1.0\n\n",
        "GET http://x/leader?a=b HTTP/1.1\r\n\r\n",
        "GET /le%61der?wait=1%6Ds HTTP/1.1\r\n\r\n",
        &cookie,
        &body,
    ] {
        let [yes, no] = [&leader, &follower].map(|at| ask(at, text));
        assert!(
            yes.starts_with("HTTP/1.1 200 OK\r\n") && no.starts_with("HTTP/1.1 503 "),
            "{text:.50}: {yes} {no}"
        );
        assert_eq!(yes.ends_with("\r\n\r\n"), text.starts_with("HEAD"));
    }
    let endless = format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(1 << 17));
    for (text, status) in [("OPTIONS * HTTP/1.1\r\n\r\n", "200"), ("hello\r\n\r\n", "400"), (&endless, "431")]
    {
        assert_eq!(&ask(&leader, text)[9..12], status);
    }
}

#[test]
fn slow_idle_and_oversized_requests_cost_neither_the_lead_nor_the_probes() {
    let ns = Cluster::shared().namespace();
    let endless = format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(60_000));
    let kinds = ["", "GET / HT", POLL, "GET / HTTP/1.1\r\ncontent-length: 999999999999\r\n\r\n", &endless];
    for (descriptors, most) in [(1024, 128), (40, 10)] {
        let inner = ns.program("a", &format!("serve --http :0 --name lock-{descriptors}"));
        let mut a =
            Process::spawn("a", &mut through(&ns, &format!("prlimit --nofile={descriptors}"), &inner));
        let at = address(&mut a);
        leads(&at);
        let token = get(&at, "/").1["token"].clone();
        let before = Usage::of(a.id());
        let mut held = Vec::new();
        // For longer than a term lasts with no renewal.
        for (count, text) in kinds.iter().cycle().take(300).enumerate() {
            held.push(send(&at, text));
            sleep(Namespace::LEASE / 300);
            assert!(count % 10 > 0 || get(&at, "/healthz").0 == 200);
        }
        let usage = Usage::of(a.id());
        assert!(
            usage.threads <= before.threads + 2 && usage.sockets <= before.sockets + most + 2,
            "{usage:?}"
        );
        assert!(usage.anonymous < before.anonymous + (10 << 20), "{usage:?}");
        assert_eq!(get(&at, "/").1["token"], token);
    }
}

#[test]
fn a_long_poll_whose_client_has_gone_gives_up_its_place() {
    let ns = Cluster::shared().namespace();
    let (_a, at) = serve(&ns, "a", "");
    leads(&at);
    let mut polls = Vec::new();
    until("all places to be taken", || {
        polls.push(send(&at, POLL));
        sleep(ms(1));
        polls.len() >= 64 && get(&at, "/?wait=1ms").0 == 429
    });
    drop(polls);
    until("a place", || get(&at, "/?wait=1ms").0 == 200);
}

#[test]
fn a_wildcard_serves_both_families_whatever_the_host_says() {
    let ns = Cluster::shared().namespace();
    // The network of its own has no API server, so it is only asked whether it is alive.
    let script = r#"ip link set lo up; echo 1 >/proc/sys/net/ipv6/bindv6only; "$@" &
        for host in 127.0.0.1 ::1; do
            until exec 3<>/dev/tcp/$host/4040; do kill -0 $! || exit; sleep 0.1; done 2>/dev/null
            printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; head -1 <&3
        done"#;
    ns.write("probe", script);
    for wildcard in ["0.0.0.0", "[::]"] {
        let inner = ns.program("a", &format!("serve --http {wildcard}:4040"));
        let mut probe = Process::spawn(
            "probe",
            &mut through(&ns, "unshare --map-root-user --net --pid --fork --kill-child bash probe", &inner),
        );
        probe.wait();
        assert_eq!(
            [probe.count("HTTP/1.1 200"), probe.count(&format!("! *listening on {wildcard}:4040"))],
            [2, 1]
        );
    }
}
