//! What a request is answered with, now or later.

use std::fmt;
use std::time::{Duration, Instant};

use ureq::http::StatusCode;

use crate::sys::clock::deadline_after;

/// The answer to a request. Clients are told not to cache it.
#[must_use]
pub struct Response {
    status: u16,
    /// Each line ends in CR LF.
    headers: String,
    body: String,
    pub(super) poll: Option<LongPoll>,
}

pub(super) struct LongPoll {
    pub until: Instant,
    pub is_ready: Box<dyn FnMut() -> bool>,
    pub answer: Box<dyn FnOnce() -> Response>,
}

impl Response {
    /// An answer with any kind of body, such as `application/json`.
    pub fn new(status: u16, content_type: &str, body: String) -> Self {
        let headers = "cache-control: no-store\r\nconnection: close\r\n".to_owned();
        Self { status, headers, body, poll: None }.header("content-type", content_type)
    }

    /// An answer of one line of plain text.
    pub fn text(status: u16, line: &str) -> Self {
        Self::new(status, "text/plain", format!("{line}\n"))
    }

    /// Keeps the client waiting until `is_ready` says so or `limit` has passed, and then sends what `answer` returns.
    /// `is_ready` is asked at once, and again after each [`wake`](super::Server::wake). If the server has too many long
    /// polls already, the client gets 429.
    ///
    /// ```
    /// # use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    /// # use kube_elect::http::{Listener, Response};
    /// static IS_DONE: AtomicBool = AtomicBool::new(false);
    /// let server = Listener::bind("127.0.0.1:0")?.serve(|_| {
    ///     let answer = || Response::text(200, if IS_DONE.load(SeqCst) { "done" } else { "not yet" });
    ///     Response::long_poll(std::time::Duration::from_secs(30), || IS_DONE.load(SeqCst), answer)
    /// })?;
    /// IS_DONE.store(true, SeqCst);
    /// server.wake(); // Each waiting client now gets "done".
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn long_poll(
        limit: Duration,
        is_ready: impl FnMut() -> bool + 'static,
        answer: impl FnOnce() -> Self + 'static,
    ) -> Self {
        let poll =
            LongPoll { until: deadline_after(limit), is_ready: Box::new(is_ready), answer: Box::new(answer) };
        Self { poll: Some(poll), ..Self::text(429, "too many long polls") }
    }

    /// Adds a header. Control characters are left out, so that no value can forge another header.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.extend(format!("{name}: {value}").chars().filter(|c| !c.is_control()));
        self.headers += "\r\n";
        self
    }

    pub(super) fn to_bytes(&self, with_body: bool) -> Vec<u8> {
        let Self { status, headers, body, .. } = self;
        let reason =
            StatusCode::from_u16(*status).ok().and_then(|code| code.canonical_reason()).unwrap_or_default();
        let length = body.len();
        let body = if with_body { &**body } else { "" };
        format!("HTTP/1.1 {status} {reason}\r\n{headers}content-length: {length}\r\n\r\n{body}").into_bytes()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}
