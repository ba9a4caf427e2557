//! The store, with the real server's rules for writes, lists and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::balancer::Sickness;
use super::checks::Tampering;
use super::ms;
use super::network::Request;
use super::trace::Short;
use super::world::{EPOCH, Happening, Pid, World};
use crate::Error;
use crate::election::{GroupChange, Id, Input, Op, Reply, Write};
use crate::error::Kind;
use crate::format::record::{Change, Claim, Stored};
use crate::format::share::{Name, Share};
use crate::lock::annotation::Annotated;
use crate::lock::group_lease::GroupLease;
use crate::lock::lease::Lease;
use crate::lock::object::Format;
use crate::time::Moment;

pub const CONFIG_MAP: Key = Key::ConfigMap;
pub const LEASE: Key = Key::Lease;
/// A group's table is in the Lease of the lock that has its name.
pub const TABLE: Key = Key::Lease;

/// Names an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    ConfigMap,
    Lease,
    /// This node's LeaseCandidate.
    Candidate(usize),
    /// By its id.
    Member(u64),
}

#[derive(Default)]
pub struct Server {
    pub objects: BTreeMap<Key, Stored>,
    pub created: BTreeMap<Key, Duration>,
    /// Those that have ever been deleted.
    pub deleted: BTreeSet<Key>,
    pub revision: u64,
    pub watchers: Vec<Watcher>,
    /// Every request is refused with this.
    pub refusal: Option<Error>,
    /// Requests wait until then, and are served in any order.
    pub frozen_until: Duration,
    /// Writes to this object are forbidden.
    pub read_only: Option<Key>,
    /// Seconds by which the `Date` of an error is wrong, as when a proxy answers.
    pub error_date_offset: i64,
    /// The request that first created each object, to land again after a deletion.
    creations: BTreeMap<Key, Write>,
    /// A cache that lags: each object as it was before its last change.
    pub previous: BTreeMap<Key, Stored>,
}

pub struct Watcher {
    pub pid: Pid,
    pub id: Id,
    /// The index of its API server.
    server: usize,
    /// None for all that have the group's label.
    object: Option<Key>,
    /// Events keep their order.
    busy_until: Duration,
}

impl Key {
    pub fn of(name: Name) -> Self {
        if let Name::Member(id) = name { Self::Member(id) } else { TABLE }
    }

    /// What the group sees of this object: nothing, unless it has the label.
    fn in_group(self, stored: &Stored) -> Option<(Name, Stored)> {
        let json = stored.object.as_ref().filter(|json| !json["metadata"]["labels"].is_null())?;
        match self {
            Self::Member(id) => Some((Name::Member(id), stored.clone())),
            TABLE => Some((
                Name::Table,
                Stored { record: group_format(Name::Table).decode(json), ..stored.clone() },
            )),
            _ => None,
        }
    }

    pub fn format(self) -> Box<dyn Format> {
        match self {
            Self::ConfigMap => Box::new(Annotated::CONFIG_MAP),
            Self::Lease | Self::Candidate(_) => Box::new(Lease),
            Self::Member(id) => Box::new(group_format(Name::Member(id))),
        }
    }
}

impl Server {
    pub fn version(&self, object: Key) -> Option<u64> {
        self.objects.get(&object).map(Stored::version)
    }

    /// The Leases that have the group's label.
    pub fn group(&self) -> BTreeMap<Name, Stored> {
        group_among(&self.objects)
    }
}

fn group_among(objects: &BTreeMap<Key, Stored>) -> BTreeMap<Name, Stored> {
    objects.iter().filter_map(|(key, stored)| key.in_group(stored)).collect()
}

