//! The store, with the real server's rules for writes and watches, and the network in front of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::checks::Tampering;
use super::ms;
use super::trace::Short;
use super::world::{EPOCH, Happening, Input, Pid, World};
use crate::Error;
use crate::election::{Id, News, Op, Reply};
use crate::error::Kind;
use crate::format::record::{Claim, Record, Stored};
use crate::lock::{Annotated, Format, Lease};
use crate::time::Moment;

pub const CONFIG_MAP: usize = 0;
pub const LEASE: usize = 1;
/// Node `n`'s LeaseCandidate is object `CANDIDATES + n`.
pub const CANDIDATES: usize = 2;

#[derive(Default)]
pub struct Server {
    pub objects: BTreeMap<usize, Stored>,
    pub created: BTreeMap<usize, Duration>,
    pub revision: u64,
    pub watchers: Vec<Watcher>,
    /// Every request is refused with this.
    pub refusal: Option<Error>,
    /// Writes to this object are forbidden.
    pub read_only: Option<usize>,
    /// Seconds by which the `Date` of an error is wrong, as when a proxy answers.
    pub error_date_offset: i64,
    /// A cache that lags: the lock as it was before its last change.
    previous: BTreeMap<usize, Stored>,
}

pub struct Watcher {
    pub pid: Pid,
    pub id: Id,
    object: usize,
    /// Events keep their order.
    busy_until: Duration,
}

#[derive(PartialEq)]
pub struct Network {
    pub latency: Duration,
    /// In percent, for requests and replies each.
    pub lost: u32,
    pub late: u32,
}

pub struct Request {
    pub pid: Pid,
    pub id: Id,
    pub object: usize,
    pub op: Op,
    /// On the sender's clock.
    pub sent: Moment,
}

impl Default for Network {
    fn default() -> Self {
        Self { latency: ms(2), lost: 0, late: 0 }
    }
}

impl Network {
    pub fn delay(&self, rng: &mut fastrand::Rng) -> Duration {
        let longest = if rng.u32(0..100) < self.late { ms(25_000) } else { self.latency / 4 };
        self.latency + Duration::from_micros(rng.u64(0..=longest.as_micros() as u64))
    }
}

impl World {
    pub fn delay(&mut self) -> Duration {
        self.network.delay(&mut self.rng)
    }

    fn is_dropped(&mut self, node: usize) -> bool {
        self.now < self.nodes[node].cut_until || self.rng.u32(0..100) < self.network.lost
    }

    pub fn send(&mut self, request: Request) {
        let node = &mut self.nodes[request.pid.node];
        node.requests += 1;
        if std::mem::take(&mut node.lose_next_request) || self.is_dropped(request.pid.node) {
            return self.lose(request.pid, request.id);
        }
        let delay = self.delay() + self.nodes[request.pid.node].lag;
        self.after(delay, Happening::Arrive(request));
    }

    /// On a lossy network a loss sometimes shows as an error; otherwise there is only silence.
    fn lose(&mut self, pid: Pid, id: Id) {
        self.log(format_args!("net    loses #{} of n{}", id.0, pid.node));
        if self.network.lost > 0 && self.rng.bool() {
            let reply = Reply { result: Err(Error::other("connection reset")), server_time: None };
            self.after(ms(5), Happening::To(pid, Input::Reply(id, reply)));
        }
    }

    pub fn serve(&mut self, Request { pid, id, object, op, sent }: Request) {
        let current = self.server.objects.get(&object).cloned();
        let is_current = |previous: Option<&Stored>| {
            previous.map(Stored::version) == current.as_ref().map(Stored::version)
        };
        let result = match (self.server.refusal.clone(), op) {
            (Some(refusal), _) => Err(refusal),
            (_, Op::Read(_)) => Ok(current),
            _ if self.server.read_only == Some(object) => Err(Error::new(Kind::Forbidden, "read only")),
            (_, Op::Withdraw) => Ok(self.store_json(object, None, false)),
            (_, Op::Stand { previous, renewed }) if is_current(previous.as_ref()) => {
                Ok(self.edit(object, |json| json["spec"]["renewTime"] = renewed.into()))
            }
            (_, Op::Write(write)) if is_current(write.previous()) => {
                Ok(self.land(pid, sent, object, current.as_ref().map(Stored::record), write.record()))
            }
            _ => Err(Error::conflict()),
        };
        if std::mem::take(&mut self.nodes[pid.node].lose_next_reply) || self.is_dropped(pid.node) {
            return self.lose(pid, id);
        }
        let lie =
            if result.is_ok() { self.nodes[pid.node].date_offset } else { self.server.error_date_offset };
        let reply = Reply { result, server_time: Some(self.server_time() / 1_000_000 + lie) };
        let delay = self.delay() + self.nodes[pid.node].lag;
        self.after(delay, Happening::To(pid, Input::Reply(id, reply)));
    }

    pub fn server_time(&self) -> i64 {
        EPOCH + self.now.as_micros() as i64
    }

