//! The least that a handover can take: a release, its watch event and a write, on open connections
//! and with none of our code.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use kube_elect::crossbeam_channel::{Receiver, unbounded};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::harness::{ADMIN_TOKEN, Namespace};

pub struct Floor {
    holder: Wire,
    taken: Receiver<(Instant, Value)>,
    lease: Value,
}

struct Wire {
    stream: BufReader<StreamOwned<ClientConnection, TcpStream>>,
    /// The URL's path.
    resource: String,
}

impl Floor {
    pub fn new(ns: &Namespace<'_>) -> Self {
        Self::on(ns.cluster.port, ns)
    }

    /// With the server at this port.
    pub fn on(port: u16, ns: &Namespace<'_>) -> Self {
        let spec = json!({ "holderIdentity": "a", "leaseDurationSeconds": 15 });
        let lease = ns.leases().create(&json!({ "metadata": { "name": "floor" }, "spec": spec })).unwrap();
        let mut watch = Wire::new(port, ns);
        let mut successor = Wire::new(port, ns);
        let (sender, taken) = unbounded();
        watch.send("GET", "?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dfloor", "");
        thread::spawn(move || {
            while let Some(event) = watch.receive() {
                if event["object"]["spec"]["holderIdentity"] == "" {
                    let lease = successor.write(event["object"].clone(), "a");
                    let _ = sender.send((Instant::now(), lease));
                }
            }
        });
        let mut floor = Self { holder: Wire::new(port, ns), taken, lease };
        floor.hand_over(); // The handshakes are not part of it.
        floor
    }

    /// In milliseconds.
    pub fn hand_over(&mut self) -> f64 {
        let start = Instant::now();
        self.holder.write(self.lease.take(), "");
        let (end, lease) = self.taken.recv().unwrap();
        self.lease = lease;
        (end - start).as_secs_f64() * 1e3
    }
}

/// The events of the namespace's ConfigMaps, likewise with none of our code.
pub fn bare_watch(ns: &Namespace<'_>) -> impl Iterator<Item = Value> + use<> {
    let mut watch = Wire {
        resource: format!("/api/v1/namespaces/{}/configmaps", ns.name),
        ..Wire::new(ns.cluster.port, ns)
    };
    watch.send("GET", "?watch=1&resourceVersion=0", "");
    std::iter::from_fn(move || watch.receive())
}

impl Wire {
    fn new(port: u16, ns: &Namespace<'_>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&ns.cluster.pki.read("ca.crt")).unwrap()).unwrap();
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        let stream =
            StreamOwned::new(ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap(), socket);
        Self {
            stream: BufReader::new(stream),
            resource: format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", ns.name),
        }
    }

    fn write(&mut self, mut lease: Value, holder: &str) -> Value {
        lease["spec"]["holderIdentity"] = holder.into();
        self.send("PUT", "/floor", &lease.to_string());
        self.receive().filter(|reply| reply["kind"] == "Lease").expect("the write must succeed")
    }

    fn send(&mut self, method: &str, rest: &str, body: &str) {
        let headers = format!(
            "host: localhost\r\nauthorization: Bearer {ADMIN_TOKEN}\r\ncontent-type: application/json"
        );
        let request = format!(
            "{method} {}{rest} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
            self.resource,
            body.len()
        );
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
    }

    /// The server sends each small object as one line, between headers or chunk sizes.
    fn receive(&mut self) -> Option<Value> {
        let line = (&mut self.stream).lines().map_while(Result::ok).find(|line| line.starts_with('{'))?;
        serde_json::from_str(&line).ok()
    }
}
