//! What a member says over HTTP.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube_elect::http::{Probes, Request, Response};
use kube_elect::shards::Handle;
use serde_json::json;

use super::promises::Promises;
use crate::long_poll::{self, tag_of};

pub struct Answers {
    group: Handle,
    probes: Probes,
    promises: Mutex<Promises>,
}

impl Answers {
    pub fn new(group: &Handle, valid_for: Duration) -> Self {
        Self {
            group: group.clone(),
            probes: Probes::new(group),
            promises: Mutex::new(Promises::new(valid_for)),
        }
    }

    pub fn promises(&self) -> MutexGuard<'_, Promises> {
        self.promises.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn reply(self: &Arc<Self>, request: &Request) -> Response {
        long_poll::refuse_method(request).unwrap_or_else(|| {
            match (request.path(), request.parameter("key")) {
                ("/shards", _) => {
                    let watcher = self.clone();
                    let teller = self.clone();
                    long_poll::answer(
                        request,
                        move || tag_of(watcher.promises().active()),
                        move || teller.tell_ours(),
                    )
                }
                ("/owner", Some(key)) => self.tell_owner(&key),
                ("/owner", None) => {
                    Response::text(400, "give a key in percent-encoded UTF-8, as in /owner?key=team-7")
                }
                _ => self.probes.answer(request).unwrap_or_else(|| {
                    Response::text(
                        404,
                        "with --shards there are /shards, /owner, /healthz, /readyz and /metrics",
                    )
                }),
            }
        })
    }

    fn tell_ours(&self) -> Response {
        let mut promises = self.promises();
        let mut named = Vec::new();
        let mut shards = Vec::new();
        for (shard, _) in promises.active() {
            let Some((token, valid_for)) = promises.promise(shard) else { continue };
            named.push((shard, token));
            shards.push(json!({ "shard": shard, "token": token.to_string(), "validForMs": valid_for.as_millis() as u64 }));
        }
        let mut body = json!({ "count": self.group.count(), "shards": shards });
        if let Some(them) = self.group.waiting_for() {
            body["waitingFor"] = them.into();
        }
        long_poll::promising(200, &body, promises.valid_for).header("etag", &tag_of(named))
    }

    fn tell_owner(&self, key: &str) -> Response {
        let shard = self.group.shard_of(key);
        let ours = self.promises().promise(shard);
        // A client may well compare the name with its own, so that is given only while it may work.
        let owner = self
            .group
            .owner(shard)
            .filter(|owner| (owner.identity == self.group.identity()) == ours.is_some());
        let body = json!({
            "shard": shard,
            "name": owner.as_ref().map_or("", |owner| &owner.identity),
            "address": owner.as_ref().and_then(|owner| owner.address.as_ref()),
            "isOwner": ours.is_some(),
            "token": ours.map(|(token, _)| token.to_string()),
            "validForMs": ours.map_or(0, |(_, valid_for)| valid_for.as_millis() as u64),
        });
        Response::new(200, "application/json", format!("{body}\n"))
    }
}
