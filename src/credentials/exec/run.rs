//! Runs an exec plugin once, within a time limit, and reads its answer.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Error;
use crate::credentials::material::bearer;
use crate::credentials::{Material, read_limited, yaml};
use crate::error::Kind;
use crate::format::time::parse_time;
use crate::sys::clock::deadline_after;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{PATIENCE, SMALL_STACK, Threads};

const LARGEST_OUTPUT: u64 = 1 << 20;
/// `0001-01-01T00:00:00Z`, which a Go plugin prints for a time that it has not set.
const GO_ZERO_TIME: i64 = -62_135_596_800_000_000;

pub struct Invocation {
    pub origin: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub api_version: String,
    pub interactive: bool,
    pub install_hint: Option<String>,
    pub timeout: Duration,
}

impl Invocation {
    /// The credential, and when it expires in Unix microseconds.
    pub fn run(&self, stop: &Signal) -> Result<(Material, Option<i64>), Error> {
        self.output(stop).and_then(|output| self.decode(&output)).map_err(|problem| {
            Error::new(
                Kind::Credentials,
                format_args!("{}: {}: {problem}", self.origin, self.command.display()),
            )
        })
    }

    fn output(&self, stop: &Signal) -> Result<Vec<u8>, String> {
        if self.interactive && !io::stdin().is_terminal() {
            return Err(
                "interactiveMode is Always, but there is no terminal: set it to IfAvailable".to_owned()
            );
        }
        // Standard error stays the program's: plugins show login prompts there, and perhaps secrets.
        let mut command = Command::new(self.program());
        command.args(&self.args).envs(self.env.iter().cloned()).stdout(Stdio::piped());
        if !self.interactive {
            command.stdin(Stdio::null());
            #[cfg(unix)]
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        let mut child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if self.command.is_absolute() && self.command.is_file() => {
                "its interpreter was not found: check its first line, and that its line ends are not CRLF"
                    .to_owned()
            }
            io::ErrorKind::NotFound => {
                format!(
                    "not found. {}",
                    self.install_hint.as_deref().unwrap_or("Install it, or correct the command")
                )
            }
            _ => format!("cannot be run: {error}"),
        })?;
        let mut reader = Threads::default();
        let result = self.collect(&mut child, &mut reader, stop);
        if child.try_wait().is_ok_and(|status| status.is_none()) {
            // The whole group, because plugins are often scripts around another program.
            #[cfg(unix)]
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&child),
                rustix::process::Signal::KILL,
            );
            let _ = child.kill();
            let _ = child.wait();
        }
        reader.wait(PATIENCE); // It ends when the plugin's output is closed.
        result
    }

    /// Go finds a bare command on our own `PATH`, where std would look on the one that `env` sets.
    fn program(&self) -> PathBuf {
        let sets_path = self.env.iter().any(|(name, _)| name == "PATH");
        let ours = std::env::var_os("PATH").filter(|_| sets_path).unwrap_or_default();
        let mut places =
            std::env::split_paths(&ours).filter(|dir| dir.is_absolute()).map(|dir| dir.join(&self.command));
        places.find(|place| is_executable(place)).unwrap_or_else(|| self.command.clone())
    }

    fn collect(&self, child: &mut Child, reader: &mut Threads, stop: &Signal) -> Result<Vec<u8>, String> {
        let deadline = deadline_after(self.timeout);
        let too_slow = || {
            format!("gave no answer within {:?}: run it by hand, or raise the plugin timeout", self.timeout)
        };
        let stdout = child.stdout.take();
        let output = Arc::<(Mutex<_>, Signal)>::default();
        let theirs = output.clone();
        let read = move || {
            *lock(&theirs.0) = stdout.map(|stdout| read_limited(stdout, LARGEST_OUTPUT));
            theirs.1.fire();
        };
        reader.spawn("kube-elect-exec", SMALL_STACK, read).map_err(|error| error.to_string())?;
        while !output.1.wait(Duration::from_millis(50)) {
            if Instant::now() >= deadline || stop.has_fired() {
                return Err(too_slow());
            }
        }
        let output = lock(&output.0).take().unwrap_or(Ok(Vec::new()));
        let output = output.map_err(|error| format!("cannot read its output: {error}"))?;
        loop {
            match child.try_wait().map_err(|error| error.to_string())? {
                Some(status) if status.success() => return Ok(output),
                Some(status) => {
                    return Err(format!("failed ({status}): see its standard error, or run it by hand"));
                }
                None if Instant::now() >= deadline || stop.wait(Duration::from_millis(2)) => {
                    return Err(too_slow());
                }
                None => {}
            }
        }
    }

    fn decode(&self, output: &[u8]) -> Result<(Material, Option<i64>), String> {
        let answer =
            yaml::parse(output).map_err(|error| format!("its output is no ExecCredential: {error}"))?;
        if !answer["apiVersion"].is_string() {
            return Err(
                "its output is no ExecCredential: make it print anything else to standard error".to_owned()
            );
        } else if answer["apiVersion"] != self.api_version.as_str() {
            let version = &self.api_version;
            return Err(format!(
                "its output is no ExecCredential of {version}: make the kubeconfig and the plugin agree"
            ));
        }
        let field = |name: &str| answer["status"][name].as_str().filter(|text| !text.is_empty());
        let token = field("token").map(|token| bearer(token.as_bytes())).transpose();
        let mut material =
            Material { authorization: token.map_err(|e| e.to_string())?, ..Material::default() };
        match (field("clientCertificateData"), field("clientKeyData")) {
            (Some(chain), Some(key)) => material.pems.certificate = Some((chain.into(), key.into())),
            (None, None) if material.authorization.is_some() => {}
            _ => return Err("its status holds neither a token nor a certificate with its key".to_owned()),
        }
        let expires = field("expirationTimestamp")
            .map(|time| parse_time(time).ok_or("its expirationTimestamp is not RFC 3339"));
        Ok((material, expires.transpose()?.filter(|&time| time != GO_ZERO_TIME)))
    }
}

fn is_executable(path: &Path) -> bool {
    #[cfg(unix)]
    return path.metadata().is_ok_and(|file| {
        file.is_file() && std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o111 != 0
    });
    #[cfg(not(unix))]
    path.is_file()
}
