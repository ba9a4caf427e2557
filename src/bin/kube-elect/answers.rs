//! What a lock's candidate says over HTTP.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kube_elect::http::{Listener, Probes, Request, Response, Server};
use kube_elect::{Handle, Term, Token};
use serde_json::{Value, json};

use crate::promises::PromisedTerms;
use crate::{Result, routes};

/// A lock has only this slot.
const SLOT: usize = 0;

pub struct LockAnswers {
    elector: Handle,
    probes: Probes,
    terms: PromisedTerms,
    server: OnceLock<Server>,
}

/// While this lives, answers may say that we lead. Dropping it waits until the last of them has run out.
pub struct Promising<'a>(&'a LockAnswers);

impl LockAnswers {
    pub fn new(elector: &Handle, valid_for: Duration) -> Arc<Self> {
        Arc::new(Self {
            elector: elector.clone(),
            probes: Probes::new(elector),
            terms: PromisedTerms::new(valid_for),
            server: OnceLock::new(),
        })
    }

    /// For as long as the process lives.
    pub fn serve(
        self: &Arc<Self>,
        listener: Listener,
        reply: fn(&Arc<Self>, &Request) -> Response,
    ) -> Result {
        log::info!("listening on {}", listener.address());
        let answers = self.clone();
        let server = listener.serve(move |request| reply(&answers, request))?;
        let _ = self.server.set(server);
        let answers = self.clone();
        let events = self.elector.subscribe();
        std::thread::Builder::new().spawn(move || {
            for _ in events {
                answers.wake_long_polls();
            }
        })?;
        Ok(())
    }

    pub fn promise(&self, term: &Term) -> Promising<'_> {
        self.terms.gain(SLOT, term.clone());
        self.wake_long_polls();
        Promising(self)
    }

    pub fn reply(self: &Arc<Self>, request: &Request) -> Response {
        routes::route(request, &self.probes, "there are /, /leader", || match request.path() {
            "/" | "/leader" => Some(self.tell_after_wait(request)),
            _ => None,
        })
    }

    /// As the retired sidecar did, on any path.
    pub fn reply_as_legacy(&self) -> Response {
        Response::new(200, "application/json", json!({ "name": self.promised()["name"] }).to_string())
    }

    fn tell_after_wait(self: &Arc<Self>, request: &Request) -> Response {
        let must_lead = request.path() == "/leader";
        let watcher = self.clone();
        let teller = self.clone();
        routes::long_poll(request, move || watcher.tag(), move || teller.tell(must_lead))
    }

    fn tell(&self, must_lead: bool) -> Response {
        let body = self.promised();
        let status = if must_lead && body["isLeader"] == false { 503 } else { 200 };
        routes::promising(status, &body, self.terms.valid_for).header("etag", &tag(&body))
    }

    fn tag(&self) -> String {
        let our_token = self.terms.active().first().map(|&(_, token)| token);
        tag(&self.body(our_token))
    }

    fn wake_long_polls(&self) {
        if let Some(server) = self.server.get() {
            server.wake();
        }
    }

    fn promised(&self) -> Value {
        let promise = self.terms.promise(SLOT);
        let mut body = self.body(promise.map(|promise| promise.token));
        body["validForMs"] = promise.map_or(0, |promise| promise.millis).into();
        body
    }

    fn body(&self, our_token: Option<Token>) -> Value {
        let is_leader = our_token.is_some();
        let identity = self.elector.identity();
        // A client may well compare the name with its own, so that is given only while it may work.
        let leader =
            self.elector.current_leader().filter(|leader| (leader.identity == identity) == is_leader);
        let name = if is_leader { identity } else { leader.as_ref().map_or("", |leader| &leader.identity) };
        json!({
            "name": name,
            "isLeader": is_leader,
            "token": our_token.map(|token| token.to_string()),
            "address": leader.as_ref().and_then(|leader| leader.address.as_ref()),
        })
    }
}

impl Drop for Promising<'_> {
    fn drop(&mut self) {
        self.0.terms.lose(SLOT);
        self.0.wake_long_polls();
        while let Some(until) = self.0.terms.release() {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }
}

fn tag(body: &Value) -> String {
    routes::tag_of(["name", "token", "address"].map(|field| body[field].as_str()))
}
