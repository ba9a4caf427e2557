//! Replies that a real API server does not give, from a mock on loopback.

#[path = "harness/wait.rs"]
mod wait;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use kube_elect::{Client, Elector, Event, Timing};
use serde_json::{Value, json};
use wait::{PATIENCE, eventually, ms, secs, until};

#[derive(Clone, Debug)]
struct Request {
    /// The method, or `WATCH`.
    verb: String,
    head: String,
    body: Value,
    at: Instant,
}

struct Mock {
    client: Client,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Each connection gets the bytes of one answer, and is closed.
    fn new(answer: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let client = Client::builder().server(format!("http://{}", listener.local_addr().unwrap()));
        let mock = Self { client: client.token("SECRET").build().unwrap(), requests: requests.clone() };
        thread::spawn(move || {
            for (mut stream, request) in
                listener.incoming().flatten().filter_map(|stream| read(&stream).map(|r| (stream, r)))
            {
                let bytes = answer(&request);
                requests.lock().unwrap().push(request);
                let _ = stream.write_all(&bytes);
            }
        });
        mock
    }

    fn elector(&self) -> Elector {
        self.elector_with(ms(50))
    }

    fn elector_with(&self, retry_period: std::time::Duration) -> Elector {
        let timing = Timing::new(secs(5), secs(4), retry_period).unwrap();
        Elector::builder("lock").identity("me").client(self.client.clone()).timing(timing).spawn().unwrap()
    }

    fn all(&self, verb: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.verb == verb).cloned().collect()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect::<Vec<_>>();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    // One that ran out of time half-way is no request, as on a real server.
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let verb = if head.first()?.contains("watch=1") { "WATCH" } else { head[0].split(' ').next()? };
    Some(Request { verb: verb.to_owned(), head: head.join("\n"), body, at: Instant::now() })
}

fn reply(status: &str, body: impl ToString) -> Vec<u8> {
    let body = body.to_string();
    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
}

fn lease(holder: &str) -> Value {
    let metadata = json!({ "name": "lock", "namespace": "default", "uid": "u", "resourceVersion": "5", "labels": { "theirs": "1" } });
    let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 900 });
    json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec })
}

fn changed(mut object: Value, pointer: &str, value: Value) -> Value {
    *object.pointer_mut(pointer).unwrap() = value;
    object
}

