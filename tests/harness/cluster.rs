//! etcd and kube-apiserver.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use kube_elect::Client;
use serde_json::Value;

use super::{Namespace, PATIENCE, Pki, ms, tool};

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
}

pub struct Cluster {
    pub port: u16,
    pub pki: Pki,
    args: Vec<String>,
    server: Mutex<Option<Daemon>>,
    etcd_args: String,
    etcd: Mutex<Option<Daemon>>,
    _cleaner: Daemon,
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

/// A server under a shell that kills it when its input closes: when we drop it, or end in any way.
struct Daemon(Child);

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
        let [port, etcd_port, peer_port] = [(); 3].map(|()| free_port());
        let etcd_args = format!(
            "--data-dir etcd --listen-client-urls http://127.0.0.1:{etcd_port} --unsafe-no-fsync={} \
             --advertise-client-urls http://127.0.0.1:{etcd_port} --listen-peer-urls http://127.0.0.1:{peer_port}",
            !options.durable
        );
        let etcd = Mutex::new(Some(Daemon::start("etcd", etcd_args.split_whitespace(), dir)));
        let cleaner = Daemon::cleaner(dir);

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
            "--etcd-servers http://127.0.0.1:{etcd_port} --bind-address 127.0.0.1 --secure-port {port} \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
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
        let args = args.split_whitespace().chain(options.flags.iter().copied()).map(str::to_owned).collect();
        let cluster = Self { port, pki, args, server: Mutex::default(), etcd_args, etcd, _cleaner: cleaner };
        cluster.start_server();
        cluster
    }

    pub fn kill_server(&self) {
        self.server.lock().unwrap().take();
    }

    /// Neither process answers or closes a connection while it is frozen.
    pub fn freeze_server(&self, span: std::time::Duration) {
        self.freeze("kube-apiserver", span);
    }

    pub fn freeze_etcd(&self, span: std::time::Duration) {
        self.freeze("etcd", span);
    }

    fn freeze(&self, name: &str, span: std::time::Duration) {
        use rustix::process::{Pid, Signal, kill_process};
        let id = String::from_utf8(self.pki.read(&format!("{name}.pid"))).unwrap();
        let id = Pid::from_raw(id.trim().parse().unwrap()).unwrap();
        kill_process(id, Signal::STOP).unwrap();
        std::thread::sleep(span);
        kill_process(id, Signal::CONT).unwrap();
    }

    pub fn start_server(&self) {
        let mut server = self.server.lock().unwrap();
        *server = Some(Daemon::start("kube-apiserver", self.args.iter().map(String::as_str), &self.pki.0));
        // These are among the last things that a new server makes.
        let spaces = self.admin().api::<Value>("v1", "namespaces").all_namespaces();
        let roles =
            self.admin().api::<Value>("rbac.authorization.k8s.io/v1", "roles").in_namespace("kube-public");
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) =
            spaces.get("default").and_then(|_| roles.get("system:controller:bootstrap-signer"))
        {
            let log = |name| String::from_utf8_lossy(&self.pki.read(name)).into_owned();
            assert!(Instant::now() < deadline, "{}{}{error}", log("etcd.log"), log("kube-apiserver.log"));
            std::thread::sleep(ms(100));
        }
    }

    pub fn back_up(&self) {
        self.with_etcd_stopped("cp -r etcd backup");
    }

    pub fn restore(&self) {
        self.with_etcd_stopped("rm -r etcd && mv backup etcd");
    }

    fn with_etcd_stopped(&self, script: &str) {
        self.kill_server();
        let mut etcd = self.etcd.lock().unwrap();
        etcd.take();
        assert!(Daemon::shell(script, &self.pki.0).status().unwrap().success());
        *etcd = Some(Daemon::start("etcd", self.etcd_args.split_whitespace(), &self.pki.0));
        self.start_server();
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn admin(&self) -> Client {
        Client::builder()
            .server(self.url())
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

impl Daemon {
    fn start<'a>(name: &str, args: impl Iterator<Item = &'a str>, dir: &Path) -> Self {
        let log = File::create(dir.join(format!("{name}.log"))).unwrap();
        let mut command =
            Self::shell(r#""$@" & echo $! >"${1##*/}.pid"; read -r _; kill -KILL $!; wait"#, dir);
        Self(command.arg(tool(&[name])).args(args).stderr(log).spawn().unwrap())
    }

    /// Removes the directory at the end, when the servers may still be writing to it.
    fn cleaner(dir: &Path) -> Self {
        let script = r#"read -r _; until rm -rf "$PWD"; do sleep 1; done"#;
        Self(Self::shell(script, dir).stderr(Stdio::null()).spawn().unwrap())
    }

    fn shell(script: &str, dir: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' INT; {script}"), "sh"]).current_dir(dir);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        command
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.wait(); // Closes the input first.
    }
}

/// Below the range that the system hands out, so that nothing takes it while a server restarts.
fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let is_free = |port: &u16| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).find(is_free).unwrap();
    taken.push(port);
    port
}
