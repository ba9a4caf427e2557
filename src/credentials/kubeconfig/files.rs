//! Reads and merges kubeconfig files by kubectl's rules, and selects a context from them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::entry::KubeconfigEntry;
use super::resolve;
use crate::Error;
use crate::credentials::{Access, SecretSource, yaml};

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
    pub plugins: resolve::Plugins,
}

pub struct File {
    path: PathBuf,
    root: Value,
}

/// Those of the paths that exist.
pub struct Files {
    pub files: Vec<File>,
    /// All the paths, for messages.
    pub list: String,
}

/// One context, with its cluster and its user.
pub struct Selection<'a> {
    pub name: String,
    context: KubeconfigEntry<'a>,
    pub cluster: KubeconfigEntry<'a>,
    /// A missing user is an error only if the server needs one.
    user: Result<Option<KubeconfigEntry<'a>>, Error>,
}

/// The first file to define a name wins.
#[derive(Default)]
pub struct Merged<'a> {
    list: &'a str,
    pub current_context: Option<&'a str>,
    entries: HashMap<(&'static str, &'a str), KubeconfigEntry<'a>>,
}

impl Files {
    pub fn read(choice: &Choice, paths: &[PathBuf]) -> Result<Self, Error> {
        let exists = |path: &&PathBuf| choice.path.is_some() || path.try_exists().unwrap_or(true);
        let files = paths.iter().filter(exists).map(|path| File::read(path)).collect::<Result<_, _>>()?;
        let list = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        Ok(Self { files, list })
    }

    pub fn merge(&self) -> Result<Merged<'_>, Error> {
        let mut merged = Merged { list: &self.list, ..Merged::default() };
        for file in &self.files {
            merged.add(file)?;
        }
        Ok(merged)
    }
}

impl Selection<'_> {
    pub fn user_fields(&self) -> Value {
        match &self.user {
            Ok(Some(user)) => user.fields().clone(),
            _ => Value::Null,
        }
    }

    pub fn resolve(self, plugins: resolve::Plugins) -> Result<Access, Error> {
        resolve::access(&self.context, &self.cluster, self.user, plugins)
    }
}

impl File {
    fn read(path: &Path) -> Result<Self, Error> {
        let bytes =
            SecretSource::File(path.to_owned()).read().map_err(|error| error.context("kubeconfig"))?;
        // Absolute, so that the files it names can be read again after a change of directory.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let root = yaml::parse(&bytes)
            .map_err(|error| error.context(format_args!("kubeconfig {}", path.display())))?;
        Ok(Self { path, root })
    }
}

impl<'a> Merged<'a> {
    pub fn select(&self, name: &str) -> Result<Selection<'a>, Error> {
        let context = self.find("context", name)?;
        let cluster = self.find("cluster", context.text("cluster")?.unwrap_or_default())?;
        let user = match context.text("user")? {
            Some(name) => self.find("user", name).map(Some),
            None => Ok(self.entries.get(&("user", "")).cloned()),
        };
        Ok(Selection { name: name.to_owned(), context, cluster, user })
    }

    fn find(&self, kind: &'static str, name: &str) -> Result<KubeconfigEntry<'a>, Error> {
        self.entries.get(&(kind, name)).cloned().ok_or_else(|| {
            Error::invalid(format_args!(
                "kubeconfig {}: there is no {kind} {name:?}; add it, or choose another context \
                 (`kubectl config get-contexts` lists them)",
                self.list
            ))
        })
    }

    fn add(&mut self, file: &'a File) -> Result<(), Error> {
        let root = KubeconfigEntry::root(&file.path, &file.root)?;
        for (field, expected) in [("kind", "Config"), ("apiVersion", "v1")] {
            if root.text(field)?.is_some_and(|found| found != expected) {
                return Err(root.error(format_args!("{field} is not {expected}: is this the right file?")));
            }
        }
        self.current_context = self.current_context.or(root.text("current-context")?);
        for (list, kind) in [("clusters", "cluster"), ("users", "user"), ("contexts", "context")] {
            let mut names = HashSet::new();
            for item in root.maps(list)? {
                let name = item.text("name")?.unwrap_or_default();
                if !names.insert(name) {
                    return Err(
                        root.error(format_args!("two {list} are named {name:?}: rename or remove one"))
                    );
                }
                let entry = item.named(kind, name)?;
                self.entries.entry((kind, name)).or_insert(entry);
            }
        }
        Ok(())
    }
}
