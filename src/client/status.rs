//! Turns the server's refusals into errors with a remedy.

use std::time::Duration;

use serde_json::Value;
use ureq::http::header::{DATE, RETRY_AFTER};
use ureq::http::{HeaderMap, StatusCode};

use super::Route;
use crate::Error;
use crate::error::Kind;
use crate::format::time::parse_http_date;

pub fn date(headers: &HeaderMap) -> Option<i64> {
    parse_http_date(headers.get(DATE)?.to_str().ok()?)
}

/// `origin` says where the credentials came from.
pub fn refusal(route: &Route<'_>, code: StatusCode, headers: &HeaderMap, body: &[u8], origin: &str) -> Error {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let resource = route.resource;
    let verb = route.verb.name();
    let said = message(&status);
    let (kind, remedy) = match code.as_u16() {
        401 => (Kind::Credentials, format!("; renew the credentials of {origin}")),
        403 if said.contains("system:anonymous") => {
            (Kind::Credentials, format!("; no credentials were accepted, so check those of {origin}"))
        }
        // A full quota or a namespace being deleted is a 403 too, and no Role mends those.
        403 if said.is_empty() || said.contains(&format!("cannot {verb} resource")) => {
            let plural = &resource.plural;
            let group = resource.group();
            let sub = if route.status { "/status" } else { "" };
            (
                Kind::Forbidden,
                format!("; grant the verb \"{verb}\" on \"{plural}{sub}\" in API group \"{group}\""),
            )
        }
        // From the admission plugin OwnerReferencesPermissionEnforcement.
        403 if said.contains("a resource you can't delete") => {
            (Kind::Forbidden, format!("; grant the verb \"delete\" on \"{}\"", resource.plural))
        }
        // From OpenShift, for a Pod's address.
        403 if said.contains("endpoint address") && said.contains("is not allowed") => {
            (Kind::Forbidden, format!("; grant the verb \"create\" on \"{}/restricted\"", resource.plural))
        }
        403 => (Kind::Forbidden, String::new()),
        404 if status["details"]["kind"] == "namespaces" && resource.plural != "namespaces" => {
            (Kind::NotFound, "; create the namespace, or choose another".to_owned())
        }
        404 if status["reason"] == "NotFound" && status["details"]["name"].is_string() => {
            (Kind::NotFound, String::new())
        }
        404 => (
            Kind::NoResource,
            format!(
                "; check the server's URL, that it serves {}, and the resource's plural, scope and subresource. \
                 A custom resource needs its CRD installed",
                resource.api_version
            ),
        ),
        400 if said.is_empty() => {
            (Kind::Invalid, "; check the server's URL, and that it starts with https://".to_owned())
        }
        409 => (Kind::Conflict, String::new()),
        410 => (Kind::Gone, String::new()),
        408 | 429 | 500.. => (Kind::Transient, String::new()),
        300..=399 => (Kind::Invalid, "; redirects are not followed, so check the server's URL".to_owned()),
        _ => (Kind::Invalid, String::new()),
    };
    let colon = if said.is_empty() { "" } else { ": " };
    Error::with_retry_after(kind, format!("{code}{colon}{said}{remedy}"), retry_after(headers))
        .with_status(code.as_u16())
}

/// Whether the server refuses only because it is about to stop. Its `Retry-After` then means "try another server".
pub fn is_draining(code: StatusCode, body: &[u8]) -> bool {
    matches!(code.as_u16(), 429 | 503) && String::from_utf8_lossy(body).contains("apiserver is shutting down")
}

/// For a request that has met only draining servers. The next try may reach another, so it comes soon.
pub fn draining(code: StatusCode) -> Error {
    let message = format!("{code}: the API server is shutting down");
    Error::with_retry_after(Kind::Transient, message, Some(Duration::from_secs(1))).with_status(code.as_u16())
}

/// The `Status` in an ERROR event.
pub fn watch_error(status: &Value) -> Error {
    let said = message(status);
    // A version from the future, as after a restore of etcd, is as useless as one that is too old.
    let gone = status["code"] == 410 || said.contains("Too large resource version");
    let kind = if gone { Kind::Gone } else { Kind::Transient };
    let retry_after = (status["code"] == 429).then_some(Duration::from_secs(1));
    Error::with_retry_after(kind, format!("the server ended the watch: {said}"), retry_after)
}

/// A body that is no `Status` is left out: it could echo our headers.
fn message(status: &Value) -> String {
    one_line(status["message"].as_str().unwrap_or_default())
}

/// The server's text, cut to a length that suits a log.
pub fn one_line(text: &str) -> String {
    text.chars().take(600).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let seconds = text.parse().ok().or_else(|| (parse_http_date(text)? - date(headers)?).try_into().ok())?;
    Some(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openshifts_refusal_of_a_pods_address_names_the_grant() {
        let slices = crate::client::Resource::new("discovery.k8s.io/v1", "endpointslices", "a");
        let body =
            br#"{"message":"\"web-leader\" is forbidden: endpoint address 10.128.0.5 is not allowed"}"#;
        let route = slices.all(crate::client::Verb::Create, &[]);
        let error = refusal(&route, StatusCode::FORBIDDEN, &HeaderMap::new(), body, "").to_string();
        assert!(error.ends_with(r#"grant the verb "create" on "endpointslices/restricted""#), "{error}");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        let wait = |value: &str| {
            let headers = [(DATE, "Thu, 01 Jan 2026 00:00:00 GMT"), (RETRY_AFTER, value)];
            retry_after(&headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect())
        };
        assert_eq!(wait("3"), Some(Duration::from_secs(3)));
        assert_eq!(wait("Thu, 01 Jan 2026 00:01:00 GMT"), Some(Duration::from_secs(60)));
        assert_eq!([wait("-1"), wait("soon"), wait("Wed, 31 Dec 2025 00:00:00 GMT")], [None; 3]);
    }
}
