//! A service as it runs in production: probes, metrics, Events and a clean shutdown on SIGTERM.
//! `service.yaml` deploys it.

mod support;

use std::time::Duration;

use kube_elect::Identity;
use kube_elect::http::Probes;
use support::{Flags, Result};

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run() -> Result {
    let mut address = "127.0.0.1:8080".to_owned();
    let flags = Flags::parse("service [FLAGS]\n  --listen 127.0.0.1:8080", |flag, value| {
        match flag {
            "listen" => address = value.text()?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let mut builder = flags.elector(Some("service"))?.client(flags.client()?).record_events("service");
    if std::env::var_os("POD_NAME").is_some() {
        builder = builder.identity(Identity::pod_name());
    }
    // It starts only once the port is open, so that a replica which cannot be probed never leads.
    let elector = builder.build()?;
    let probes = Probes::new(&elector).serve(&address)?;
    elector.shutdown_on_signals()?;
    elector.start();
    println!("listening {}", probes.address());

    elector.run(|term| -> Result {
        println!("leading token={}", term.token());
        // The work that must not run twice goes in this loop.
        while term.sleep(Duration::from_secs(1)) {}
        println!("stopped reason={}", term.wait());
        Ok(())
    })?;
    elector.join()?;
    Ok(())
}
