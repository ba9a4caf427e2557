//! The API servers and the etcd members of a control plane, and how each can fall sick.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::daemon::{Daemon, free_port};
use super::{ADMIN_TOKEN, Proxy, get};

pub struct EtcdMember {
    pub process: Daemon,
    port: u16,
}

pub struct ApiServer {
    pub process: Daemon,
    pub port: u16,
    /// Its ways to the members of etcd, if it can be cut off from them.
    relays: Vec<Proxy>,
}

/// A request whose body never comes. A server that has been told to stop goes on draining until this is dropped.
pub struct UnfinishedRequest(Child);

impl EtcdMember {
    /// Starts them. Their data is in `etcd-0` and so on.
    pub fn start_all(count: usize, is_durable: bool, dir: &Path) -> Vec<Self> {
        let peers = Vec::from_iter((0..count).map(|_| format!("http://127.0.0.1:{}", free_port())));
        let all =
            Vec::from_iter(peers.iter().enumerate().map(|(index, peer)| format!("etcd-{index}={peer}")));
        let start = |(index, peer)| {
            let name = format!("etcd-{index}");
            let port = free_port();
            let args = format!(
                "--name {name} --data-dir {name} --unsafe-no-fsync={} --initial-cluster {} \
                 --listen-client-urls http://127.0.0.1:{port} --advertise-client-urls http://127.0.0.1:{port} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
                !is_durable,
                all.join(",")
            );
            let process = Daemon::new("etcd", name, &args, dir);
            process.start();
            Self { process, port }
        };
        peers.iter().enumerate().map(start).collect()
    }

    pub fn is_leader(&self) -> bool {
        get(&format!("127.0.0.1:{}", self.port), "/metrics").contains("\netcd_server_is_leader 1")
    }
}

impl ApiServer {
    /// It is not started yet. `flags` are all but those that say where it listens and where etcd is.
    pub fn new(index: usize, flags: &str, etcd: &[EtcdMember], dir: &Path) -> Self {
        let mut etcd_ports = Vec::from_iter(etcd.iter().map(|member| member.port));
        let mut relays = Vec::new();
        if etcd.len() > 1 {
            relays = etcd_ports.iter().copied().map(Proxy::to).collect();
            etcd_ports = relays.iter().map(|relay| relay.address.port()).collect();
        }
        let urls = Vec::from_iter(etcd_ports.iter().map(|port| format!("http://127.0.0.1:{port}"))).join(",");
        let port = free_port();
        let args = format!("--etcd-servers {urls} --bind-address 127.0.0.1 --secure-port {port} {flags}");
        Self { process: Daemon::new("kube-apiserver", format!("server-{index}"), &args, dir), port, relays }
    }

    /// It still takes connections, and serves watches from its cache.
    pub fn cut_off_from_etcd(&self) {
        assert!(!self.relays.is_empty(), "this takes a redundant cluster");
        for relay in &self.relays {
            relay.black_hole();
        }
    }

    pub fn reconnect_to_etcd(&self) {
        for relay in &self.relays {
            relay.heal();
            relay.cut();
        }
    }

    pub fn begin_a_request(&self) -> UnfinishedRequest {
        let mut command = Command::new("openssl");
        command.args(["s_client", "-quiet", "-connect", &format!("127.0.0.1:{}", self.port)]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let head = format!(
            "POST /api/v1/namespaces/default/configmaps HTTP/1.1\r\nhost: localhost\r\n\
             authorization: Bearer {ADMIN_TOKEN}\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n"
        );
        child.stdin.as_mut().unwrap().write_all(head.as_bytes()).unwrap();
        UnfinishedRequest(child)
    }
}

impl Drop for UnfinishedRequest {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
