//! The group's Leases, with the real server's rules for writes, lists and watches, and the network before it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::world::{Happening, Message, World};
use crate::Error;
use crate::election::group::{Input, Update};
use crate::election::{Death, Id, Reply, Write};
use crate::error::Kind;
use crate::format::record::Stored;
use crate::format::share::{self, Name, Share};
use crate::lock::{Format, Lease};
use crate::shards::GroupLease;
use crate::sim::world::Pid;
use crate::sim::{ms, secs};

#[derive(Default)]
pub struct Server {
    pub leases: BTreeMap<Name, Stored>,
    revision: u64,
    pub watchers: Vec<Watcher>,
    pub refusal: Option<Error>,
    /// A webhook refuses each write to this Lease.
    pub protected: Option<Name>,
    pub table_was_tampered_with: bool,
    /// The members whose Leases were.
    pub tampered: BTreeSet<u64>,
    /// The request that created each member's Lease, to land again after a deletion.
    pub creations: BTreeMap<u64, Write>,
}

pub struct Watcher {
    pub pid: Pid,
    pub id: Id,
    /// Events keep their order.
    busy_until: Duration,
}

pub enum Request {
    Read(Name),
    Write(Name, Write),
    Remove(Name, u64),
    Follow,
}

fn format(name: Name) -> GroupLease {
    GroupLease { group: "group".to_owned(), name }
}

fn is_selected(stored: &Stored) -> bool {
    stored.object.as_ref().is_some_and(|json| !json["metadata"]["labels"].is_null())
}

impl World {
    fn is_dropped(&mut self, node: usize) -> bool {
        self.now < self.nodes[node].cut_until || self.rng.u32(0..100) < self.network.lost
    }

    pub fn send(&mut self, pid: Pid, id: Id, request: Request) {
        self.nodes[pid.node].requests += 1;
        if !std::mem::take(&mut self.nodes[pid.node].lose_next_request) && !self.is_dropped(pid.node) {
            let delay = self.network.delay(&mut self.rng) + self.nodes[pid.node].lag;
            self.after(delay, Happening::Arrive(Some((pid, id)), request));
        }
    }

    pub fn serve(&mut self, from: Option<(Pid, Id)>, request: Request) {
        let version = |name| self.server.leases.get(name).map(Stored::version);
        let result = match (&self.server.refusal, &request) {
            (_, Request::Follow) => return from.into_iter().for_each(|(pid, id)| self.follow(pid, id)),
            (Some(refusal), _) => Err(refusal.clone()),
            (_, Request::Read(name)) => Ok(self.server.leases.get(name).cloned()),
            (_, Request::Write(name, _) | Request::Remove(name, _))
                if self.server.protected == Some(*name) =>
            {
                Err(Error::new(Kind::Forbidden, "protected"))
            }
            (_, Request::Write(name, write)) if version(name) == write.previous().map(Stored::version) => {
                if let (Name::Member(id), None) = (*name, write.previous()) {
                    self.server.creations.entry(id).or_insert(write.clone());
                }
                Ok(self.edit(*name, |json| format(*name).encode(json, None, write.record())))
            }
            (_, Request::Remove(name, expected)) if version(name) == Some(*expected) => {
                let metadata = &self.server.leases[name].object.as_ref().unwrap()["metadata"];
                Ok(if metadata["finalizers"].is_null() {
                    self.store(*name, None)
                } else {
                    self.edit(*name, |json| json["metadata"]["deletionTimestamp"] = "now".into())
                })
            }
            (_, Request::Write(name, _) | Request::Remove(name, _)) => {
                self.log(format_args!(
                    "server conflict on {name:x?} for {:?}",
                    from.map(|(pid, _)| pid.node)
                ));
                Err(Error::conflict())
            }
        };
        if let Some((pid, id)) = from.filter(|(pid, _)| !self.is_dropped(pid.node)) {
            let delay = self.network.delay(&mut self.rng) + self.nodes[pid.node].lag;
            self.after(delay, Happening::To(pid, Message::Reply(id, Reply { result, server_time: None })));
        }
    }

    /// It knows a member's Lease only as an ordinary lock.
    pub fn guard(&mut self, member: u64, rounds: u32) {
        let name = Name::Member(member);
        let as_lock = |stored: &Stored| Stored {
            record: Lease.decode(stored.object.as_ref().unwrap()),
            ..stored.clone()
        };
        let death = Death { elector: format!("{member:016x}") };
        for write in death.release(&[self.server.leases.get(&name).map(as_lock)], 0) {
            self.edit(name, |json| Lease.encode(json, None, write.record()));
        }
        if rounds > 0 {
            self.after(secs(2), Happening::Guard { member, rounds: rounds - 1 });
        }
    }

