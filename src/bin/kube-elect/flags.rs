//! The command line.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use kube_elect::{Builder, Client, Elector, Error, LockKind, Timing, parse_duration};

use crate::check::Check;

const EXAMPLES: &str = "Examples:
  kube-elect run --name billing -- ./send-invoices
  kube-elect run --name backup --no-wait -- pg_dump shop
  kube-elect serve --name billing --http 127.0.0.1:4040
  kube-elect status -A
  kube-elect transfer --name billing --to billing-1
  kube-elect guard --lifeline /lifeline

Exit codes: 0 done; 1 an error; 2 a bad flag. `run` gives the command's own, or 69 if with --no-wait its
check fails, 75 if with --no-wait another leads, 126 or 127 if the command cannot be run.";

/// Kubernetes leader election for programs in any language.
#[derive(Parser)]
#[command(name = "kube-elect", version, after_help = EXAMPLES)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs a command only while leading. It gets the fencing token in KUBE_ELECT_TOKEN.
    #[command(after_help = EXAMPLES)]
    Run(Run),
    /// Tells the program beside it over HTTP who leads.
    Serve(Serve),
    /// Shows who holds each lock.
    Status(Status),
    /// Moves the lead to another candidate.
    Transfer(Transfer),
    /// Frees the lock of an elector the moment that its process dies.
    Guard(Guard),
    #[command(skip)]
    Legacy(Legacy),
}

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// Default: the context's or the pod's.
    #[arg(long, short, env = "KUBE_ELECT_NAMESPACE")]
    pub namespace: Option<String>,
    /// Default: as kubectl finds it, else the pod's service account.
    #[arg(long, env = "KUBE_ELECT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, env = "KUBE_ELECT_CONTEXT")]
    context: Option<String>,
    /// Where the pod's token, ca.crt and namespace are.
    #[arg(long, env = "KUBE_ELECT_SERVICE_ACCOUNT_DIR", value_name = "DIR")]
    pub service_account_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Lock")]
pub struct Lock {
    /// The lock's name.
    #[arg(long, env = "KUBE_ELECT_NAME")]
    name: String,
    /// leases, configmaps, endpoints, configmapsleases or endpointsleases.
    #[arg(long, env = "KUBE_ELECT_LOCK", default_value = "leases", value_name = "KIND")]
    lock: LockKind,
    /// Who we are. Default: the host's name and a random suffix.
    #[arg(long, env = "KUBE_ELECT_IDENTITY")]
    identity: Option<String>,
    /// How long others wait for a silent leader.
    #[arg(long, env = "KUBE_ELECT_LEASE_DURATION", default_value = "15s", value_parser = parse_duration, value_name = "D")]
    lease_duration: Duration,
    /// How long a term lasts with no renewal.
    #[arg(long, env = "KUBE_ELECT_RENEW_DEADLINE", default_value = "10s", value_parser = parse_duration, value_name = "D")]
    renew_deadline: Duration,
    /// The time between renewals.
    #[arg(long, env = "KUBE_ELECT_RETRY_PERIOD", default_value = "2s", value_parser = parse_duration, value_name = "D")]
    retry_period: Duration,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "Candidate")]
pub struct Candidate {
    /// The highest number leads.
    #[arg(long, env = "KUBE_ELECT_PRIORITY", allow_negative_numbers = true, value_name = "N")]
    pub priority: Option<i64>,
    /// Our address, which others learn while we lead.
    #[arg(long, env = "KUBE_ELECT_ADVERTISE", value_name = "TEXT")]
    pub advertise: Option<String>,
    /// Where to take UDP from other replicas, so that a term outlasts an outage of the API server and a lost leader is
    /// replaced in seconds. A bare :PORT is on POD_IP.
    #[arg(long, env = "KUBE_ELECT_DEPUTIES", value_name = "IP:PORT")]
    pub deputies: Option<String>,
    /// How long a deputy waits for a silent leader. Default: 3s.
    #[arg(long, env = "KUBE_ELECT_FAILOVER", value_parser = parse_duration, value_name = "D")]
    pub failover: Option<Duration>,
    /// The longest outage that a term with deputies must survive. Default: 3m.
    #[arg(long, env = "KUBE_ELECT_RIDE_OUT", value_parser = parse_duration, value_name = "D")]
    pub ride_out: Option<Duration>,
    /// A Service with no selector, whose traffic goes to the leader.
    #[arg(long, env = "KUBE_ELECT_SERVICE", value_name = "NAME")]
    pub service: Option<String>,
    /// Our address in that Service. Default: POD_IP.
    #[arg(long, env = "KUBE_ELECT_POD_IP", value_name = "IP")]
    pub pod_ip: Option<IpAddr>,
    /// Record Kubernetes Events on the lock.
    #[arg(long, env = "KUBE_ELECT_EVENTS")]
    pub events: bool,
    /// A command, or an http:// URL, that must succeed for this replica to lead.
    #[arg(long, env = "KUBE_ELECT_CHECK", value_name = "COMMAND")]
    pub check: Option<Check>,
    /// The time between checks.
    #[arg(long, env = "KUBE_ELECT_CHECK_INTERVAL", default_value = "2s", value_parser = above_zero, value_name = "D")]
    pub check_interval: Duration,
    /// A check that takes longer has failed.
    #[arg(long, env = "KUBE_ELECT_CHECK_TIMEOUT", default_value = "5s", value_parser = above_zero, value_name = "D")]
    pub check_timeout: Duration,
    /// Where to answer. A bare :PORT is on loopback. Default for serve: 127.0.0.1:4040.
    #[arg(long, env = "KUBE_ELECT_HTTP", value_name = "ADDRESS")]
    pub http: Option<String>,
    /// The longest that an answer over HTTP is valid for, and so that a release waits.
    #[arg(long, env = "KUBE_ELECT_VALID_FOR", default_value = "1s", value_parser = above_zero, value_name = "D")]
    pub valid_for: Duration,
    #[command(flatten)]
    pub lock: Lock,
}

