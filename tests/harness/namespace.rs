//! One test's own namespace and directory, and the programs that it runs there.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use kube_elect::controller::Api;
use kube_elect::{Builder, Client, Elector, Timing};
use serde_json::{Value, json};

use super::{ADMIN_TOKEN, Cluster, Process, Proxy, Request, built, example, ms, secs, tool, until};

/// Short enough to wait out, and long enough to hold on a busy machine.
const TIMING: &str = "--lease-duration 4s --renew-deadline 3s --retry-period 500ms";

pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
    pub dir: PathBuf,
    /// An administrator's.
    pub client: Client,
}

impl<'a> Namespace<'a> {
    /// The name of the lock in most tests.
    pub const LOCK: &'static str = "lock";
    pub const LEASE: std::time::Duration = secs(4);

    pub fn create(cluster: &'a Cluster, name: &str) -> Self {
        let namespace = Self::absent(cluster, name);
        namespace.make();
        namespace
    }

    /// Not on the server, unless it is there already.
    pub fn absent(cluster: &'a Cluster, name: &str) -> Self {
        let dir = cluster.pki.0.join(name);
        std::fs::create_dir_all(&dir).unwrap();
        let client = Client::builder().server(cluster.url()).ca_pem(cluster.pki.read("ca.crt"));
        let client = client.token(ADMIN_TOKEN).namespace(name).build().unwrap();
        let namespace = Self { cluster, name: name.to_owned(), dir, client };
        namespace
            .write("kubeconfig", namespace.config(json!({}), json!({ "token": ADMIN_TOKEN })).to_string());
        namespace
    }

    pub fn make(&self) {
        self.api("v1", "namespaces")
            .all_namespaces()
            .create(&json!({ "metadata": { "name": self.name } }))
            .unwrap();
    }

    pub fn api(&self, api_version: &str, plural: &str) -> Api<Value> {
        self.client.api(api_version, plural)
    }

    pub fn leases(&self) -> Api<Value> {
        self.api("coordination.k8s.io/v1", "leases")
    }

