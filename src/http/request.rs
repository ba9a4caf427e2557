//! Reading the head of a request.

use std::fmt;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::response::Response;

/// Proxies add cookies and tokens, so an ordinary head can have tens of kilobytes.
const LARGEST_HEAD: usize = 64 * 1024;
const MOST_HEADERS: usize = 256;

/// The head of a request.
pub struct Request {
    method: String,
    path: String,
    query: String,
    headers: Vec<(String, String)>,
}

impl Request {
    /// Such as `GET`.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Such as `/healthz`. It is decoded, and has no query.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The decoded value of the first parameter of this name in the query, read as Go reads it. So `+` is a space, and a
    /// parameter with a `;` or a broken escape is ignored. A value that is not UTF-8 gives `None`.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let value = self.query.split('&').filter(|pair| !pair.contains(';')).find_map(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if unescape(key)? == name.as_bytes() { unescape(value) } else { None }
        });
        String::from_utf8(value?).ok()
    }

    /// The value of the first header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    /// None if the head is not whole yet. The error is the answer that the client gets.
    pub(super) fn parse(bytes: &[u8]) -> Option<Result<Self, Response>> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let problem = match head.parse(bytes) {
            Ok(httparse::Status::Complete(_)) => return Some(Self::of(&head)),
            Ok(httparse::Status::Partial) if bytes.len() < LARGEST_HEAD => return None,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                Response::text(431, "a request's head may have 64 KiB, in 256 headers")
            }
            Err(error) => Response::text(400, &format!("this is no HTTP/1 request: {error}")),
        };
        Some(Err(problem))
    }

    fn of(head: &httparse::Request<'_, '_>) -> Result<Self, Response> {
        let target = head.path.unwrap_or_default().parse::<Uri>();
        let target = target
            .map_err(|error| Response::text(400, &format!("the request's target is not valid: {error}")))?;
        let text = |header: &httparse::Header<'_>| {
            (header.name.to_owned(), String::from_utf8_lossy(header.value).into())
        };
        Ok(Self {
            method: head.method.unwrap_or_default().to_owned(),
            path: percent_decode_str(target.path()).decode_utf8_lossy().into_owned(),
            query: target.query().unwrap_or_default().to_owned(),
            headers: head.headers.iter().map(text).collect(),
        })
    }
}

/// One key or value of a query. None if a `%` is not followed by two hex digits.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !text.split('%').skip(1).all(is_escape) {
        return None;
    }
    Some(percent_decode_str(&text.replace('+', " ")).collect())
}

// The query and the headers may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
