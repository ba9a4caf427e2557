//! What the routes of a lock and of a group share: their methods, their probes, their tags and their long polls.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use kube_elect::http::{Probes, Request, Response};
use kube_elect::parse_duration;
use serde_json::Value;

const LONGEST_POLL: Duration = Duration::from_secs(300);

/// `answer_own` gives None for a path that it does not know. `own_paths` names those that it does, for a 404.
pub fn route(
    request: &Request,
    probes: &Probes,
    own_paths: &str,
    answer_own: impl FnOnce() -> Option<Response>,
) -> Response {
    // HAProxy checks with OPTIONS, unless it is told otherwise.
    if !["GET", "HEAD", "OPTIONS"].contains(&request.method()) {
        return Response::text(405, "only GET, HEAD and OPTIONS are allowed")
            .header("allow", "GET, HEAD, OPTIONS");
    }
    match answer_own().or_else(|| probes.answer(request)) {
        Some(response) => response,
        None => Response::text(404, &format!("{own_paths}, /healthz, /readyz and /metrics")),
    }
}

/// Answers with `tell`: at once, or with `?wait=` once the present `tag` differs from the client's.
pub fn long_poll(
    request: &Request,
    tag: impl Fn() -> String + 'static,
    tell: impl FnOnce() -> Response + 'static,
) -> Response {
    let wait = match request.parameter("wait").as_deref().map(parse_duration) {
        None | Some(Ok(Duration::ZERO)) => return tell(),
        Some(Ok(wait)) => wait.min(LONGEST_POLL),
        Some(Err(error)) => return Response::text(400, &format!("wait: {error}")),
    };
    // A proxy may have made the tag a weak one, and a client may send several.
    let known = request.header("if-none-match").map_or_else(&tag, str::to_owned);
    Response::long_poll(wait, move || !known.contains(&tag()), tell)
}

/// An answer that has a `validForMs`. Its header tells a client whether a step of its work can ever fit.
pub fn promising(status: u16, body: &Value, valid_for: Duration) -> Response {
    Response::new(status, "application/json", format!("{body}\n"))
        .header("max-valid-for-ms", &valid_for.as_millis().to_string())
}

/// An `ETag`.
pub fn tag_of(content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}
