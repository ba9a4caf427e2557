//! Typed access to one part of a kubeconfig. Errors name the file, the entry and the field, and
//! never quote a value.

use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::Error;
use crate::credentials::SecretSource;

#[derive(Clone)]
pub struct KubeconfigEntry<'a> {
    file: &'a Path,
    /// As in `user "admin": exec`.
    label: String,
    fields: &'a Value,
}

impl<'a> KubeconfigEntry<'a> {
    pub fn root(file: &'a Path, fields: &'a Value) -> Result<Self, Error> {
        Self { file, label: String::new(), fields }.child("the top level", String::new(), fields)
    }

    /// The body of a list item such as `{name: admin, user: {…}}`.
    pub fn named(&self, kind: &str, name: &str) -> Result<Self, Error> {
        self.child(kind, format!(": {kind} {name:?}"), &self.fields[kind])
    }

    pub fn origin(&self) -> String {
        format!("kubeconfig {}{}", self.file.display(), self.label)
    }

    /// Leaves out the file if it is the other's too.
    pub fn origin_beside(&self, other: &Self) -> String {
        if self.file == other.file { self.label.trim_start_matches(": ").to_owned() } else { self.origin() }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::invalid(problem).context(self.origin())
    }

    pub fn fields(&self) -> &'a Value {
        self.fields
    }

    pub fn raw(&self, field: &str) -> &'a Value {
        &self.fields[field]
    }

    /// None if missing, null or empty, which Go does not tell apart.
    pub fn text(&self, field: &str) -> Result<Option<&'a str>, Error> {
        self.as_text(field, self.raw(field)).map(|text| Some(text).filter(|text| !text.is_empty()))
    }

    pub fn texts(&self, field: &str) -> Result<Vec<&'a str>, Error> {
        self.list(field)?.iter().map(|item| self.as_text(field, item)).collect()
    }

    pub fn flag(&self, field: &str) -> Result<bool, Error> {
        let value = self.raw(field);
        let flag = crate::format::go::boolean(value).or(value.is_null().then_some(false));
        flag.ok_or_else(|| self.error(format_args!("{field} must be true or false, without quotes")))
    }

    pub fn map(&self, field: &str) -> Result<Option<Self>, Error> {
        let value = Some(self.raw(field)).filter(|value| !value.is_null());
        value.map(|value| self.child(field, format!("{}: {field}", self.label), value)).transpose()
    }

    pub fn maps(&self, field: &str) -> Result<Vec<Self>, Error> {
        let item = |(index, item)| self.child(field, format!("{}: {field}[{index}]", self.label), item);
        self.list(field)?.iter().enumerate().map(item).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.fields.as_object().into_iter().flat_map(|fields| fields.keys())
    }

    /// A path relative to this entry's file. As in Go, `..` is resolved in the text.
    pub fn path(&self, path: &str) -> PathBuf {
        if Path::new(path).is_absolute() {
            return path.into();
        }
        let mut clean = PathBuf::new();
        for part in self.file.with_file_name(path).components() {
            match part {
                Component::ParentDir => _ = clean.pop(),
                part => clean.push(part),
            }
        }
        clean
    }

    /// A file named by `field`, or base64 in `field-data`.
    pub fn source(&self, field: &str) -> Result<Option<SecretSource>, Error> {
        match (self.text(field)?, self.text(&format!("{field}-data"))?) {
            (Some(_), Some(_)) => {
                Err(self.error(format_args!("{field} and {field}-data are both set: remove one")))
            }
            (Some(path), None) if path.contains("-----BEGIN") || path.starts_with("LS0tLS1CRUdJ") => {
                Err(self.error(format_args!(
                    "{field} holds PEM data, not a path: put it in {field}-data, as base64"
                )))
            }
            (Some(path), None) => Ok(Some(SecretSource::File(self.path(path)))),
            (None, Some(data)) => match BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()) {
                Ok(bytes) => Ok(Some(SecretSource::Bytes(bytes))),
                Err(_) => {
                    Err(self.error(format_args!("{field}-data is not base64: encode the whole PEM file")))
                }
            },
            (None, None) => Ok(None),
        }
    }

    fn child(&self, field: &str, label: String, fields: &'a Value) -> Result<Self, Error> {
        if !fields.is_object() && !fields.is_null() {
            return Err(
                self.error(format_args!("{field} must hold `key: value` pairs: check the indentation"))
            );
        }
        Ok(Self { file: self.file, label, fields })
    }

    fn list(&self, field: &str) -> Result<&'a [Value], Error> {
        match self.raw(field) {
            Value::Array(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(self.error(format_args!("{field} must be a list: start each item with `- `"))),
        }
    }

    fn as_text(&self, field: &str, value: &'a Value) -> Result<&'a str, Error> {
        match value {
            Value::String(text) => Ok(text),
            Value::Null => Ok(""),
            _ => Err(self.error(format_args!("{field} must be text: put it in quotes"))),
        }
    }
}
