//! A periodic job with a Kubernetes-style config file: `job examples/job.yaml`.

mod support;

use kube_elect::{Elector, LeaderElectionConfig, parse_duration};
use support::Result;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    interval: String,
    #[serde(default)]
    leader_election: LeaderElectionConfig,
}

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let path = std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("usage: job CONFIG_FILE")?);
    let read = || -> Result<Config> {
        Ok(serde_yaml::from_str(&encoding_rs::UTF_8.decode(&std::fs::read(&path)?).0)?)
    };
    let config = read().map_err(|error| format!("{}: {error}", path.display()))?;
    let interval = parse_duration(&config.interval).map_err(|error| format!("interval: {error}"))?;

    let elector = Elector::builder("job").config(&config.leader_election).spawn()?;
    elector.shutdown_on_signals()?;
    elector.run(|term| -> Result {
        while term.is_active() {
            println!("ran token={}", term.token());
            term.sleep(interval);
        }
        Ok(())
    })?;
    println!("lock {:?}", elector.join()?);
    Ok(())
}
