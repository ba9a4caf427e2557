//! Backups of the store, and restores.

use std::collections::BTreeMap;
use std::time::Duration;

use super::balancer::Sickness;
use super::checks::Tampering;
use super::server::Key;
use super::world::{Pid, World};
use crate::format::record::Stored;

#[derive(Clone, Default)]
pub struct Backup {
    objects: BTreeMap<Key, Stored>,
    revision: u64,
    /// When each claim was written, and by whom. A replica that has seen none of what is undone counts from then.
    changed: BTreeMap<Key, (Duration, Option<Pid>)>,
}

impl World {
    pub fn back_up(&self) -> Backup {
        Backup {
            objects: self.server.objects.clone(),
            revision: self.server.revision,
            changed: self.checks.changed.clone(),
        }
    }

    /// As with `etcdutl snapshot restore --bump-revision`: the objects go back, and new versions go on rising.
    pub fn restore(&mut self, backup: &Backup) {
        self.replace_objects(backup);
        self.break_all_watches();
    }

    /// The same, but new versions go on from the backup's.
    pub fn restore_with_revision(&mut self, backup: &Backup) {
        self.restore(backup);
        self.lower_revision(backup);
    }

    /// The same, under servers that are restarted only after `span`.
    pub fn restore_under_running_servers(&mut self, backup: &Backup, span: Duration) {
        for index in 0..self.servers.len() {
            self.sicken_server(index, Sickness::Ahead, span);
        }
        self.replace_objects(backup);
        self.lower_revision(backup);
    }

    pub fn break_all_watches(&mut self) {
        for node in 0..self.nodes.len() {
            self.break_watches(node, false);
        }
    }

    fn lower_revision(&mut self, backup: &Backup) {
        self.server.revision = backup.revision;
        self.checks.forget_versions();
    }

    fn replace_objects(&mut self, backup: &Backup) {
        self.log(format_args!("server goes back to v{}", backup.revision));
        self.server.revision += 1;
        let keys = Vec::from_iter(self.server.objects.keys().chain(backup.objects.keys()).copied());
        for object in keys {
            if self.server.version(object) != backup.objects.get(&object).map(Stored::version) {
                // One who has not seen the claim that is undone cannot know of it, just as after a deletion.
                self.checks.tamperings.push(Tampering {
                    object,
                    version: self.server.revision,
                    erased: true,
                });
            }
        }
        self.vacancies.note_storm(self.now);
        self.server.objects = backup.objects.clone();
        self.server.previous.clear();
        self.checks.changed = backup.changed.clone();
    }
}
