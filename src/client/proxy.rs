//! Chooses the proxy for a server, as Go does.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::http::Uri;
use ureq::http::uri::Scheme;
use ureq::{Proxy, ProxyProtocol};

use crate::Error;

/// `configured` is the kubeconfig's `proxy-url`, which replaces the environment.
pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, Error> {
    if let Some(url) = configured {
        return parse("proxy-url", url).map(Some);
    }
    let either = |name: &str| env(name).or_else(|| env(&name.to_ascii_lowercase()));
    let (variable, port) =
        if server.scheme() == Some(&Scheme::HTTPS) { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let host = bare_host(server);
    let port = server.port_u16().unwrap_or(port);
    let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let direct = host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || either("NO_PROXY").unwrap_or_default().split(',').any(|entry| {
            exempts(&entry.trim().to_ascii_lowercase(), &host.to_ascii_lowercase(), address, port)
        });
    either(variable).filter(|_| !direct).map(|url| parse(variable, &url)).transpose()
}

pub fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn exempts(entry: &str, host: &str, address: Option<IpAddr>, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| range.contains(&address));
    }
    let (name, wanted_port) = match entry.rsplit_once(':') {
        Some((name, port)) if !name.contains(':') || name.ends_with(']') => {
            (name.trim_matches(['[', ']']), port)
        }
        _ => (entry, ""),
    };
    let matches = match (name.parse::<IpAddr>(), name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        (Ok(listed), _) => address == Some(listed.to_canonical()),
        _ if address.is_some() || name.is_empty() => false,
        (_, Some(parent)) => host.ends_with(&format!(".{parent}")),
        (_, None) => host == name || host.ends_with(&format!(".{name}")),
    };
    matches && (wanted_port.is_empty() || wanted_port == port.to_string())
}

/// The error leaves out the URL, which may hold a password.
fn parse(setting: &str, url: &str) -> Result<Proxy, Error> {
    // In Go the proxy resolves the server's name for socks5 too.
    let url = match url.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("socks5") => format!("socks5h://{rest}"),
        _ => url.to_owned(),
    };
    let known = |proxy: &Proxy| {
        matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https | ProxyProtocol::Socks5h)
    };
    // An `@` after a `/` or `#` means a password that was not escaped, and was taken for the host.
    let whole = |proxy: &Proxy| {
        url.matches('@').count() == proxy.uri().authority().map_or(0, |a| a.as_str().matches('@').count())
    };
    Proxy::new(&url).ok().filter(known).filter(whole).ok_or_else(|| {
        Error::invalid(format_args!(
            "{setting} is not a usable proxy: write http://, https:// or socks5://, then host:port, \
             and percent-encode any password"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Result<Option<u16>, Error> {
        let env = |name: &str| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
        };
        choose(&server.parse().unwrap(), None, env).map(|proxy| proxy.map(|proxy| proxy.port()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, direct) in [
            ("https://10.96.0.1", "a, 10.96.0.0/12", true),
            ("https://10.112.0.1", "10.96.0.0/12", false),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "[fd00::1]:443", false),
            ("https://10.0.0.1", "10.0.0.1:443", true),
            ("https://10.0.0.1", ".0.1", false),
            ("https://API.example.test", "Example.Test", true),
            ("https://example.test", "example.test", true),
            ("https://example.test", ".example.test", false),
            ("https://a.example.test", "*.example.test", true),
            ("https://badexample.test", "example.test", false),
            ("https://example.test:6443", "example.test:443", false),
            ("https://example.test", ",:443", false),
            ("https://example.test", "a, * ", true),
            ("https://localhost", "", true),
            ("https://127.0.0.9", "", true),
            ("https://[::1]", "", true),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "p:1"), ("no_proxy", no_proxy)]).unwrap();
            assert_eq!(proxy.is_none(), direct, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable() {
        let all =
            [("ALL_PROXY", "p:1"), ("HTTP_PROXY", "p:2"), ("https_proxy", "p:3"), ("HTTPS_PROXY", "p:4")];
        let ports = [2, 3, 4].map(|count| chosen("https://h", &all[..count]).unwrap());
        assert_eq!(ports, [None, Some(3), Some(4)]);
        assert_eq!(chosen("http://h", &all).unwrap(), Some(2));
    }

    #[test]
    fn a_proxy_we_cannot_use_is_refused_without_its_password() {
        for url in [
            "socks4://u:SECRET@p",
            "ftp://u:SECRET@p",
            "http://u:SECRET/x@p",
            "http://u:SECRET#@p",
            "http://u:SECRET x@p",
        ] {
            let message = chosen("https://h", &[("HTTPS_PROXY", url)]).unwrap_err().to_string();
            assert!(message.contains("HTTPS_PROXY") && !message.contains("SECRET"), "{message}");
        }
    }
}
