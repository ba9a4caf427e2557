//! What we say over HTTP, and the promises made in saying it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube_elect::{Handle, Metrics, Term, parse_duration};
use serde_json::{Value, json};
use touche::{Body, Method, Request, Response};

use crate::Result;

const LONGEST_POLL: Duration = Duration::from_secs(300);
/// Half of the server's connections.
const MOST_POLLS: usize = 64;

pub struct Answers {
    elector: Handle,
    valid_for: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    term: Option<Term>,
    promised_until: Instant,
    polls: usize,
}

/// While this lives, answers may say that we lead. Dropping it waits until the last of them has run out.
pub struct Promising<'a>(&'a Answers);

impl Answers {
    pub fn new(elector: &Handle, valid_for: Duration) -> Result<Arc<Self>> {
        let state = Mutex::new(State { term: None, promised_until: Instant::now(), polls: 0 });
        let answers = Arc::new(Self { elector: elector.clone(), valid_for, state, changed: Condvar::new() });
        let (theirs, events) = (answers.clone(), elector.subscribe());
        std::thread::Builder::new().spawn(move || {
            events.iter().for_each(|_| (drop(theirs.state()), theirs.changed.notify_all()).1)
        })?;
        Ok(answers)
    }

    pub fn promise(&self, term: &Term) -> Promising<'_> {
        self.state().term = Some(term.clone());
        self.changed.notify_all();
        Promising(self)
    }

    pub fn reply(&self, request: &Request<Body>) -> Response<String> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return text(405, "only GET is allowed");
        }
        match request.uri().path() {
            "/" | "/leader" => self.tell(request),
            "/healthz" => {
                self.elector.health().map_or_else(|error| text(500, &error.to_string()), |()| text(200, "ok"))
            }
            "/metrics" => {
                respond(200, "text/plain; version=0.0.4", Metrics::prometheus(&[self.elector.metrics()]))
            }
            _ => text(404, "there are /, /leader, /healthz and /metrics"),
        }
    }

    /// As the retired sidecar did, on any path.
    pub fn reply_as_legacy(&self) -> Response<String> {
        let name = self.promised(&mut self.state())["name"].take();
        respond(200, "application/json", json!({ "name": name }).to_string())
    }

    fn tell(&self, request: &Request<Body>) -> Response<String> {
        let wait = request
            .uri()
            .query()
            .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("wait=")));
        let wait = match wait.map(parse_duration).transpose() {
            Ok(wait) => wait.unwrap_or_default().min(LONGEST_POLL),
            Err(error) => return text(400, &format!("wait: {error}")),
        };
        let mut state = self.state();
        if !wait.is_zero() {
            if state.polls == MOST_POLLS {
                return text(429, "too many long polls");
            }
            let known = request.headers().get("if-none-match").and_then(|tag| tag.to_str().ok());
            let known = known.map_or_else(|| tag(&self.present(&state).0), str::to_owned);
            state.polls += 1;
            let waited =
                self.changed.wait_timeout_while(state, wait, |state| tag(&self.present(state).0) == known);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.polls -= 1;
        }
        let body = self.promised(&mut state);
        let status = if request.uri().path() == "/leader" && body["isLeader"] == false { 503 } else { 200 };
        let mut response = respond(status, "application/json", format!("{body}\n"));
        response.headers_mut().extend(tag(&body).parse().map(|tag| (touche::header::ETAG, tag)));
        response
    }

    /// The time counts from now, which is later than the client counts it from.
    fn promised(&self, state: &mut State) -> Value {
        let (mut body, valid_for) = self.present(state);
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
        let (token, address) = (
            term.map(|(token, ..)| token.to_string()),
            leader.as_ref().and_then(|leader| leader.address.as_ref()),
        );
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
        let (term, until) = (state.term.take(), state.promised_until);
        drop(state);
        self.0.changed.notify_all();
        std::thread::sleep(until.saturating_duration_since(Instant::now()));
        drop(term);
    }
}

fn tag(body: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    ["name", "token", "address"].map(|field| body[field].as_str()).hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}

fn text(status: u16, line: &str) -> Response<String> {
    respond(status, "text/plain", format!("{line}\n"))
}

fn respond(status: u16, content_type: &'static str, body: String) -> Response<String> {
    let head = Response::builder()
        .status(status)
        .header("content-type", content_type)
        .header("cache-control", "no-store");
    head.body(body).unwrap_or_default()
}