impl World {
    pub fn serve(&mut self, request: Request) {
        let sick_until = self.servers[request.server].hangs_until(self.now, &mut self.rng);
        let hangs_until = self.server.frozen_until.max(sick_until);
        if self.now < hangs_until {
            let wait = hangs_until - self.now + self.up_to(ms(50));
            return self.after(wait, Happening::Arrive(request));
        }
        let Request { pid, id, server, op, sent } = request;
        let Some((object, op)) = op else { return self.list_and_watch(pid, id, server) };
        let version = self.server.version(object);
        let result = match (self.server.refusal.clone(), op) {
            (Some(refusal), _) => Err(refusal),
            (_, Op::Read(_)) => Ok(self.server.objects.get(&object).cloned()),
            _ if self.server.read_only == Some(object) => Err(Error::new(Kind::Forbidden, "read only")),
            (_, Op::Withdraw) => Ok(self.store_json(object, None, false)),
            (_, Op::Stand { previous, renewed }) if previous.as_ref().map(Stored::version) == version => {
                Ok(self.edit(object, |json| json["spec"]["renewTime"] = renewed.into()))
            }
            (_, Op::Write(write)) if write.previous().map(Stored::version) == version => {
                Ok(self.land(pid, sent, object, &write))
            }
            (_, Op::WriteToGroup(name, write)) => self.write_to_group(name, &write),
            (_, Op::Remove(removal)) if Some(removal.version()) == version => {
                Ok(match self.json(object)["metadata"]["finalizers"] {
                    Value::Null => self.store_json(object, None, false),
                    _ => self.edit(object, |json| json["metadata"]["deletionTimestamp"] = "now".into()),
                })
            }
            _ => Err(Error::conflict()),
        };
        let lie =
            if result.is_ok() { self.nodes[pid.node].date_offset } else { self.server.error_date_offset };
        self.reply(pid, id, Reply { result, server_time: Some(self.server_time() / 1_000_000 + lie) });
    }

    pub fn server_time(&self) -> i64 {
        EPOCH + self.now.as_micros() as i64
    }

    /// A node's write to an object that bears its claims.
    fn land(&mut self, pid: Pid, sent: Moment, object: Key, write: &Write) -> Option<Stored> {
        let old = write.previous().map(|old| &*old.record.claim);
        let new = write.record();
        self.checks.asked |= new.ask.is_some();
        if old != Some(&new.claim) {
            self.check_write(pid, object, old.unwrap_or(&Claim::default()), &new.claim);
            self.checks.changed.insert(object, (self.now, Some(pid)));
            // After a deletion, an old creation can land behind a newer claim.
            let latest = self.process(pid).map(|process| process.claims_sent.entry(object).or_default());
            if let Some(latest) = latest {
                *latest = sent.max(*latest);
            }
        }
        if old.is_none() {
            self.server.creations.entry(object).or_insert(write.clone());
        }
        self.apply(object, write)
    }

    /// As in `shards/cluster.rs`, the permit to create the table also replaces one that has no label.
    fn write_to_group(&mut self, name: Name, write: &Write) -> Result<Option<Stored>, Error> {
        let object = Key::of(name);
        let format = group_format(name);
        let present = self.server.objects.get(&object).cloned();
        let is_hidden =
            name == Name::Table && present.as_ref().is_some_and(|lease| object.in_group(lease).is_none());
        let expected = write.previous().map(Stored::version);
        if expected != present.as_ref().map(Stored::version) && !(is_hidden && expected.is_none()) {
            return Err(Error::conflict());
        }
        let old = present.as_ref().map(|lease| format.decode(lease.object.as_ref().unwrap()));
        let new = self.edit(object, |json| format.encode(json, old.as_ref(), write.record()));
        let claim = |lease: &Option<Stored>| lease.as_ref().map(|lease| lease.record.claim.clone());
        if claim(&present) != claim(&new) && name == Name::Table {
            self.checks.changed.insert(object, (self.now, None));
        }
        Ok(new)
    }

    fn apply(&mut self, object: Key, write: &Write) -> Option<Stored> {
        self.edit(object, |json| {
            object.format().encode(json, write.previous().map(Stored::record), write.record())
        })
    }

    pub fn repeat_creation(&mut self, object: Key) {
        let creation =
            self.server.creations.get(&object).cloned().filter(|_| self.server.version(object).is_none());
        creation.map(|creation| self.apply(object, &creation));
    }

    pub fn edit(&mut self, object: Key, edit: impl FnOnce(&mut Value)) -> Option<Stored> {
        let mut json = self.json(object);
        edit(&mut json);
        self.store_json(object, Some(json), false)
    }

