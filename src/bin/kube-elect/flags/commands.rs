//! The commands and their flags, with the help for each.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction::Set;
use clap::{Args, Parser, Subcommand, ValueEnum};
use kube_elect::{Builder, Client, Elector, Error, LockKind, Timing, parse_duration};

use super::notes::{EXAMPLES, RULES_OF_FLAGS, STATUS_NOTE, TRANSFER_NOTE};
use super::variables::switch_value;
use crate::check::Check;
use crate::signals;

/// Kubernetes leader election for programs in any language. One replica leads at a time, and its time in the lead is
/// called a term.
#[derive(Parser)]
#[command(name = "kube-elect", version, after_help = EXAMPLES, after_long_help = format!("{EXAMPLES}\n\n{RULES_OF_FLAGS}"), args_override_self = true)]
pub struct Line {
    /// Begin each line of the log with the time, in UTC.
    #[arg(long, global = true, help_heading = "Log")]
    pub timestamps: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs a command only while leading.
    ///
    /// The command gets a fencing token in KUBE_ELECT_TOKEN. That is a number which rises with each term, so a database
    /// that checks it can refuse a former leader's writes.
    #[command(after_help = EXAMPLES)]
    Run(Run),
    /// Runs as a sidecar, and answers over HTTP who leads, or which shards this replica owns.
    Serve(Serve),
    /// Shows who holds each lock.
    Status(Status),
    /// Moves the lead to another candidate.
    Transfer(Transfer),
    /// Keeps a replica from leading, or from owning shards, until `uncordon`.
    Cordon(Cordon),
    /// Lets a cordoned replica lead again.
    Uncordon(Cordon),
    /// Ends the long lease of a leader that has died with all its deputies.
    ///
    /// You vouch that the processes of the holder and of its deputies are dead, or their nodes switched off. If they are
    /// only cut off from the API server, the holder is still at work, and two replicas will lead. A Pod that is
    /// Terminating or was deleted by force may still be running.
    ///
    /// It watches the lock for about one usual lease duration, and refuses if the holder renews. It then replaces the long
    /// lease with the usual one, after which a replica leads.
    ForceUnlock(ForceUnlock),
    /// Runs as a sidecar of `run --lifeline`, and frees the lock as soon as that process dies.
    Guard(Guard),
    /// Prints the version.
    Version,
    /// Prints a script that completes commands and flags in a shell.
    Completion { shell: clap_complete::Shell },
    #[command(skip)]
    Legacy(Legacy),
}

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// The lock's namespace. Default: the context's or the Pod's.
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// The kubeconfig to use. Default: as kubectl finds it, else the Pod's service account.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// The kubeconfig's context.
    #[arg(long)]
    context: Option<String>,
    /// Where the pod's token, ca.crt and namespace are.
    #[arg(long, value_name = "DIR")]
    pub service_account_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Lock")]
pub struct Place {
    /// The lock's name.
    #[arg(long)]
    pub name: String,
    /// leases, configmaps, endpoints, configmapsleases or endpointsleases.
    #[arg(long, default_value = "leases", value_name = "KIND")]
    pub lock: LockKind,
}

#[derive(Args)]
#[command(next_help_heading = "Lock")]
pub struct Lock {
    #[command(flatten)]
    pub place: Place,
    /// This replica's name in the lock. Default: the host's name and a random suffix.
    #[arg(long, value_parser = expanded)]
    pub identity: Option<String>,
    /// How long others wait for a silent leader.
    #[arg(long, default_value = "15s", value_parser = parse_duration, value_name = "D")]
    lease_duration: Duration,
    /// How long a term lasts with no renewal.
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "D")]
    renew_deadline: Duration,
    /// The time between renewals.
    #[arg(long, default_value = "2s", value_parser = parse_duration, value_name = "D")]
    retry_period: Duration,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "Candidate")]