    /// Replaces the file in one step, as the kubelet does. Returns its path.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> String {
        // Each thread has a draft of its own, since a test may write from several at once.
        let draft = self.dir.join(format!(".draft-{:?}", std::thread::current().id()));
        let path = self.dir.join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(&draft, &path).unwrap();
        path.display().to_string()
    }

    /// A kubeconfig for this namespace. `cluster` adds fields to the cluster, or removes them with null.
    pub fn config(&self, cluster: Value, user: Value) -> Value {
        let mut fields =
            json!({ "server": self.cluster.url(), "certificate-authority": self.cluster.pki.path("ca.crt") });
        fields.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        fields.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{ "name": "k", "cluster": fields }],
            "users": [{ "name": "u", "user": user }],
            "contexts": [{ "name": "c", "context": { "cluster": "k", "user": "u", "namespace": self.name } }],
        })
    }

    /// Writes another kubeconfig, and returns its path.
    pub fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        self.write(&format!("kubeconfig-{}", fastrand::u32(..)), self.config(cluster, user).to_string())
    }

    pub fn kubeconfig_through(&self, proxy: &Proxy) -> String {
        self.kubeconfig(json!({ "server": proxy.url("https") }), json!({ "token": ADMIN_TOKEN }))
    }

    /// The flag that chooses such a kubeconfig.
    pub fn flag(&self, cluster: Value, user: Value) -> String {
        format!("--kubeconfig {}", self.kubeconfig(cluster, user))
    }

    pub fn through(&self, proxy: &Proxy) -> String {
        format!("--kubeconfig {}", self.kubeconfig_through(proxy))
    }

    pub fn client_through(&self, proxy: &Proxy) -> Client {
        Client::builder().kubeconfig(self.kubeconfig_through(proxy)).build().unwrap()
    }

    /// A command that can find no cluster but this one.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&self.dir);
        command.env("KUBERNETES_MASTER", self.cluster.url()); // Else kubectl falls back on localhost:8080.
        command.env("HOME", &self.dir).env("KUBECONFIG", self.dir.join("kubeconfig"));
        command
    }

    /// An example that takes the common flags, on the usual lock and timing unless `flags` differ.
    pub fn example(&self, name: &str, identity: &str, flags: &str) -> Command {
        let mut command = self.command(example(name));
        let common =
            format!("--name {} --identity {identity} --service-account-dir account {TIMING}", Self::LOCK);
        command.args(common.split_whitespace()).args(flags.split_whitespace());
        command
    }

    /// `kube-elect run` or `serve`, likewise. The lock and its timing come from the environment.
    pub fn program(&self, identity: &str, args: &str) -> Command {
        let mut command = self.command(built("kube-elect"));
        let words: Vec<_> = TIMING.split(' ').collect();
        for pair in words.chunks(2) {
            command.env(pair[0].replace("--", "KUBE_ELECT_").replace('-', "_").to_uppercase(), pair[1]);
        }
        command.env("KUBE_ELECT_IDENTITY", identity).env("KUBE_ELECT_NAME", Self::LOCK);
        command.env("KUBE_ELECT_SERVICE_ACCOUNT_DIR", "account").args(args.split_whitespace());
        command
    }

    pub fn candidate(&self, identity: &str, flags: &str) -> Process {
        Process::spawn(identity, &mut self.example("candidate", identity, &format!("--tick 10ms {flags}")))
    }

    /// An elector in this process, with the same lock and timing as the candidates.
    pub fn elector(&self, identity: &str) -> Builder {
        let timing = Timing::new(Self::LEASE, secs(3), ms(500)).unwrap();
        Elector::builder(Self::LOCK).client(self.client.clone()).identity(identity).timing(timing)
    }

    /// A real client-go elector on the usual lock: kube-scheduler, or an older kube-controller-manager.
    pub fn go_candidate(&self, program: &[&str], flags: &str) -> Process {
        let common = format!(
            "--kubeconfig kubeconfig --secure-port=0 --leader-elect-resource-name {} --leader-elect-resource-namespace {} {}",
            Self::LOCK,
            self.name,
            TIMING.replace("--", "--leader-elect-")
        );
        Process::spawn(
            program[0],
            self.command(tool(program)).args(common.split_whitespace()).args(flags.split_whitespace()),
        )
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        let output = self.command(tool(&["kubectl"])).args(args.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "kubectl {args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes a service account with these verbs on the locks, and returns a token for it.
    pub fn account(&self, name: &str, verbs: &[&str]) -> String {
        self.kubectl(&format!("create serviceaccount {name}"));
        self.kubectl(&format!(
            "create rolebinding {name} --role {name} --serviceaccount {}:{name}",
            self.name
        ));
        self.grant(name, verbs);
        self.kubectl(&format!("create token {name}"))
    }

    /// Replaces the account's verbs, and waits until the last of them works.
    pub fn grant(&self, account: &str, verbs: &[&str]) {
        let rule = json!({ "apiGroups": ["", "coordination.k8s.io"], "resources": ["leases", "configmaps", "endpoints"], "verbs": verbs });
        let role = json!({ "metadata": { "name": account }, "rules": [rule] });
        self.api("rbac.authorization.k8s.io/v1", "roles").replace(account, &role).unwrap();
        self.wait_until_allowed(account, json!({ "verb": verbs.last(), "resource": "configmaps" }));
    }

    pub fn wait_until_allowed(&self, account: &str, mut action: Value) {
        action["namespace"] = self.name.as_str().into();
        let review = json!({ "spec": { "user": self.user(account), "resourceAttributes": action } });
        let reviews = self.api("authorization.k8s.io/v1", "subjectaccessreviews").all_namespaces();
        until("the Role to take effect", || reviews.create(&review).unwrap()["status"]["allowed"] == true);
    }

    pub fn user(&self, account: &str) -> String {
        format!("system:serviceaccount:{}:{account}", self.name)
    }

    /// Makes `command` find itself in a pod of this namespace, with the files in `account/`.
    pub fn in_pod<'c>(&self, command: &'c mut Command, token: &str) -> &'c mut Command {
        self.write("account/token", token);
        self.write("account/namespace", &self.name);
        self.write("account/ca.crt", self.cluster.pki.read("ca.crt"));
        command.env("KUBECONFIG", "absent").env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", self.cluster.port.to_string())
    }

    /// The requests that this program has made here.
    pub fn requests_of(&self, program: &str) -> Vec<Request> {
        self.cluster
            .requests(&format!("/namespaces/{}/", self.name))
            .into_iter()
            .filter(|request| request.agent.starts_with(program))
            .collect()
    }
}