    /// For one of a group's Leases. None deletes it.
    pub fn tamper_with(&mut self, object: Key, edit: Option<fn(&mut Value)>) {
        if self.server.objects.contains_key(&object) {
            let mut json = self.json(object);
            self.note_tampering(object, true);
            self.store_json(object, edit.map(|edit| (edit(&mut json), json).1), false);
        }
    }

    /// Writes a claim as another client would, which leaves our annotations alone. None deletes the object.
    pub fn store(&mut self, object: Key, claim: Option<&Claim>, tampering: bool) {
        let json = claim.map(|claim| {
            let mut json = self.json(object);
            let fields = Value::Object(claim.to_fields());
            if object == CONFIG_MAP {
                json["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"] =
                    fields.to_string().into();
                return json;
            }
            for field in ["holderIdentity", "leaseDurationSeconds", "acquireTime", "renewTime"] {
                json["spec"][field] = fields[field].clone();
            }
            json["spec"]["leaseTransitions"] = claim.transitions.into();
            if let Some(key) = &claim.key {
                json["metadata"]["annotations"]["leader.istio.io/holder-key"] = key.as_str().into();
            }
            json
        });
        self.checks.changed.insert(object, (self.now, None));
        if tampering {
            self.note_tampering(object, claim.is_none_or(Claim::is_free));
        }
        self.store_json(object, json, tampering);
        self.note_facts();
    }

    fn json(&self, object: Key) -> Value {
        let stored = self.server.objects.get(&object).and_then(|stored| stored.object.as_deref());
        stored.cloned().unwrap_or_else(|| json!({ "metadata": {} }))
    }

    fn note_tampering(&mut self, object: Key, erased: bool) {
        self.vacancies.note_storm(self.now);
        self.checks.tamperings.push(Tampering { object, version: self.server.revision + 1, erased });
    }

    /// Writes or deletes an object, and tells its watchers.
    fn store_json(&mut self, object: Key, json: Option<Value>, is_tampering: bool) -> Option<Stored> {
        self.server.revision += 1;
        let version = self.server.revision;
        let new = json.map(|json| Stored {
            version,
            record: object.format().decode(&json),
            object: Some(json.into()),
        });
        self.log(format_args!("server {object:x?} is {}", Short(new.as_ref())));
        let old = match &new {
            Some(new) => self.server.objects.insert(object, new.clone()),
            None => {
                self.server.deleted.insert(object);
                self.server.objects.remove(&object)
            }
        };
        if old.is_none() {
            self.server.created.insert(object, self.now);
        }
        self.note_write(
            object,
            [&old, &new].map(|stored| stored.as_ref().map(|stored| &*stored.record.claim)),
        );
        let change = match [&new, &old].map(|stored| object.in_group(stored.as_ref()?)) {
            [Some((name, new)), _] => Some(GroupChange::Changed(name, new)),
            [None, old] => old.map(|(name, _)| GroupChange::Deleted(name, version)),
        };
        for index in 0..self.server.watchers.len() {
            let Watcher { id, object: watched, .. } = self.server.watchers[index];
            let input = match (watched, &change) {
                (Some(watched), _) if watched == object => {
                    Input::Changed(id, new.clone().map_or(Change::Deleted(version), Change::Stored))
                }
                (None, Some(change)) => Input::GroupChanged(id, change.clone()),
                _ => continue,
            };
            self.tell(index, input, is_tampering);
        }
        self.server.previous.extend(old.map(|old| (object, old)));
        new
    }

    /// Tells the check of vacancies which slots were claimed, renewed or released.
    fn note_write(&mut self, object: Key, [old, new]: [Option<&Claim>; 2]) {
        // Taking an expired Lease is neither its member's renewal nor its release.
        let is_taken = new.is_none_or(|new| new.mark.as_ref().is_some_and(|mark| mark.contains("took")));
        match object {
            Key::ConfigMap | Key::Lease if old != new => self.vacancies.note_write(0, self.now),
            Key::Member(_) if !is_taken => {
                let shards =
                    [old, new].into_iter().flatten().filter_map(Share::of).flat_map(|share| share.shards);
                for shard in shards {
                    self.vacancies.note_write(shard, self.now);
                }
            }
            _ => {}
        }
    }

