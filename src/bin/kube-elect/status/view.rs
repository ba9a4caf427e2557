//! The objects that `status --watch` shows. It says so when they may be out of date.

use std::time::Duration;

use kube_elect::controller::{Api, Change, Informer, Object};
use kube_elect::crossbeam_channel::Receiver;
use serde_json::Value;

use crate::Result;

const FIRST_SYNC: Duration = Duration::from_secs(15);
const CONFIRMATION: Duration = Duration::from_secs(5);

pub struct LiveList {
    api: Api<Value>,
    informer: Informer<Value>,
    changes: Receiver<Change<Value>>,
    /// Why the informer has to be replaced.
    doubt: Option<String>,
}

impl LiveList {
    pub fn open(api: Api<Value>) -> Result<Self> {
        let informer = Informer::spawn(api.clone())?;
        informer.wait_for_sync(FIRST_SYNC)?;
        Ok(Self { api, changes: informer.subscribe()?, informer, doubt: None })
    }

    /// All objects, after the next change or a second: a holder that dies makes no change. It blocks for as long
    /// as they are known to be stale.
    pub fn next(&mut self) -> Result<Vec<Object<Value>>> {
        let _ = self.changes.recv_timeout(Duration::from_secs(1));
        // The longer the list, the more changes are taken in at once.
        std::thread::sleep(Duration::from_micros(50) * self.informer.list().len() as u32);
        while self.changes.try_recv().is_ok() {}
        // A watch that the server has ended is open again within moments.
        let trouble = || {
            self.informer.health().or_else(|_| (std::thread::sleep(CONFIRMATION), self.informer.health()).1)
        };
        if let Some(doubt) = self.doubt.clone().or_else(|| Some(trouble().err()?.to_string())) {
            log::warn!("what is shown may be stale: {doubt}");
            self.informer = Informer::spawn(self.api.clone())?;
            self.informer.wait_for_sync(Duration::MAX)?;
            self.changes = self.informer.subscribe()?;
            self.doubt = None;
            log::info!("the server answers, so what is shown from here on is current");
        }
        Ok(self.informer.list())
    }

    /// Whether the server has the same version of this object as we have.
    pub fn confirm(&mut self, namespace: &str, name: &str) -> bool {
        // A list, since watching needs no `get`.
        let api = self.api.in_namespace(namespace).field_selector(&format!("metadata.name={name}"));
        let ours = self.informer.get(Some(namespace), name).map(|object| Value::clone(&object));
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        self.doubt = match api.timeout(CONFIRMATION).list() {
            Ok(theirs) if theirs.first().map(version) == ours.as_ref().map(version) => None,
            Ok(_) => Some("the watch has stopped delivering changes".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        self.doubt.is_none()
    }
}
