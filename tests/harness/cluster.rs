//! etcd and kube-apiserver.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use kube_elect::Client;
use serde_json::Value;

use super::daemon::Shell;
use super::servers::{ApiServer, EtcdMember};
use super::{Namespace, PATIENCE, Pki, Proxy, eventually, ms};

pub const ADMIN_TOKEN: &str = "SECRET-admin-token";

/// Leaves out the server's own requests.
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\n\
    rules: [{level: None, users: ['system:apiserver']}, {level: Metadata}]";

#[derive(Default)]
pub struct Options {
    pub flags: &'static [&'static str],
    /// Whether etcd waits for the disk, as it does in production.
    pub durable: bool,
    pub no_audit: bool,
    /// Whether pods are given their service account.
    pub has_pods: bool,
    /// Two API servers and three etcd members. Each new connection goes to either server at random.
    pub redundant: bool,
}

pub struct Cluster {
    pub port: u16,
    pub pki: Pki,
    pub servers: Vec<ApiServer>,
    etcd: Vec<EtcdMember>,
    _balancer: Option<Proxy>,
    _cleaner: Shell,
}

/// One line of the audit log.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub agent: String,
    pub verb: String,
    pub resource: String,
    pub code: u64,
    pub entry: Value,
}

impl Cluster {
    /// For tests that leave the server running.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Options::default()));
        &SHARED
    }

    pub fn start(options: Options) -> Self {
        // Starting takes both cores, which would starve the tests that are running.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let pki = Pki(tempfile::Builder::new().prefix("kube-elect-").tempdir().unwrap().keep());
        let dir = &pki.0;
        let etcd = EtcdMember::start_all(if options.redundant { 3 } else { 1 }, options.durable, dir);
        let cleaner = Shell::cleaner(dir);

        for name in &["ca", "other-ca", "own"] {
            pki.authority(name);
        }
        let names = "subjectAltName=IP:127.0.0.1,IP:::1,IP:10.96.0.1,DNS:localhost,DNS:api.test";
        pki.issue("server", "ca", "/CN=server", names, 30);
        pki.issue("expired", "ca", "/CN=expired", "subjectAltName=DNS:expired.test", 0);
        pki.issue("other", "other-ca", "/CN=other", "subjectAltName=DNS:other.test", 30);
        pki.key("accounts");
        assert!(pki.openssl("pkey -in accounts.key -pubout -out accounts.pub"));
        std::fs::write(dir.join("tokens"), format!("{ADMIN_TOKEN},admin,1,system:masters\n")).unwrap();
        std::fs::write(dir.join("policy"), AUDIT_POLICY).unwrap();
        let args = format!(
            "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
             --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt \
             --tls-sni-cert-key expired.crt,expired.key --tls-sni-cert-key own.crt,own.key \
             --tls-sni-cert-key other.crt,other.key --token-auth-file tokens --authorization-mode RBAC \
             --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key \
             --service-account-issuer https://kubernetes.default.svc {} {}",
            if options.has_pods { "" } else { "--disable-admission-plugins ServiceAccount" },
            if options.no_audit {
                ""
            } else {
                "--audit-policy-file policy --audit-log-path audit --audit-log-maxsize 10000"
            }
        );
        // A draining server then answers new requests with 429.
        let drains = if options.redundant { "--shutdown-send-retry-after" } else { "" };
        let flags = format!("{args} {drains} {}", options.flags.join(" "));
        let count = if options.redundant { 2 } else { 1 };
        let servers = Vec::from_iter((0..count).map(|index| ApiServer::new(index, &flags, &etcd, dir)));
        let ports = Vec::from_iter(servers.iter().map(|server| server.port));
        let balancer = options.redundant.then(|| Proxy::balancing(move || ports[fastrand::usize(..count)]));
        let port = balancer.as_ref().map_or(servers[0].port, |balancer| balancer.address.port());
        let cluster = Self { port, pki, servers, etcd, _balancer: balancer, _cleaner: cleaner };
        for server in &cluster.servers {
            cluster.restart(server);
        }
        cluster
    }

    /// This and the next three are about the first server, or the first member of etcd.
    pub fn kill_server(&self) {
        self.servers[0].process.kill();
    }

    pub fn start_server(&self) {
        self.restart(&self.servers[0]);
    }

    pub fn freeze_server(&self, span: Duration) {
        self.servers[0].process.freeze();
        std::thread::sleep(span);
        self.servers[0].process.thaw();
    }

    pub fn freeze_etcd(&self, span: Duration) {
        self.etcd[0].process.freeze();
        std::thread::sleep(span);
        self.etcd[0].process.thaw();
    }

    pub fn etcd_leader(&self) -> &EtcdMember {
        eventually("etcd to have a leader", || self.etcd.iter().find(|member| member.is_leader()))
    }

    /// Returns when the server is ready.
    pub fn restart(&self, server: &ApiServer) {
        server.process.start();
        // These are among the last things that a new server makes.
        let admin = self.admin_at(server.port);
        let spaces = admin.api::<Value>("v1", "namespaces").all_namespaces();
        let roles = admin.api::<Value>("rbac.authorization.k8s.io/v1", "roles").in_namespace("kube-public");
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) =
            spaces.get("default").and_then(|_| roles.get("system:controller:bootstrap-signer"))
        {
            assert!(
                Instant::now() < deadline,
                "{}{}{error}",
                self.etcd[0].process.log(),
                server.process.log()
            );
            std::thread::sleep(ms(100));
        }
    }

    /// This and the next two are for a durable cluster with one member of etcd.
    pub fn back_up(&self) {
        self.kill_server();
        self.with_etcd_stopped("cp -r etcd-0 backup");
        self.start_server();
    }

    pub fn restore(&self) {
        self.kill_server();
        self.restore_under_running_server();
        self.start_server();
    }

    pub fn restore_under_running_server(&self) {
        self.with_etcd_stopped("rm -r etcd-0 && cp -r backup etcd-0");
    }

    fn with_etcd_stopped(&self, script: &str) {
        self.etcd[0].process.kill();
        assert!(Shell::command(script, &self.pki.0).status().unwrap().success());
        self.etcd[0].process.start();
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn admin(&self) -> Client {
        self.admin_at(self.port)
    }

    /// For one of the servers, or a proxy before them.
    pub fn admin_at(&self, port: u16) -> Client {
        Client::builder()
            .server(format!("https://127.0.0.1:{port}"))
            .ca_pem(self.pki.read("ca.crt"))
            .token(ADMIN_TOKEN)
            .build()
            .unwrap()
    }

    pub fn namespace(&self) -> Namespace<'_> {
        Namespace::create(self, &format!("test-{:08x}", fastrand::u32(..)))
    }

    /// The requests so far whose line in the log holds this text. A watch counts from its start.
    pub fn requests(&self, needle: &str) -> Vec<Request> {
        let log = std::fs::read(self.pki.0.join("audit")).unwrap();
        let log = String::from_utf8_lossy(&log);
        let entries = log
            .lines()
            .filter(|line| line.contains(needle))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .map(Request::new)
            .filter(|r| {
                (r.entry["stage"] == "ResponseStarted")
                    == (r.verb == "watch" && r.code == 200 || r.code == 401)
            })
            .collect()
    }
}

impl Request {
    fn new(entry: Value) -> Self {
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let user = text("/user/username");
        let agent = text("/userAgent");
        let verb = text("/verb");
        let resource = text("/objectRef/resource");
        Self {
            user,
            agent,
            verb,
            resource,
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            entry,
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}