pub struct Candidate {
    /// The highest number leads.
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    pub priority: Option<i64>,
    /// Our address, which others learn while we lead.
    #[arg(long, value_parser = expanded, value_name = "TEXT")]
    pub advertise: Option<String>,
    /// Turns deputies on, and listens for other replicas at this UDP address. A deputy is a follower that stays in
    /// touch with the leader. The leader can then work through an outage of the API server, and a deputy replaces a
    /// lost leader in seconds. With only :PORT, the IP comes from the variable POD_IP.
    #[arg(long, value_name = "IP:PORT")]
    pub deputies: Option<String>,
    /// With --deputies: how long a deputy waits for a silent leader, in place of the lease duration. Default: 3s.
    #[arg(long, value_parser = parse_duration, value_name = "D")]
    pub failover: Option<Duration>,
    /// With --deputies: the length of an outage of the API server that the leader is sure to work through. Default: 3m.
    #[arg(long, value_parser = parse_duration, value_name = "D")]
    pub ride_out: Option<Duration>,
    /// A Service with no selector, whose traffic goes to the leader.
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Our address in that Service. Default: POD_IP.
    #[arg(long, value_name = "IP")]
    pub pod_ip: Option<IpAddr>,
    /// Record Kubernetes Events on the lock, or on a member's Lease.
    #[arg(long)]
    pub events: bool,
    /// A command, or an http:// URL, that must succeed for this replica to lead.
    ///
    /// One failed check ends a term. A URL succeeds with a status under 400. A command is split into words as a shell would
    /// split it, but no shell runs it. So a pipe, a redirection or a variable is refused, unless you write --check "sh -c
    /// 'role | grep -q primary'". With RUST_LOG=debug, the log shows the end of the check's output when it begins to fail.
    #[arg(long, value_name = "COMMAND")]
    pub check: Option<Check>,
    /// The time between checks.
    #[arg(long, default_value = "2s", value_parser = above_zero, value_name = "D")]
    pub check_interval: Duration,
    /// A check that takes longer has failed.
    #[arg(long, default_value = "5s", value_parser = above_zero, value_name = "D")]
    pub check_timeout: Duration,
    /// Where to serve who leads, the probes and /metrics. A bare :PORT is on loopback. Default: 127.0.0.1:4040 for serve,
    /// and nowhere for run.
    #[arg(long, value_name = "ADDRESS")]
    pub http: Option<String>,
    /// How long an HTTP client may work after it was told that this replica leads. A handover waits this long.
    /// Default: 1s, or less if the timing is too short for that.
    ///
    /// A value that a healthy term cannot promise is refused: over 7.5s at the default timing, or over 1.6s with --deputies.
    #[arg(long, value_parser = above_zero, value_name = "D")]
    pub valid_for: Option<Duration>,
    #[command(flatten)]
    pub lock: Lock,
}

#[derive(Args)]
pub struct Run {
    /// How long the command has to stop, from its stop signal to SIGKILL. Default: 30s, but no limit when `run` itself is
    /// told to stop. Whoever told it then does the killing, as the kubelet does after the Pod's grace period.
    #[arg(long, value_parser = parse_duration, value_name = "D")]
    pub grace: Option<Duration>,
    /// The signal that the command gets when it must stop. If `run` itself gets this signal, it stops the command and
    /// exits.
    ///
    /// When `run` gets SIGQUIT, the command gets SIGQUIT in place of this signal. So an nginx image stops in good order when
    /// its Pod is deleted, but it needs --stop-signal QUIT to do so at a transfer too.
    #[arg(long, default_value = "TERM", value_parser = signals::parse, value_name = "NAME")]
    pub stop_signal: i32,
    /// Send the stop signal to the command alone, and not to its descendants too. They can then work until the grace is
    /// over.
    #[arg(long)]
    pub stop_command_only: bool,
    /// If no renewal succeeds within --renew-deadline, the command is killed with no --grace. It gets the stop signal this
    /// long before that kill, so an outage of the API server stops it that much sooner. 0 turns the notice off. Default:
    /// a fifth of --renew-deadline, or 800ms with --deputies at the default timing. A job, and a command that has read
    /// from a pipe, get none by default.
    ///
    /// If a renewal still succeeds during the notice, `run` starts the command again with the same token. The notice can be
    /// 7.5s at most at the default timing, and 800ms with --deputies. A longer one would stop the command between two
    /// ordinary renewals.
    #[arg(long, value_parser = parse_duration, value_name = "D")]
    pub notice: Option<Duration>,
    /// Pass standard input on to the command. A terminal is passed on only if `run` is in its foreground.
    ///
    /// The command never starts on only the rest of its input. Once it has read from a pipe or a socket, it is not started
    /// again, and `run` exits with 1 if the term ends. From a file, each start reads from where the first one did.
    ///
    /// If `run` leaves a terminal's foreground, the command is suspended until `fg`. The command has no controlling terminal.
    /// So a prompt on standard input works, and a prompt on /dev/tty, such as sudo's, fails at once.
    #[arg(long, action = Set, num_args = 0..=1, require_equals = true, value_parser = switch, value_name = "BOOL")]
    #[arg(default_value = "true", default_missing_value = "true")]
    pub stdin: bool,
    /// Wait for the lock, and run the command once. Exit with 1 if a signal or a lost lock keeps the command from
    /// finishing.
    #[arg(long, conflicts_with = "no_wait")]
    pub job: bool,
    /// As --job, but do not wait: exit with 75 if another replica is alive and leads.
    #[arg(long)]
    pub no_wait: bool,
    /// A directory, such as an emptyDir, in which `run` keeps a file that shows whether it and the command are alive.
    /// If both die, the lock is freed at once: by `kube-elect guard` in a sidecar, or else by `run` when it restarts.
    #[arg(long, value_name = "DIR")]
    pub lifeline: Option<PathBuf>,
    /// Free the lock only this long after the crash, so that the command's last requests can land first. Set it if your
    /// database does not check the fencing token.
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "D")]
    pub lifeline_delay: Duration,
    /// The program and its arguments. No shell is used.
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub candidate: Candidate,
}

