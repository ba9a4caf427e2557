//! Finds and merges kubeconfig files by kubectl's rules, and picks the context.

mod entry;
mod reread;
mod resolve;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::entry::KubeconfigEntry;
pub use self::reread::{Loaded, Reread};
use super::{Access, SecretSource, yaml};
use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
    pub plugins: resolve::Plugins,
}

pub enum Found {
    Access(Box<Access>),
    /// No file chooses a context, for this reason.
    Nothing(String),
}

struct File {
    path: PathBuf,
    root: Value,
}

/// Those of the paths that exist.
struct Files {
    files: Vec<File>,
    /// All the paths, for messages.
    list: String,
}

/// One context, with its cluster and its user.
struct Selection<'a> {
    name: String,
    context: KubeconfigEntry<'a>,
    cluster: KubeconfigEntry<'a>,
    /// A missing user is an error only if the server needs one.
    user: Result<Option<KubeconfigEntry<'a>>, Error>,
}

/// The first file to define a name wins.
#[derive(Default)]
struct Merged<'a> {
    list: &'a str,
    current_context: Option<&'a str>,
    entries: HashMap<(&'static str, &'a str), KubeconfigEntry<'a>>,
}

impl Choice {
    pub fn is_explicit(&self) -> bool {
        self.path.is_some() || self.context.is_some()
    }

    pub fn load(&self) -> Result<Found, Error> {
        let paths = self.paths();
        let stamps = reread::stamps(&paths);
        let files = Files::read(self, &paths)?;
        let merged = files.merge()?;
        let list = &files.list;
        let Some(name) = self.context.as_deref().or(merged.current_context) else {
            let why = match (paths.is_empty(), files.files.is_empty()) {
                (true, _) => "neither KUBECONFIG nor a home directory is set".to_owned(),
                (_, true) => format!("there is no kubeconfig at {list}"),
                _ => format!(
                    "kubeconfig {list} has no current-context (choose one with `kubectl config use-context`)"
                ),
            };
            return if self.is_explicit() { Err(Error::invalid(why)) } else { Ok(Found::Nothing(why)) };
        };
        let selection = merged.select(name)?;
        let loaded = Loaded::new(self, &paths, stamps, &selection);
        let access = Access { kubeconfig: Some(loaded), ..selection.resolve(self.plugins)? };
        Ok(Found::Access(Box::new(access)))
    }

    fn paths(&self) -> Vec<PathBuf> {
        match (&self.path, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => {
                std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
            }
            (None, None) => {
                std::env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect()
            }
        }
    }
}

impl Files {
    fn read(choice: &Choice, paths: &[PathBuf]) -> Result<Self, Error> {
        let exists = |path: &&PathBuf| choice.path.is_some() || path.try_exists().unwrap_or(true);
        let files = paths.iter().filter(exists).map(|path| File::read(path)).collect::<Result<_, _>>()?;
        let list = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        Ok(Self { files, list })
    }

    fn merge(&self) -> Result<Merged<'_>, Error> {
        let mut merged = Merged { list: &self.list, ..Merged::default() };
        for file in &self.files {
            merged.add(file)?;
        }
        Ok(merged)
    }
}

impl Selection<'_> {
    fn user_fields(&self) -> Value {
        match &self.user {
            Ok(Some(user)) => user.fields().clone(),
            _ => Value::Null,
        }
    }

    fn resolve(self, plugins: resolve::Plugins) -> Result<Access, Error> {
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
    fn select(&self, name: &str) -> Result<Selection<'a>, Error> {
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

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "apiVersion: v1\nkind: Config\ncurrent-context: c\nx: &a {server: 'https://h:1/p'}\n\
        clusters:\n- name: k\n  cluster:\n    <<: *a\n    certificate-authority-data: YQ==\n    proxy-url: http://p\n\
        contexts:\n- name: c\n  context: {cluster: k, user: u, namespace: n}\n\
        users:\n- name: u\n  user:\n    token: SECRET\n    as: b\n    as-groups: [g]\n    as-user-extra: {k: [v]}\n";

    #[test]
    fn no_edit_of_a_file_panics_or_shows_the_token() {
        const PIECES: &[&str] = &[
            "\n", " ", "\t", ":", "- ", "[", "]", "{", "}", "'", "\"", "&a ", "*a", "<<: ", "!!int ", "!t ",
            "? ", "|", "null", "~", "1e999", "0x", "\u{feff}", "\0", "---\n", "%", "é", "#", ",",
        ];
        let dir = tempfile::tempdir().unwrap();
        let choice = Choice { path: Some(dir.path().join("config")), ..Choice::default() };
        let mut rng = fastrand::Rng::with_seed(1);
        let mut loaded = 0;
        for _ in 0..3000 {
            let mut bytes = SAMPLE.as_bytes().to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                let end = (at + rng.usize(..3)).min(bytes.len());
                bytes.splice(at..end, PIECES[rng.usize(..PIECES.len())].bytes());
            }
            std::fs::write(dir.path().join("config"), &bytes).unwrap();
            match choice.load() {
                Ok(_) => loaded += 1,
                Err(error) => {
                    let message = error.to_string();
                    assert!(!message.contains("SECRET") && message.contains("config"), "{message}");
                }
            }
        }
        assert!((100..2900).contains(&loaded), "{loaded}");
    }
}
