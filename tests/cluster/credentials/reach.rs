//! Path prefixes, plain HTTP and proxies.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::{io, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::{Given, Oracle, admin, base64};
use crate::harness::{Process, Protocol, Proxy, eventually, ms, tool};

#[test]
fn kubectl_proxy_with_a_path_prefix() {
    let oracle = Oracle::new();
    let mut command = oracle.command(tool(&["kubectl"]));
    let mut proxy = Process::spawn("proxy", command.args(["proxy", "--port=0", "--api-prefix=/k8s/c-1/"]));
    let address = proxy.expect("Starting to serve on ").text.rsplit(' ').next().unwrap().to_owned();
    for server in [format!("http://{address}/k8s/c-1"), format!("http://{address}/k8s/c-1/")] {
        // The server would refuse this token, if it were sent.
        oracle.set(json!({ "server": server }), json!({ "token": "SECRET-wrong" })).works(Given::default());
    }
    oracle
        .set(json!({ "server": format!("http://{address}") }), admin())
        .refused(Given::default(), "check the server's URL");
}

#[test]
fn proxy_url() {
    let oracle = Oracle::new();
    let port = oracle.cluster.port;
    let basic = base64("user:SECRET@:/");
    for (scheme, protocol, password) in
        [("http", Protocol::Connect, basic.as_str()), ("socks5", Protocol::Socks5, "SECRET@:/")]
    {
        for login in ["", "user:SECRET%40%3A%2F@"] {
            let proxy = Proxy::start("127.0.0.1:0", protocol, port);
            let unused = Proxy::start("127.0.0.1:0", protocol, port);
            let url = format!("{scheme}://{login}{}", proxy.address);
            oracle.set(json!({ "server": format!("https://localhost:{port}"), "proxy-url": url }), admin());
            let env = &[("HTTPS_PROXY", &*unused.url(scheme)), ("NO_PROXY", "*")];
            oracle.kubectl(Given { flags: "", env }).unwrap();
            let theirs = proxy.greetings().len();
            oracle.ours(Given { flags: "", env }).0.unwrap();

            let greetings = proxy.greetings();
            assert!(0 < theirs && theirs < greetings.len() && unused.greetings().is_empty());
            for greeting in greetings {
                assert!(
                    greeting.contains("localhost") && greeting.contains(password) != login.is_empty(),
                    "{greeting:?}"
                );
            }
        }
    }
}

#[test]
fn a_proxy_that_does_not_work_is_never_passed_by() {
    let oracle = Oracle::new();
    for scheme in ["http", "socks5"] {
        let closed = Proxy::start("127.0.0.1:0", Protocol::Refusing, oracle.cluster.port);
        oracle.set(json!({ "proxy-url": format!("{scheme}://user:SECRET@{}", closed.address) }), admin());
        oracle.refused(Given::default(), "through the proxy");
    }
    oracle
        .set(json!({ "proxy-url": "socks4://user:SECRET@127.0.0.1:1" }), admin())
        .refused(Given::default(), "proxy-url is not a usable proxy");
    assert_eq!(oracle.requests_of("candidate").len(), 0);
}

/// Go never sends loopback through a proxy. These two hosts end up there without looking so to it.
#[test]
fn the_environment_chooses_the_proxy_as_in_go() {
    let oracle = Oracle::new();
    let port = oracle.cluster.port;
    let with_port = format!("0.0.0.0:{port}");
    let other_port = "0.0.0.0:1";
    for (host, variable, no_proxy, through) in [
        ("0.0.0.0", "HTTPS_PROXY", "", true),
        ("0.0.0.0", "https_proxy", "10.0.0.0/8", true),
        ("0.0.0.0", "HTTP_PROXY", "", false),
        ("0.0.0.0", "ALL_PROXY", "", false),
        ("0.0.0.0", "HTTPS_PROXY", "a.test, 0.0.0.0/8", false),
        ("0.0.0.0", "HTTPS_PROXY", &with_port, false),
        ("0.0.0.0", "HTTPS_PROXY", other_port, true),
        ("0.0.0.0", "HTTPS_PROXY", "*", false),
        ("LOCALHOST", "HTTPS_PROXY", "localhost", false),
        ("LOCALHOST", "HTTPS_PROXY", ".localhost", true),
        ("127.0.0.1", "HTTPS_PROXY", "", false),
    ] {
        oracle.set(
            json!({ "server": format!("https://{host}:{port}"), "tls-server-name": "api.test" }),
            admin(),
        );
        let used = |run: &dyn Fn(Given<'_>) -> Result<super::Seen, String>| {
            let proxy = Proxy::start("127.0.0.1:0", Protocol::Connect, port);
            run(Given { flags: "", env: &[(variable, &proxy.address.to_string()), ("NO_PROXY", no_proxy)] })
                .unwrap();
            !proxy.greetings().is_empty()
        };
        let both = [used(&|given| oracle.kubectl(given)), used(&|given| oracle.ours(given).0)];
        assert_eq!(both, [through; 2], "{host} with {variable} and NO_PROXY={no_proxy}");
    }
}

/// Speaks TLS with the server's certificate, and passes the plain bytes on to `inner`.
fn tls_before(oracle: &Oracle, inner: &Proxy) -> SocketAddr {
    let pki = &oracle.cluster.pki;
    let chain = vec![CertificateDer::from_pem_slice(&pki.read("server.crt")).unwrap()];
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(
        config
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&pki.read("server.key")).unwrap())
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let inner = inner.address;
    let serve = move |socket: TcpStream, config| -> io::Result<()> {
        let mut plain = TcpStream::connect(inner)?;
        [&socket, &plain].iter().try_for_each(|socket| socket.set_read_timeout(Some(ms(2))))?;
        let mut tls = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
        let is_open =
            |copied: io::Result<u64>| copied.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        while is_open(io::copy(&mut tls, &mut plain)) && is_open(io::copy(&mut plain, &mut tls)) {}
        Ok(())
    };
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (socket, config) in listener.incoming().flatten().zip(std::iter::repeat(config)) {
            thread::spawn(move || serve(socket, config));
        }
    });
    address
}

#[test]
fn an_https_proxy_never_sees_the_token() {
    let oracle = Oracle::new();
    let proxy = Proxy::start("127.0.0.1:0", Protocol::Connect, oracle.cluster.port);
    oracle
        .set(json!({ "proxy-url": format!("https://{}", tls_before(&oracle, &proxy)) }), admin())
        .works(Given::default());
    assert!(proxy.greetings().iter().any(|greeting| greeting.contains("ureq")));
    assert!(!proxy.greetings().concat().contains("SECRET"));
}

/// The API server takes no passwords, but a gateway before it may. This one only notes the request.
#[test]
fn a_username_and_password_are_sent_as_kubectl_sends_them() {
    let oracle = Oracle::new();
    let gateway = Proxy::start("127.0.0.1:0", Protocol::Connect, oracle.cluster.port);
    let server = format!("https://{}", tls_before(&oracle, &gateway));
    oracle.set(json!({ "server": server }), json!({ "username": "user", "password": "SECRET é" }));
    let mut kubectl = oracle.command(tool(&["kubectl"]));
    let _both =
        [Process::spawn("kubectl", kubectl.args(["get", "--raw", "/api"])), oracle.candidate("a", "")];
    for agent in ["kubectl/", "kube-elect/"] {
        let head = eventually(agent, || gateway.greetings().into_iter().find(|head| head.contains(agent)));
        assert!(head.contains(&format!("uthorization: Basic {}\r\n", base64("user:SECRET é"))), "{head}");
    }
}