    /// None deletes the Lease.
    pub fn tamper(&mut self, name: Name, edit: Option<fn(&mut Value)>) {
        self.vacancies.note_storm(self.now);
        match name {
            _ if !self.server.leases.contains_key(&name) => return,
            Name::Table => self.server.table_was_tampered_with = true,
            Name::Member(id) => _ = self.server.tampered.insert(id),
        }
        match edit {
            Some(edit) => self.edit(name, edit),
            None => self.store(name, None),
        };
    }

    pub fn edit(&mut self, name: Name, edit: impl FnOnce(&mut Value)) -> Option<Stored> {
        let old = self.server.leases.get(&name).and_then(|stored| stored.object.as_deref());
        let mut json = old.cloned().unwrap_or_else(|| json!({}));
        edit(&mut json);
        self.store(name, Some(json))
    }

    fn store(&mut self, name: Name, json: Option<Value>) -> Option<Stored> {
        self.server.revision += 1;
        let version = self.server.revision;
        let stored = json.map(|json| Stored {
            version,
            record: format(name).decode(&json),
            object: Some(json.into()),
        });
        let claim = stored.as_ref().map(|stored| &stored.record.claim);
        let summary = claim.map(|claim| (&claim.holder, share::text(claim)));
        self.log(format_args!("server v{version} {name:x?} is {summary:?}"));
        let old = match &stored {
            Some(stored) => self.server.leases.insert(name, stored.clone()),
            None => self.server.leases.remove(&name),
        };
        // Taking an expired Lease is neither its member's renewal nor its release.
        if stored
            .as_ref()
            .is_some_and(|new| !new.record.claim.mark.as_ref().is_some_and(|mark| mark.contains("took")))
        {
            let shares = [&old, &stored].into_iter().flatten().filter_map(|any| Share::of(&any.record.claim));
            shares
                .flat_map(|share| share.shards)
                .for_each(|shard| self.vacancies.note_write(shard, self.now));
        }
        let update = match stored.clone().filter(is_selected) {
            Some(stored) => Update::Changed(name, stored),
            None if old.as_ref().is_some_and(is_selected) => Update::Deleted(name, version),
            None => return stored,
        };
        for index in 0..self.server.watchers.len() {
            self.tell(index, |id| Input::Update(id, update.clone()));
        }
        stored
    }

    fn follow(&mut self, pid: Pid, id: Id) {
        if self.is_dropped(pid.node)
            || self.nodes[pid.node].loses_lists
            || self.nodes[pid.node].feed != Some(id)
            || self.nodes[pid.node].life != pid.life
        {
            return;
        }
        self.server.watchers.push(Watcher { pid, id, busy_until: self.now });
        let index = self.server.watchers.len() - 1;
        if self.server.refusal.is_none() {
            let objects =
                self.server.leases.clone().into_iter().filter(|(_, stored)| is_selected(stored)).collect();
            let version = self.server.revision;
            self.tell(index, |id| Input::Update(id, Update::Listed { version, objects }));
        }
        let forbidden =
            (!self.nodes[pid.node].spec.may_watch).then(|| Error::new(Kind::Forbidden, "no watch"));
        if let Some(error) = self.server.refusal.clone().or(forbidden) {
            self.tell(index, |id| Input::FeedEnded(id, Err(error)));
            self.server.watchers.pop();
        }
    }

    /// Ends a node's watch, with a word or without.
    pub fn break_watch(&mut self, node: usize, silently: bool) {
        for index in 0..self.server.watchers.len() {
            if self.server.watchers[index].pid.node == node && !silently {
                self.tell(index, |id| Input::FeedEnded(id, Err(Error::other("watch broken"))));
            }
        }
        self.server.watchers.retain(|watcher| watcher.pid.node != node);
    }

    fn tell(&mut self, watcher: usize, input: impl FnOnce(Id) -> Input) {
        let due = self.now
            + self.network.delay(&mut self.rng).max(ms(1))
            + self.nodes[self.server.watchers[watcher].pid.node].lag;
        let watcher = &mut self.server.watchers[watcher];
        watcher.busy_until = watcher.busy_until.max(due).max(self.nodes[watcher.pid.node].cut_until);
        let (delay, pid, id) = (watcher.busy_until - self.now, watcher.pid, watcher.id);
        self.after(delay, Happening::To(pid, Message::Input(input(id))));
    }
}
