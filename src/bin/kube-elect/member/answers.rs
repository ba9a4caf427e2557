//! What a member says over HTTP.

use std::sync::Arc;
use std::time::Duration;

use kube_elect::http::{Probes, Request, Response};
use kube_elect::shards::Handle;
use serde_json::json;

use crate::promises::PromisedTerms;
use crate::routes::{self, tag_of};

pub struct MemberAnswers {
    group: Handle,
    probes: Probes,
    pub terms: PromisedTerms,
}

impl MemberAnswers {
    pub fn new(group: &Handle, valid_for: Duration) -> Self {
        Self { group: group.clone(), probes: Probes::new(group), terms: PromisedTerms::new(valid_for) }
    }

    pub fn reply(self: &Arc<Self>, request: &Request) -> Response {
        routes::route(request, &self.probes, "with --shards there are /shards, /owner", || {
            match request.path() {
                "/shards" => Some(self.tell_ours_after_wait(request)),
                "/owner" => Some(self.tell_owner(request)),
                _ => None,
            }
        })
    }

    fn tell_ours_after_wait(self: &Arc<Self>, request: &Request) -> Response {
        let watcher = self.clone();
        let teller = self.clone();
        routes::long_poll(request, move || tag_of(watcher.terms.active()), move || teller.tell_ours())
    }

    fn tell_ours(&self) -> Response {
        let mut named = Vec::new();
        let mut shards = Vec::new();
        for (shard, _) in self.terms.active() {
            let Some(promise) = self.terms.promise(shard) else { continue };
            named.push((shard, promise.token));
            shards.push(
                json!({ "shard": shard, "token": promise.token.to_string(), "validForMs": promise.millis }),
            );
        }
        let mut body = json!({ "count": self.group.count(), "shards": shards });
        if let Some(them) = self.group.waiting_for() {
            body["waitingFor"] = them.into();
        }
        routes::promising(200, &body, self.terms.valid_for).header("etag", &tag_of(named))
    }

    fn tell_owner(&self, request: &Request) -> Response {
        let Some(key) = request.parameter("key") else {
            return Response::text(400, "give a key in percent-encoded UTF-8, as in /owner?key=team-7");
        };
        let shard = self.group.shard_of(&key);
        let ours = self.terms.promise(shard);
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
            "token": ours.map(|promise| promise.token.to_string()),
            "validForMs": ours.map_or(0, |promise| promise.millis),
        });
        Response::new(200, "application/json", format!("{body}\n"))
    }
}