    fn land(
        &mut self,
        pid: Pid,
        sent: Moment,
        object: usize,
        old: Option<&Record>,
        new: &Record,
    ) -> Option<Stored> {
        let changes_claim = old.is_none_or(|old| old.claim != new.claim);
        self.checks.asked |= new.ask.is_some();
        if changes_claim {
            self.check_write(pid, object, old.map_or(&Claim::default(), |old| &old.claim), &new.claim);
        }
        let stored = self.edit(object, |json| format(object).unwrap().encode(json, old, new));
        if changes_claim {
            self.checks.changed.insert(object, (self.now, Some(pid)));
            if self.nodes[pid.node].life == pid.life {
                self.nodes[pid.node].claims_sent.insert(object, sent);
            }
        }
        stored
    }

    pub fn edit(&mut self, object: usize, edit: impl FnOnce(&mut Value)) -> Option<Stored> {
        let mut json = self.json(object);
        edit(&mut json);
        self.store_json(object, Some(json), false)
    }

    /// Writes a claim as another client would, which leaves our annotations alone. None deletes the object.
    pub fn store(&mut self, object: usize, claim: Option<&Claim>, tampering: bool) {
        let json = claim.map(|claim| {
            let (mut json, fields) = (self.json(object), Value::Object(claim.to_fields()));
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
            self.vacancies.note_storm(self.now);
            let erased = claim.is_none_or(Claim::is_free);
            self.checks.tamperings.push(Tampering { object, version: self.server.revision + 1, erased });
        }
        self.store_json(object, json, tampering);
    }

    fn json(&self, object: usize) -> Value {
        let stored = self.server.objects.get(&object).and_then(|stored| stored.object.as_deref());
        stored.cloned().unwrap_or_else(|| json!({ "metadata": {} }))
    }

    /// Writes or deletes an object, and tells its watchers.
    fn store_json(&mut self, object: usize, json: Option<Value>, tampering: bool) -> Option<Stored> {
        self.server.revision += 1;
        let version = self.server.revision;
        let stored = json.map(|json| {
            let record = format(object).map(|format| format.decode(&json)).unwrap_or_default();
            Stored { version, record, object: Some(json.into()) }
        });
        self.log(format_args!("server object {object} is {}", Short(stored.as_ref())));
        let claim = |stored: Option<&Stored>| stored.map(|stored| stored.record.claim.clone());
        if object < CANDIDATES && claim(stored.as_ref()) != claim(self.server.objects.get(&object)) {
            self.vacancies.note_write(0, self.now);
        }
        let previous = match &stored {
            Some(stored) => self.server.objects.insert(object, stored.clone()),
            None => self.server.objects.remove(&object),
        };
        if previous.is_none() {
            self.server.created.insert(object, self.now);
        }
        self.server.previous.extend(previous.map(|previous| (object, previous)));
        for index in 0..self.server.watchers.len() {
            if self.server.watchers[index].object == object {
                self.tell(index, stored.clone().map_or(News::Deleted { version }, News::Changed), tampering);
            }
        }
        stored
    }

    pub fn open_watch(&mut self, pid: Pid, id: Id, object: usize) {
        let node = &mut self.nodes[pid.node];
        node.requests += 1;
        let forbidden = (!node.spec.may_watch).then(|| Error::new(Kind::Forbidden, "no watch"));
        if let Some(error) = forbidden.or(self.server.refusal.clone()) {
            let news = News::Ended(Err(error));
            return self.after(ms(4), Happening::To(pid, Input::News { id, news, tampering: false }));
        }
        if self.is_dropped(pid.node) {
            return;
        }
        self.server.watchers.push(Watcher { pid, id, object, busy_until: self.now });
        let stale =
            self.server.previous.get(&object).cloned().filter(|_| self.rng.u32(0..100) < self.network.late);
        let present = self.server.objects.get(&object).cloned();
        let deletion = stale.is_some() && present.is_none();
        for stored in stale.filter(|_| !deletion).into_iter().chain(present) {
            self.tell(self.server.watchers.len() - 1, News::Changed(stored), false);
        }
    }

    /// Ends a node's watches, with a word or without.
    pub fn break_watches(&mut self, node: usize, silently: bool) {
        for index in 0..self.server.watchers.len() {
            if self.server.watchers[index].pid.node == node && !silently {
                self.tell(index, News::Ended(Err(Error::other("watch broken"))), false);
            }
        }
        self.server.watchers.retain(|watcher| watcher.pid.node != node);
    }

    fn tell(&mut self, watcher: usize, news: News, tampering: bool) {
        let due = self.now + self.delay() + self.nodes[self.server.watchers[watcher].pid.node].lag;
        let watcher = &mut self.server.watchers[watcher];
        watcher.busy_until = watcher.busy_until.max(due).max(self.nodes[watcher.pid.node].cut_until);
        let (delay, pid, id) = (watcher.busy_until - self.now, watcher.pid, watcher.id);
        self.after(delay, Happening::To(pid, Input::News { id, news, tampering }));
    }
}

pub fn format(object: usize) -> Option<&'static dyn Format> {
    match object {
        CONFIG_MAP => Some(&Annotated::CONFIG_MAP),
        LEASE => Some(&Lease),
        _ => None,
    }
}
