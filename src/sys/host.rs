//! What we ask of the system that we run on.

use crate::Error;

/// The file name of this program, cut down to what is safe in a header.
pub fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let safe = name.chars().map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' });
    Some(safe.take(64).collect::<String>())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "unknown".to_owned())
}

pub fn name() -> Option<String> {
    Some(gethostname::gethostname().to_string_lossy().trim().to_owned()).filter(|host| !host.is_empty())
}

/// Names this process's network namespace and this boot. None where the system does not tell, which is all but Linux.
#[cfg(feature = "deputies")]
pub fn network() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()))
}

/// An environment variable that is set and not empty.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn random() -> Result<u64, Error> {
    let mut bytes = [0; 8];
    let filled = getrandom::getrandom(&mut bytes).map(|()| u64::from_ne_bytes(bytes));
    filled.map_err(|error| Error::other(format_args!("the system gives no random numbers: {error}")))
}
