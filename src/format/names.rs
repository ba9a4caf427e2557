//! Kubernetes' rules for names, checked before the server has to.

use crate::Error;

/// A DNS subdomain, as Leases, ConfigMaps and Endpoints require.
pub fn check_name(setting: &str, name: &str) -> Result<(), Error> {
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(refuse(
        setting,
        name,
        "1 to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    ))
}

pub fn check_namespace(setting: &str, namespace: &str) -> Result<(), Error> {
    if namespace.len() <= 63 && is_label(namespace) {
        return Ok(());
    }
    Err(refuse(
        setting,
        namespace,
        "1 to 63 lower-case letters, digits and '-', with a letter or digit at each end",
    ))
}

/// Free text that ends up in records and in other programs' logs.
pub fn check_text(setting: &str, text: &str) -> Result<(), Error> {
    if !text.trim().is_empty() && text.len() <= 1024 && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(refuse(setting, text, "one line of text, of 1 to 1,024 bytes"))
}

fn is_label(label: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !label.is_empty() && label.bytes().all(allowed) && !label.starts_with('-') && !label.ends_with('-')
}

fn refuse(setting: &str, value: &str, rule: &str) -> Error {
    let value: String = value.chars().take(260).collect();
    Error::invalid(format_args!("{setting} {value:?} is not valid: use {rule}"))
}
