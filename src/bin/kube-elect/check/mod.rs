//! `--check`: what must succeed for this replica to lead.

mod command;
mod words;

use std::str::FromStr;
use std::time::Duration;

use kube_elect::Handle;

#[derive(Clone)]
pub enum Check {
    Url(ureq::http::Uri),
    Command(words::Words),
}

pub struct Failure {
    cause: String,
    /// The end of what a command printed. It is kept only if the log would show it.
    output: Vec<u8>,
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
            words::split(text).map(Self::Command)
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
                Err(failure) if std::mem::replace(&mut passed, false) => fail(elector, &failure),
                _ => {}
            }
        }
    }

    pub fn run(&self, timeout: Duration) -> Result<(), Failure> {
        let mut output = Vec::new();
        match self {
            Self::Command(words) => command::run(&words.all, timeout, &mut output),
            Self::Url(url) => get(url, timeout),
        }
        .map_err(|cause| Failure { cause, output })
    }

    pub fn doubtful_word(&self) -> Option<&str> {
        if let Self::Command(words) = self { words.doubtful.as_deref() } else { None }
    }
}

/// As a kubelet's probe does: no proxy, and any status under 400 is a success.
fn get(url: &ureq::http::Uri, timeout: Duration) -> Result<(), String> {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(timeout));
    config.build().new_agent().get(url).call().map(drop).map_err(|error| match error {
        ureq::Error::Timeout(_) => format!("no answer within {timeout:?}"),
        error => error.to_string(),
    })
}

pub fn fail(elector: &Handle, Failure { cause, output }: &Failure) {
    elector.pause();
    log::warn!("the check failed ({cause}), so this replica stays out of the election");
    if !output.is_empty() {
        log::debug!("the check's output ended with: {}", String::from_utf8_lossy(output).trim_end());
    }
}
