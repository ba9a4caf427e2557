//! What the examples share: their common flags and a logger.
#![allow(dead_code, reason = "each example uses a part")]

use std::process::ExitCode;
use std::time::Duration;

use kube_elect::{Builder, Client, ClientBuilder, Elector, LockKind, Timing, parse_duration};
use lexopt::{Arg, Parser, ValueExt};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const COMMON_FLAGS: &str = "  --name NAME  --namespace NAMESPACE  --identity TEXT  --lock KIND
  --kubeconfig FILE  --context NAME  --service-account-dir DIR
  --lease-duration 15s  --renew-deadline 10s  --retry-period 2s";

/// Logs to standard error at the level in `RUST_LOG`, and prints the error that ends `run`.
pub fn main(run: fn() -> Result) -> ExitCode {
    let level = std::env::var("RUST_LOG").ok().and_then(|level| level.parse().ok());
    log::set_max_level(level.unwrap_or(log::LevelFilter::Warn));
    let _ = log::set_logger(&Stderr);
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Another program chose the text, and must not be able to forge a line with it.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[derive(Default)]
pub struct Flags {
    name: Option<String>,
    identity: Option<String>,
    client: ClientBuilder,
    pub timing: Timing,
    lock: LockKind,
    /// What is left: arguments that are no flags.
    pub rest: Vec<std::ffi::OsString>,
}

/// The value of the flag that was just read.
pub struct Value<'a>(&'a mut Parser);

impl Flags {
    /// `own` is given each flag that is not a common one, and says whether it knows it.
    pub fn parse(usage: &str, mut own: impl FnMut(&str, Value<'_>) -> Result<bool>) -> Result<Self> {
        let mut flags = Self::default();
        let mut parser = Parser::from_env();
        let timing = Timing::default();
        let mut durations = [timing.lease_duration(), timing.renew_deadline(), timing.retry_period()];
        while let Some(arg) = parser.next()? {
            let flag = match arg {
                Arg::Long("help") | Arg::Short('h') => {
                    println!("usage: {usage}\n{COMMON_FLAGS}");
                    std::process::exit(0);
                }
                Arg::Long(flag) => flag.to_owned(),
                Arg::Value(value) if usage.contains(" -- ") => {
                    flags.rest.push(value);
                    continue;
                }
                _ => return Err(arg.unexpected().into()),
            };
            let mut read = || -> Result {
                let value = Value(&mut parser);
                let client = flags.client.clone();
                match flag.as_str() {
                    "name" => flags.name = Some(value.text()?),
                    "identity" => flags.identity = Some(value.text()?),
                    "lock" => flags.lock = value.text()?.parse()?,
                    "namespace" => flags.client = client.namespace(value.text()?),
                    "service-account-dir" => flags.client = client.service_account_dir(value.0.value()?),
                    #[cfg(feature = "kubeconfig")]
                    "kubeconfig" => flags.client = client.kubeconfig(value.0.value()?),
                    #[cfg(feature = "kubeconfig")]
                    "context" => flags.client = client.context(value.text()?),
                    "lease-duration" => durations[0] = value.duration()?,
                    "renew-deadline" => durations[1] = value.duration()?,
                    "retry-period" => durations[2] = value.duration()?,
                    _ if own(&flag, value)? => {}
                    _ => return Err("no such flag: see --help".into()),
                }
                Ok(())
            };
            read().map_err(|error| format!("--{flag}: {error}"))?;
        }
        flags.timing = Timing::new(durations[0], durations[1], durations[2])?;
        Ok(flags)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(self.client.clone().build()?)
    }

    /// With no `default_name`, `--name` is required.
    pub fn elector(&self, default_name: Option<&str>) -> Result<Builder> {
        let name = self.name.as_deref().or(default_name).ok_or("--name is required: it names the lock")?;
        let builder = Elector::builder(name).timing(self.timing).lock_kind(self.lock);
        Ok(self.identity.iter().fold(builder, Builder::identity))
    }

    #[cfg(feature = "shards")]
    pub fn group(&self, default_name: Option<&str>, count: usize) -> Result<kube_elect::shards::Builder> {
        let name = self.name.as_deref().or(default_name).ok_or("--name is required: it names the group")?;
        if self.lock != LockKind::Leases {
            return Err("--lock: a group uses Leases only".into());
        }
        let builder = kube_elect::shards::Group::builder(name, count).timing(self.timing);
        Ok(self.identity.iter().fold(builder, kube_elect::shards::Builder::identity))
    }
}

impl Value<'_> {
    pub fn text(self) -> Result<String> {
        Ok(self.0.value()?.string()?)
    }

    /// `--flag` is true, and `--flag=false` is false.
    pub fn switch(self) -> Result<bool> {
        Ok(self.0.optional_value().map_or(Ok(true), |value| value.parse())?)
    }

    pub fn duration(self) -> Result<Duration> {
        Ok(parse_duration(&self.text()?)?)
    }

    pub fn period(self) -> Result<Duration> {
        Ok(Some(self.duration()?).filter(|period| !period.is_zero()).ok_or("must be above zero")?)
    }
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{} {}", record.level(), record.args());
    }

    fn flush(&self) {}
}