/// Accepts a write, at the next version.
fn stored(request: &Request) -> Vec<u8> {
    let version: u64 = request.body["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
    reply(
        "200 OK",
        changed(request.body.clone(), "/metadata/resourceVersion", (version + 1).to_string().into()),
    )
}

fn fault(elector: &Elector) -> String {
    let events = elector.subscribe();
    loop {
        if let Event::Degraded { error, .. } = events.recv_timeout(PATIENCE).unwrap() {
            return error.to_string();
        }
    }
}

#[test]
fn a_malformed_reply_is_reported_and_leads_to_no_write() {
    let free = |pointer, value| reply("200 OK", changed(lease(""), pointer, value));
    let whole = reply("200 OK", lease(""));
    for (answer, message) in [
        (reply("200 OK", "<html>"), "is not leases"),
        (reply("200 OK", "{}"), "is not leases"),
        (reply("204 No Content", ""), "is not leases"),
        (reply("200 OK", "[".repeat(100_000)), "is not leases"),
        (free("/metadata/resourceVersion", json!("0")), "numeric resourceVersion"),
        (free("/metadata/resourceVersion", json!(null)), "numeric resourceVersion"),
        (free("/metadata/uid", json!("")), "with a uid"),
        (free("/metadata/name", json!("other")), "is not leases"),
        (free("/kind", json!("Status")), "is not leases"),
        (free("/spec", json!([])), "is not leases"),
        (reply("400 Bad Request", "Client sent an HTTP request to an HTTPS server."), "https://"),
        (reply("404 Not Found", "<html>"), "check the server's URL"),
        (reply("302 Found\r\nlocation: /elsewhere", lease("")), "redirects are not followed"),
        (reply("200 OK", format!("{}{}", lease(""), " ".repeat(16 << 20))), "limit of 16 MiB"),
        (whole[..whole.len() - 1].to_vec(), "cannot read the reply"),
        (b"\x00\xffnot HTTP\r\n\r\n".to_vec(), "no answer"),
    ] {
        let mock = Mock::new(move |_| answer.clone());
        let error = fault(&mock.elector());
        assert!(error.contains(message), "{error}");
        assert!(
            mock.requests
                .lock()
                .unwrap()
                .iter()
                .all(|request| request.verb == "GET" && !request.head.contains("SECRET"))
        );
    }
}

#[test]
fn whatever_a_reply_holds_a_write_is_a_compare_and_swap_that_keeps_the_rest() {
    let mut sample = lease("");
    sample["metadata"]["annotations"] = json!({ "kube-elect/claim": "{}", "kube-elect/yield": "{}" });
    sample["spec"]["renewTime"] = json!("2020-01-01T00:00:00.000000Z");
    sample["spec"]["leaseTransitions"] = json!(1);
    sample["spec"]["leaseDurationSeconds"] = Value::Null;
    let places = [
        "",
        "/metadata",
        "/metadata/uid",
        "/metadata/resourceVersion",
        "/metadata/annotations",
        "/spec",
        "/metadata/annotations/kube-elect~1claim",
        "/metadata/annotations/kube-elect~1yield",
        "/spec/holderIdentity",
        "/spec/leaseDurationSeconds",
        "/spec/renewTime",
        "/spec/leaseTransitions",
    ];
    let values = json!([
        null,
        -1,
        1e300,
        u64::MAX,
        "",
        "me",
        "[1]",
        "18446744073709551615",
        "9999-12-31T23:59:60Z",
        [],
        {},
        true
    ]);
    let rng = Mutex::new(fastrand::Rng::with_seed(1));
    // A version that falls is a restore, and costs the elector a wait. So that happens only after one of the `values`.
    let versions = Mutex::new(1..);
    let mock = Mock::new(move |request| {
        let mut rng = rng.lock().unwrap();
        let version: u64 = versions.lock().unwrap().next().unwrap();
        let mut object = changed(sample.clone(), "/metadata/resourceVersion", version.to_string().into());
        object = changed(object, places[rng.usize(..places.len())], values[rng.usize(..12)].clone());
        reply(
            "200 OK",
            if request.verb == "WATCH" { json!({ "type": "MODIFIED", "object": object }) } else { object },
        )
    });
    let timing = Timing::new(ms(30), ms(20), ms(1)).unwrap();
    let elector =
        Elector::builder("lock").identity("me").client(mock.client.clone()).timing(timing).spawn().unwrap();
    until("many writes", || mock.all("PUT").len() > 500);
    elector.shutdown();
    assert_eq!((elector.metrics().terms, mock.all("POST").len()), (0, 0));
    elector.join().unwrap();
    for metadata in mock.all("PUT").iter().map(|request| &request.body["metadata"]) {
        let is_set = |field: &str| metadata[field].as_str().is_some_and(|text| !text.is_empty());
        assert!(
            is_set("uid") && is_set("resourceVersion") && metadata["labels"]["theirs"] == "1",
            "{metadata}"
        );
    }
}

#[test]
fn a_bookmark_or_a_broken_event_is_no_free_lock_and_failing_watches_bring_polls() {
    let free = changed(lease(""), "/metadata/resourceVersion", json!("9"));
    let stale =
        json!({ "type": "MODIFIED", "object": changed(lease(""), "/metadata/resourceVersion", json!("4")) });
    for event in [
        json!({ "type": "BOOKMARK", "object": free }),
        json!({ "type": "NEW", "object": free }),
        json!({ "type": "DELETED" }),
        stale,
    ] {
        let mock = Mock::new(move |request| {
            reply("200 OK", if request.verb == "WATCH" { event.clone() } else { lease("other") })
        });
        let elector = mock.elector();
        until("watches and polls", || mock.all("WATCH").len() > 3 && mock.all("GET").len() > 3);
        assert_eq!(
            (elector.leader().as_deref(), mock.all("PUT").len() + mock.all("POST").len()),
            (Some("other"), 0)
        );
    }
}

#[test]
fn a_write_that_was_altered_on_its_way_begins_no_term() {
    let mock = Mock::new(|request| match request.verb.as_str() {
        "PUT" => stored(&Request {
            body: changed(request.body.clone(), "/metadata/annotations", json!({})),
            ..request.clone()
        }),
        _ => reply("200 OK", lease("")),
    });
    let elector = mock.elector();
    assert!(fault(&elector).contains("admission webhook") && elector.metrics().terms == 0);
}

#[test]
fn retry_after_is_honoured_but_not_at_the_cost_of_a_term() {
    let mock = Mock::new(|_| reply("429 Too Many Requests\r\nretry-after: 1", "slow down"));
    // Long enough that a slow machine causes no second attempt, which would look like a retry.
    let _follower = mock.elector_with(secs(1));
    let reads = eventually("three reads", || Some(mock.all("GET")).filter(|reads| reads.len() >= 3));
    assert!(reads.windows(2).all(|pair| pair[1].at - pair[0].at >= secs(1)));

    let writes = Mutex::new(0..);
    let mock = Mock::new(move |request| match request.verb.as_str() {
        "PUT" if writes.lock().unwrap().next() == Some(1) => {
            reply("429 Too Many Requests\r\nretry-after: 900", "")
        }
        "PUT" => stored(request),
        "GET" => reply("200 OK", lease("")),
        _ => reply("403 Forbidden", ""),
    });
    let leader = mock.elector_with(secs(1));
    let term = leader.wait_for_term().unwrap();
    assert!(term.sleep(secs(5)) && mock.all("PUT")[2].at - mock.all("PUT")[1].at > secs(1));
}

#[cfg(feature = "controller")]
#[test]
fn what_is_no_list_does_not_empty_an_informer() {
    let list = |metadata: Value| json!({ "apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": [lease("")] });
    let endless = list(json!({ "resourceVersion": "6", "continue": "again" }));
    for broken in [json!({}), json!({ "apiVersion": "v1", "kind": "Status", "metadata": {} }), endless] {
        let first = Mutex::new(Some(list(json!({ "resourceVersion": "5" }))));
        let mock = Mock::new(move |request| match request.verb.as_str() {
            "WATCH" => reply("200 OK", json!({ "type": "ERROR", "object": { "code": 410 } })),
            _ => reply("200 OK", first.lock().unwrap().take().unwrap_or(broken.clone())),
        });
        let informer =
            kube_elect::controller::Informer::spawn(mock.client.api::<Value>("v1", "pods")).unwrap();
        assert!(
            informer
                .errors()
                .recv_timeout(PATIENCE)
                .unwrap()
                .to_string()
                .contains("not the next page of a list")
        );
        assert_eq!(informer.list().len(), 1);
    }
}

/// With no watch cache, a real server does that for an object which it cannot decode.
#[cfg(feature = "controller")]
#[test]
fn an_informer_lists_again_when_each_watch_from_one_version_fails() {
    let version = Mutex::new(4);
    let mock = Mock::new(move |request| {
        if request.verb == "WATCH" {
            return reply("200 OK", json!({ "type": "ERROR", "object": { "code": 500 } }));
        }
        let version = &mut *version.lock().unwrap();
        *version += 1;
        let metadata = json!({ "resourceVersion": version.to_string() });
        reply("200 OK", json!({ "apiVersion": "v1", "kind": "PodList", "metadata": metadata }))
    });
    let _informer = kube_elect::controller::Informer::spawn(mock.client.api::<Value>("v1", "pods")).unwrap();
    until("a fourth watch", || mock.all("WATCH").len() > 3);
    let is_from_the_first_list = |watch: &Request| watch.head.to_lowercase().contains("resourceversion=5&");
    let watches = Vec::from_iter(mock.all("WATCH").iter().take(4).map(is_from_the_first_list));
    assert_eq!(watches, [true, true, true, false]);
}

#[cfg(feature = "controller")]
#[test]
fn a_flood_of_warnings_fails_no_request_and_is_logged_within_a_bound() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            LINES.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let mock = Mock::new(|_| {
        let warnings =
            (0..1000).map(|n| format!("\r\nWARNING: 299 - \"field \\\"{}\\\" \u{9b}is odd\"", n / 2));
        reply(&format!("200 OK{}", String::from_iter(warnings)), "{}")
    });
    for _ in 0..2 {
        let _ = mock.client.api::<Value>("v1", "things").get("a").unwrap();
    }
    let count = |text: &str| LINES.lock().unwrap().iter().filter(|line| line.contains(text)).count();
    until("the last line", || count("now logged at debug level") == 1);
    assert_eq!((count("warns about things"), count(r#"things: field "7"  is odd"#)), (256, 1));
}

#[cfg(feature = "controller")]
#[test]
fn an_error_has_the_systems_error_as_its_source() {
    let kind = |error: kube_elect::Error| {
        std::error::Error::source(&error)?.downcast_ref::<std::io::Error>().map(std::io::Error::kind)
    };
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let client = Client::builder().server(format!("http://{closed}")).build().unwrap();
    assert_eq!(
        kind(client.api::<Value>("v1", "a").get("b").unwrap_err()),
        Some(std::io::ErrorKind::ConnectionRefused)
    );

    // A reply that stops half-way.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client =
        Client::builder().server(format!("http://{}", listener.local_addr().unwrap())).build().unwrap();
    let server = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        read(&stream);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{").map(|()| stream)
    });
    let error = client.api::<Value>("v1", "a").timeout(secs(2)).get("b").unwrap_err();
    assert!(
        error.to_string().contains("the server has stalled") && !error.to_string().contains("global"),
        "{error}"
    );
    assert_eq!(kind(error), Some(std::io::ErrorKind::TimedOut));
    drop(server);
}