#[derive(Args)]
pub struct Serve {
    /// Join a group that shares this many shards, in place of campaigning for a lock. GET /shards then gives ours.
    #[arg(long, value_name = "N", conflicts_with_all = ["priority", "deputies", "failover", "ride_out", "service", "pod_ip"])]
    pub shards: Option<usize>,
    /// The most shards that this replica owns. With --cap 1 on every replica, --shards 3 lets three replicas work at
    /// once.
    #[arg(long, value_name = "N", requires = "shards")]
    pub cap: Option<usize>,
    /// With --shards: keep a rolling update safe when it changes the count, or goes from one leader to shards or back.
    /// The new replicas then own nothing until the old ones have stopped.
    #[arg(long, action = Set, num_args = 0..=1, require_equals = true, value_parser = switch, value_name = "BOOL")]
    #[arg(default_value = "true", default_missing_value = "true", requires_if("true", "shards"))]
    pub rolling: bool,
    #[command(flatten)]
    pub candidate: Candidate,
}

#[derive(Args)]
#[command(after_long_help = STATUS_NOTE)]
pub struct Status {
    /// Show only the lock or group of this name.
    #[arg(value_name = "NAME", conflicts_with_all = ["name", "all_namespaces"])]
    bare_name: Option<String>,
    /// The same as NAME.
    #[arg(long)]
    name: Option<String>,
    /// leases, configmaps or endpoints. configmapsleases and endpointsleases show as their Lease.
    #[arg(long, default_value = "leases", value_name = "KIND")]
    pub lock: LockKind,
    /// The locks of every namespace.
    #[arg(long, short = 'A', conflicts_with = "name")]
    pub all_namespaces: bool,
    /// The format.
    #[arg(long, short, default_value = "table")]
    pub output: Format,
    /// Keep running, and print a line for each change.
    #[arg(long, short)]
    pub watch: bool,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "wide")]
    Table,
    Json,
}

#[derive(Args)]
#[command(after_help = TRANSFER_NOTE)]
pub struct Transfer {
    /// The identity that is to lead. Default: any other candidate.
    #[arg(long, value_parser = expanded, value_name = "IDENTITY")]
    pub to: Option<String>,
    /// How long to wait, which includes the time for the old leader's work to stop.
    #[arg(long, default_value = "60s", value_parser = above_zero, value_name = "D")]
    pub timeout: Duration,
    #[command(flatten)]
    pub lock: Lock,
}

#[derive(Args)]
pub struct ForceUnlock {
    /// The identity that holds the lock, as `status` shows it.
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub holder: String,
    /// The lock's name.
    #[arg(long)]
    pub name: String,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Cordon {
    /// The replica's identity, as `status` shows it, or its Pod's name. A default identity ends in a random suffix,
    /// which a restart changes. So the cordon leaves that suffix out, and covers every replica in that Pod.
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub identity: String,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Guard {
    /// The directory that the replica was given as its own --lifeline.
    #[arg(long, value_name = "DIR")]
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
    #[arg(long, value_parser = expanded)]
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
    #[arg(long, hide = true)]
    pub service_account_dir: Option<PathBuf>,
}

/// Refuses a text in which Kubernetes has left a `$(VARIABLE)` as it was.
pub fn expanded(text: &str) -> crate::Result<String> {
    let Some((variable, _)) = text.split_once("$(").and_then(|(_, rest)| rest.split_once(')')) else {
        return Ok(text.to_owned());
    };
    Err(format!(
        "it still holds $({variable}). Kubernetes replaces that only if {variable} is defined in the container's env, \
         before any variable that uses it"
    )
    .into())
}

/// For a switch that is on by default.
fn switch(text: &str) -> crate::Result<bool> {
    Ok(switch_value(text).ok_or("it is a switch: use true or false")?)
}

fn above_zero(text: &str) -> crate::Result<Duration> {
    let span = parse_duration(text)?;
    if span.is_zero() {
        return Err("it must be above zero".into());
    }
    Ok(span)
}

impl Cluster {
    /// As with kubectl, an empty value counts as not given.
    pub fn client(&self) -> Result<Client, Error> {
        let mut builder = Client::builder().interactive(true);
        if let Some(namespace) = self.namespace.as_ref().filter(|name| !name.is_empty()) {
            builder = builder.namespace(namespace);
        }
        if let Some(path) = self.kubeconfig.as_ref().filter(|path| !path.is_empty()) {
            builder = builder.kubeconfig(path);
        }
        if let Some(context) = self.context.as_ref().filter(|name| !name.is_empty()) {
            builder = builder.context(context);
        }
        if let Some(dir) = &self.service_account_dir {
            builder = builder.service_account_dir(dir);
        }
        builder.build()
    }
}

impl Lock {
    pub fn timing(&self) -> Result<Timing, Error> {
        Timing::new(self.lease_duration, self.renew_deadline, self.retry_period)
    }

    pub fn builder(&self) -> Result<Builder, Error> {
        let builder = Elector::builder(&self.place.name).timing(self.timing()?).lock_kind(self.place.lock);
        match &self.identity {
            Some(identity) => Ok(builder.identity(identity)),
            None => Ok(builder),
        }
    }
}

impl Run {
    /// Whether the command runs once at most.
    pub fn is_once(&self) -> bool {
        self.job || self.no_wait
    }
}

impl Status {
    pub fn name(&self) -> Option<&str> {
        self.bare_name.as_deref().or(self.name.as_deref())
    }
}