    pub fn open_watch(&mut self, pid: Pid, id: Id, object: Key) {
        self.nodes[pid.node].requests += 1;
        if let Some(error) = self.refusal_to_watch(pid) {
            return self.answer(ms(4), pid, Input::WatchEnded(id, Err(error)));
        } else if self.is_dropped(pid.node) {
            return;
        }
        let (server, connecting) = self.connect();
        let busy_until = self.now + connecting;
        self.server.watchers.push(Watcher { pid, id, server, object: Some(object), busy_until });
        if self.servers[server].sickness(self.now).is_some()
            && let Some(cached) = self.servers[server].cache.get(&object).cloned()
        {
            let present = Input::Changed(id, Change::Stored(cached));
            self.tell_at(self.now, self.server.watchers.len() - 1, present, false);
        }
        let present = self.server.objects.get(&object).cloned();
        let stale =
            self.server.previous.get(&object).cloned().filter(|_| self.rng.u32(0..100) < self.network.late);
        for stored in stale.filter(|_| present.is_some()).into_iter().chain(present) {
            self.tell(self.server.watchers.len() - 1, Input::Changed(id, Change::Stored(stored)), false);
        }
    }

    fn list_and_watch(&mut self, pid: Pid, id: Id, server: usize) {
        let is_wanted = self.process(pid).is_some_and(|process| process.watches.contains(&id));
        if !is_wanted || self.is_dropped(pid.node) || self.nodes[pid.node].loses_lists {
            return;
        }
        let index = self.server.watchers.len();
        self.server.watchers.push(Watcher { pid, id, server, object: None, busy_until: self.now });
        if self.server.refusal.is_none() {
            // A list is checked against etcd, which a cache that is ahead of etcd passes.
            let server = &self.servers[server];
            let sickness = server.sickness(self.now);
            let list = if sickness == Some(Sickness::Ahead) {
                GroupChange::Listed { version: server.cached_revision, objects: group_among(&server.cache) }
            } else {
                GroupChange::Listed { version: self.server.revision, objects: self.server.group() }
            };
            // The server waits up to 3 s for its cache, and then asks etcd.
            let wait = if let Some(Sickness::Lagging(lag)) = sickness { lag.min(ms(3000)) } else { ms(0) };
            self.tell_at(self.now + wait, index, Input::GroupChanged(id, list), false);
        }
        if let Some(error) = self.refusal_to_watch(pid) {
            self.tell(index, Input::WatchEnded(id, Err(error)), false);
            self.server.watchers.pop();
        }
    }

    fn refusal_to_watch(&self, pid: Pid) -> Option<Error> {
        let forbidden =
            (!self.nodes[pid.node].spec.may_watch).then(|| Error::new(Kind::Forbidden, "no watch"));
        forbidden.or(self.server.refusal.clone())
    }

    /// Ends a node's watches, with a word or without.
    pub fn break_watches(&mut self, node: usize, silently: bool) {
        for index in 0..self.server.watchers.len() {
            let Watcher { pid, id, .. } = self.server.watchers[index];
            if pid.node == node && !silently {
                self.tell(index, Input::WatchEnded(id, Err(Error::other("watch broken"))), false);
            }
        }
        self.server.watchers.retain(|watcher| watcher.pid.node != node);
        if let Some(process) = &mut self.nodes[node].process {
            process.account.note_trouble(self.now);
        }
    }

    /// Of a change, which the watch's server has yet to learn of.
    fn tell(&mut self, watcher: usize, input: Input, is_tampering: bool) {
        let learns_at = self.servers[self.server.watchers[watcher].server].learns_at(self.now);
        self.tell_at(learns_at, watcher, input, is_tampering);
    }

    fn tell_at(&mut self, sent: Duration, watcher: usize, input: Input, is_tampering: bool) {
        let pid = self.server.watchers[watcher].pid;
        let due = (sent + self.delay(Some(pid.node))).max(self.nodes[pid.node].cut_until);
        let busy_until = &mut self.server.watchers[watcher].busy_until;
        *busy_until = due.max(*busy_until);
        let delay = *busy_until - self.now;
        self.after(delay, Happening::Input { pid, input, is_tampering });
    }
}

fn group_format(name: Name) -> GroupLease {
    GroupLease { group: "group".to_owned(), name }
}
