//! Finds the kubeconfig files as kubectl does, and picks the context.

mod entry;
mod files;
mod reread;
mod resolve;

use std::path::PathBuf;

pub use self::files::Choice;
use self::files::Files;
use self::reread::Loaded;
use super::Access;
use crate::Error;

pub enum Found {
    Access(Box<Access>),
    /// No file chooses a context, for this reason.
    Nothing(String),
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
        let access = Access { kubeconfig: Some(Box::new(loaded)), ..selection.resolve(self.plugins)? };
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