#[derive(Args)]
pub struct Run {
    /// The time from SIGTERM to SIGKILL when a term ends.
    #[arg(long, env = "KUBE_ELECT_GRACE", default_value = "10s", value_parser = parse_duration, value_name = "D")]
    pub grace: Duration,
    /// Run once, and exit with 75 if another is alive and leads.
    #[arg(long, env = "KUBE_ELECT_NO_WAIT")]
    pub no_wait: bool,
    /// A directory through which a restart or a guard frees the lock as soon as we and the command are dead.
    #[arg(long, env = "KUBE_ELECT_LIFELINE", value_name = "DIR")]
    pub lifeline: Option<PathBuf>,
    /// How long after that death, for stores that check no token.
    #[arg(long, env = "KUBE_ELECT_LIFELINE_DELAY", default_value = "0s", value_parser = parse_duration, value_name = "D")]
    pub lifeline_delay: Duration,
    /// The program and its arguments. No shell is used.
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub candidate: Candidate,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub candidate: Candidate,
}

#[derive(Args)]
pub struct Status {
    /// Only this lock.
    #[arg(long, env = "KUBE_ELECT_NAME")]
    pub name: Option<String>,
    /// leases, configmaps or endpoints. A multi-lock shows as its Lease.
    #[arg(long, env = "KUBE_ELECT_LOCK", default_value = "leases", value_name = "KIND")]
    pub lock: LockKind,
    /// The locks of every namespace.
    #[arg(long, short = 'A', env = "KUBE_ELECT_ALL_NAMESPACES", conflicts_with = "name")]
    pub all_namespaces: bool,
    /// The format.
    #[arg(long, short, env = "KUBE_ELECT_OUTPUT", default_value = "table")]
    pub output: Format,
    /// Go on, with a line for each change.
    #[arg(long, short, env = "KUBE_ELECT_WATCH")]
    pub watch: bool,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct Transfer {
    /// Default: any other candidate.
    #[arg(long, env = "KUBE_ELECT_TO", value_name = "IDENTITY")]
    pub to: Option<String>,
    /// How long to wait, the holder's drain included.
    #[arg(long, env = "KUBE_ELECT_TIMEOUT", default_value = "60s", value_parser = above_zero, value_name = "D")]
    pub timeout: Duration,
    #[command(flatten)]
    pub lock: Lock,
}

#[derive(Args)]
pub struct Guard {
    /// The directory that the electors use.
    #[arg(long, env = "KUBE_ELECT_LIFELINE", value_name = "DIR")]
    pub lifeline: PathBuf,
    #[command(flatten)]
    pub cluster: Cluster,
}

/// The command line of the retired leader-elector sidecar.
#[derive(Parser)]
#[command(name = "kube-elect", args_override_self = true)]
pub struct Legacy {
    /// The lock's name.
    #[arg(long)]
    pub election: String,
    /// Who we are. Default: the host's name.
    #[arg(long)]
    pub id: Option<String>,
    /// The lock's namespace.
    #[arg(long, default_value = "default")]
    pub election_namespace: String,
    /// The lease duration.
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub ttl: Duration,
    /// Where to answer.
    #[arg(long)]
    pub http: Option<String>,
    /// Prefer the pod's service account to a kubeconfig.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub use_cluster_credentials: Option<bool>,
    #[arg(long, env = "KUBE_ELECT_SERVICE_ACCOUNT_DIR", hide = true)]
    pub service_account_dir: Option<PathBuf>,
}

/// A line that starts with a flag and names an `--election` is the old sidecar's.
pub fn parse() -> Command {
    let args: Vec<_> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let is_legacy = args.first().is_some_and(|arg| arg.starts_with("--"))
        && args.iter().any(|arg| arg.starts_with("--election"));
    if is_legacy { Command::Legacy(Legacy::parse()) } else { Line::parse().command }
}

fn above_zero(text: &str) -> crate::Result<Duration> {
    Ok(Some(parse_duration(text)?).filter(|span| !span.is_zero()).ok_or("it must be above zero")?)
}

impl Cluster {
    pub fn client(&self) -> Result<Client, Error> {
        let mut builder = Client::builder().interactive(true);
        builder = self.namespace.iter().fold(builder, |builder, name| builder.namespace(name));
        builder = self.kubeconfig.iter().fold(builder, |builder, path| builder.kubeconfig(path));
        builder = self.context.iter().fold(builder, |builder, name| builder.context(name));
        self.service_account_dir.iter().fold(builder, |builder, dir| builder.service_account_dir(dir)).build()
    }
}

impl Lock {
    pub fn builder(&self) -> Result<Builder, Error> {
        let timing = Timing::new(self.lease_duration, self.renew_deadline, self.retry_period)?;
        Ok(self
            .identity
            .iter()
            .fold(Elector::builder(&self.name).timing(timing).lock_kind(self.lock), Builder::identity))
    }
}
