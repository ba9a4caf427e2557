//! What we say over HTTP, and the promises made in saying it.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use kube_elect::http::{Listener, Probes, Request, Response, Server};
use kube_elect::{Handle, Term};
use serde_json::{Value, json};

use crate::{Result, long_poll};

pub struct Answers {
    elector: Handle,
    probes: Probes,
    valid_for: Duration,
    state: Mutex<State>,
    server: OnceLock<Server>,
}

struct State {
    term: Option<Term>,
    promised_until: Instant,
}

/// While this lives, answers may say that we lead. Dropping it waits until the last of them has run out.
pub struct Promising<'a>(&'a Answers);

impl Answers {
    pub fn new(elector: &Handle, valid_for: Duration) -> Arc<Self> {
        let state = Mutex::new(State { term: None, promised_until: Instant::now() });
        let probes = Probes::new(elector);
        Arc::new(Self { elector: elector.clone(), probes, valid_for, state, server: OnceLock::new() })
    }

    /// For as long as the process lives.
    pub fn serve(
        self: &Arc<Self>,
        listener: Listener,
        reply: fn(&Arc<Self>, &Request) -> Response,
    ) -> Result {
        log::info!("listening on {}", listener.address());
        let answers = self.clone();
        let _ = self.server.set(listener.serve(move |request| reply(&answers, request))?);
        let answers = self.clone();
        let events = self.elector.subscribe();
        std::thread::Builder::new().spawn(move || events.iter().for_each(|_| answers.wake_long_polls()))?;
        Ok(())
    }

    pub fn promise(&self, term: &Term) -> Promising<'_> {
        term.extend_grace(self.valid_for.saturating_mul(2));
        self.state().term = Some(term.clone());
        self.wake_long_polls();
        Promising(self)
    }

    pub fn reply(self: &Arc<Self>, request: &Request) -> Response {
        if let Some(refusal) = long_poll::refuse_method(request) {
            return refusal;
        }
        match request.path() {
            "/" | "/leader" => self.tell_after_wait(request),
            _ => self.probes.answer(request).unwrap_or_else(|| {
                Response::text(404, "there are /, /leader, /healthz, /readyz and /metrics")
            }),
        }
    }

    /// As the retired sidecar did, on any path.
    pub fn reply_as_legacy(&self) -> Response {
        Response::new(200, "application/json", json!({ "name": self.promised()["name"] }).to_string())
    }

    fn tell_after_wait(self: &Arc<Self>, request: &Request) -> Response {
        let must_lead = request.path() == "/leader";
        let watcher = self.clone();
        let teller = self.clone();
        long_poll::answer(request, move || watcher.tag(), move || teller.tell(must_lead))
    }

    fn tell(&self, must_lead: bool) -> Response {
        let body = self.promised();
        let status = if must_lead && body["isLeader"] == false { 503 } else { 200 };
        long_poll::promising(status, &body, self.valid_for).header("etag", &tag(&body))
    }

    fn tag(&self) -> String {
        tag(&self.present(&self.state()).0)
    }

    fn wake_long_polls(&self) {
        self.server.get().inspect(|server| server.wake());
    }

    /// The time counts from now, which is later than the client counts it from.
    fn promised(&self) -> Value {
        let mut state = self.state();
        let (mut body, valid_for) = self.present(&state);
        state.promised_until = state.promised_until.max(Instant::now() + valid_for);
        body["validForMs"] = (valid_for.as_millis() as u64).into();
        body
    }

    fn present(&self, state: &State) -> (Value, Duration) {
        let term = state
            .term
            .as_ref()
            .map(|term| (term.token(), term.valid_for(), term))
            .filter(|(.., term)| term.is_active());
        let identity = self.elector.identity();
        // A client may well compare the name with its own, so that is given only while it may work.
        let leader =
            self.elector.current_leader().filter(|leader| (leader.identity == identity) == term.is_some());
        let name =
            if term.is_some() { identity } else { leader.as_ref().map_or("", |leader| &leader.identity) };
        let token = term.map(|(token, ..)| token.to_string());
        let address = leader.as_ref().and_then(|leader| leader.address.as_ref());
        let body = json!({ "name": name, "isLeader": term.is_some(), "token": token, "address": address });
        (body, term.map_or(Duration::ZERO, |(_, left, _)| left.min(self.valid_for)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Promising<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        let term = state.term.take();
        let until = state.promised_until;
        drop(state);
        self.0.wake_long_polls();
        std::thread::sleep(until.saturating_duration_since(Instant::now()));
        drop(term);
    }
}

fn tag(body: &Value) -> String {
    long_poll::tag_of(["name", "token", "address"].map(|field| body[field].as_str()))
}
