//! `--check`: what must succeed for this replica to lead.

mod command;
mod words;

use std::str::FromStr;
use std::time::Duration;

use crate::supervisor;

#[derive(Clone)]
pub enum Check {
    Url(ureq::http::Uri),
    Command(Vec<String>),
}

pub struct CheckFailure {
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
    /// Fails if the check names a program that cannot be run.
    pub fn find_program(&self) -> crate::Result {
        if let Self::Command(words) = self {
            supervisor::find_program(words[0].as_ref()).map_err(|(_, cause)| format!("--check: {cause}"))?;
        }
        Ok(())
    }

    /// Runs the check once, and then again and again on a thread. Whenever its result turns, `obey` is told whether it
    /// passes.
    pub fn start(
        self,
        interval: Duration,
        timeout: Duration,
        obey: impl Fn(bool) + Send + 'static,
    ) -> crate::Result {
        let first = self.run(timeout);
        if let Err(failure) = &first {
            fail(&obey, failure);
        }
        let passed = first.is_ok();
        std::thread::Builder::new().spawn(move || self.repeat(&obey, passed, interval, timeout))?;
        Ok(())
    }
    /// `passed` is the result so far.
    fn repeat(&self, obey: &dyn Fn(bool), mut passed: bool, interval: Duration, timeout: Duration) {
        loop {
            std::thread::sleep(interval);
            let result = self.run(timeout);
            match &result {
                Ok(()) if !passed => {
                    obey(true);
                    log::info!("the check succeeds, so this replica may lead");
                }
                Err(failure) if passed => fail(obey, failure),
                _ => {}
            }
            passed = result.is_ok();
        }
    }

    pub fn run(&self, timeout: Duration) -> Result<(), CheckFailure> {
        let mut output = Vec::new();
        match self {
            Self::Command(words) => command::run(words, timeout, &mut output),
            Self::Url(url) => get(url, timeout),
        }
        .map_err(|cause| CheckFailure { cause, output })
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

fn fail(obey: &dyn Fn(bool), CheckFailure { cause, output }: &CheckFailure) {
    obey(false);
    log::warn!("the check failed ({cause}), so this replica stays out of the election");
    if !output.is_empty() {
        log::debug!("the check's output ended with: {}", String::from_utf8_lossy(output).trim_end());
    }
}
