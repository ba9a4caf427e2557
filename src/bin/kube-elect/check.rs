//! `--check`: what must succeed for this replica to lead.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use kube_elect::Handle;
use rustix::process::{Pid, Signal, kill_process_group};

#[derive(Clone)]
pub enum Check {
    Url(ureq::http::Uri),
    Command(Vec<String>),
}

impl FromStr for Check {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("http://") {
            text.parse().map(Self::Url).map_err(|error| format!("it is no URL: {error}"))
        } else if text.starts_with("https://") {
            Err("only http:// is supported: check an https:// URL with a command, such as curl --fail"
                .to_owned())
        } else {
            let words = shlex::split(text).filter(|words| !words.is_empty());
            words.map(Self::Command).ok_or_else(|| "it is empty, or a quote is not closed".to_owned())
        }
    }
}

impl Check {
    /// Pauses the elector whenever the check fails, and resumes it when that succeeds. `passed` is the
    /// result so far.
    pub fn repeat(&self, elector: &Handle, mut passed: bool, interval: Duration, timeout: Duration) {
        loop {
            std::thread::sleep(interval);
            match self.run(timeout) {
                Ok(()) if !std::mem::replace(&mut passed, true) => {
                    elector.resume();
                    log::info!("the check succeeds, so this replica may lead");
                }
                Err(cause) if std::mem::replace(&mut passed, false) => fail(elector, &cause),
                _ => {}
            }
        }
    }

    pub fn run(&self, timeout: Duration) -> Result<(), String> {
        let words = match self {
            Self::Command(words) => words,
            Self::Url(url) => {
                // As a kubelet's probe does: no proxy, and any status under 400 is a success.
                let config =
                    ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(timeout));
                return config.build().new_agent().get(url).call().map(drop).map_err(|error| match error {
                    ureq::Error::Timeout(_) => format!("no answer within {timeout:?}"),
                    error => error.to_string(),
                });
            }
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut child, started) =
            (command.process_group(0).spawn().map_err(|error| error.to_string())?, Instant::now());
        loop {
            match child.try_wait().map_err(|error| error.to_string())? {
                Some(status) => return status.success().then_some(()).ok_or_else(|| status.to_string()),
                None if started.elapsed() < timeout => std::thread::sleep(
                    (started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
                ),
                None => {
                    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                    // One that is stuck in the kernel must not hold up the verdict.
                    let _ = std::thread::Builder::new().spawn(move || child.wait());
                    return Err(format!("no result within {timeout:?}"));
                }
            }
        }
    }
}

pub fn fail(elector: &Handle, cause: &str) {
    elector.pause();
    log::warn!("the check failed ({cause}), so this replica stays out of the election");
}
