//! One connection to the server, as a ureq agent of its own, so that it can be broken off or
//! avoided without touching the others. All use of `ureq::unversioned` is in this file.

use std::fmt;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::config::Config;
use ureq::http::uri::Scheme;
use ureq::http::{Request, Response, Uri};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout,
    SocksConnector, TcpConnector, Transport, TransportAdapter,
};
use ureq::{Agent, Body, Proxy, ProxyProtocol, Timeout};

use super::idle::LONGEST_IDLE;
use super::proxy::bare_host;
use crate::call::{Call, Countdown};
use crate::sync::lock;

/// A connection has four. Each must hold a request's URL or a reply's headers.
const BUFFER: usize = 8 * 1024;
/// A connect cannot be interrupted, so this bounds how long a thread can outlive its elector.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    pub server: Uri,
    pub server_name: ServerName<'static>,
    pub proxy: Option<Proxy>,
}

pub struct Connection {
    agent: Agent,
    tls: Option<Arc<ClientConfig>>,
    authorization: Authorization,
    term: Term,
}

/// The term of the request under way, if it has one. It can be cut short while we connect.
type Term = Arc<Mutex<Option<Countdown>>>;

/// The `Authorization` of the next request. ureq dumps all that it sends into its trace log, so
/// the header is added below it, inside TLS. That also keeps it off any plain connection.
type Authorization = Arc<Mutex<Option<String>>>;

impl Endpoint {
    pub fn needs_tls(&self) -> bool {
        self.server.scheme() == Some(&Scheme::HTTPS)
            || self.proxy.as_ref().is_some_and(|p| p.protocol() == ProxyProtocol::Https)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.server.to_string().trim_end_matches('/'))?;
        self.proxy
            .iter()
            .try_for_each(|proxy| write!(f, " through the proxy {}:{}", proxy.host(), proxy.port()))
    }
}

impl Connection {
    /// Connects on first use.
    pub fn new(endpoint: &Endpoint, tls: Option<Arc<ClientConfig>>) -> Self {
        let config = Config::builder()
            .proxy(endpoint.proxy.clone())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .max_idle_age(LONGEST_IDLE)
            .input_buffer_size(BUFFER)
            .output_buffer_size(BUFFER)
            .max_response_header_size(BUFFER)
            .build();
        let (authorization, term) = (Authorization::default(), Term::default());
        let connector = SocksConnector::default().chain(ConnectProxyConnector::default());
        let connector = Connector::<()>::chain(connector, TcpConnector::default()).chain(Tls {
            config: tls.clone(),
            server: endpoint.server.clone(),
            server_name: endpoint.server_name.clone(),
            authorization: authorization.clone(),
            term: term.clone(),
        });
        Self { agent: Agent::with_parts(config, connector, ResolveOnce::default()), tls, authorization, term }
    }

    pub fn uses(&self, tls: Option<&Arc<ClientConfig>>) -> bool {
        self.tls.as_ref().map(Arc::as_ptr) == tls.map(Arc::as_ptr)
    }

    pub fn interrupter(&self) -> Box<dyn FnOnce() + Send> {
        let agent = self.agent.clone();
        Box::new(move || agent.shutdown())
    }

    /// The call's time limit covers the reading of the body too.
    pub fn send(
        &self,
        request: Request<&[u8]>,
        authorization: Option<String>,
        call: &Call,
    ) -> Result<Response<Body>, ureq::Error> {
        *lock(&self.authorization) = authorization;
        lock(&self.term).clone_from(&call.term);
        let timeout = Some(call.time_left().max(Duration::from_millis(1)));
        let response = if request.body().is_empty() {
            self.agent.run(self.agent.configure_request(request.map(drop)).timeout_global(timeout).build())
        } else {
            self.agent.run(self.agent.configure_request(request).timeout_global(timeout).build())
        };
        *lock(&self.term) = None;
        response
    }
}

/// ureq resolves before every request, on a new thread. A connection needs it only once, and must
/// not fail with the name server after that.
#[derive(Debug, Default)]
struct ResolveOnce(OnceLock<ResolvedSocketAddrs>);

impl Resolver for ResolveOnce {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        if let Some(known) = self.0.get() {
            return Ok(known.clone());
        }
        let mut found = self.empty();
        match (
            bare_host(uri).parse(),
            uri.port_u16().or((uri.scheme() == Some(&Scheme::HTTPS)).then_some(443)),
        ) {
            (Ok(address), Some(port)) => found.push(SocketAddr::new(address, port)),
            _ => found = DefaultResolver::default().resolve(uri, config, timeout)?,
        }
        Ok(self.0.get_or_init(|| found).clone())
    }
}

struct Tls {
    config: Option<Arc<ClientConfig>>,
    server: Uri,
    server_name: ServerName<'static>,
    authorization: Authorization,
    term: Term,
}

impl Tls {
    fn if_in_time<T>(&self, connected: T) -> Result<Option<T>, ureq::Error> {
        let is_late = lock(&self.term).as_ref().is_some_and(|left| left().is_zero());
        if is_late { Err(ureq::Error::Timeout(Timeout::Global)) } else { Ok(Some(connected)) }
    }
}

impl<In: Transport> Connector<In> for Tls {
    type Out = Either<In, TlsTransport>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let transport = chained.ok_or(ureq::Error::ConnectionFailed)?;
        if !details.needs_tls() {
            return self.if_in_time(Either::A(transport));
        }
        // ureq comes this way for an https:// proxy too.
        let (name, authorization) = if details.uri.authority() == self.server.authority() {
            (self.server_name.clone(), self.authorization.clone())
        } else {
            let name =
                ServerName::try_from(bare_host(details.uri)).map_err(|_| ureq::Error::InvalidProxyUrl)?;
            (name.to_owned(), Authorization::default())
        };
        let config = self.config.clone().ok_or(ureq::Error::TlsRequired)?;
        let mut conn = ClientConnection::new(config, name).map_err(std::io::Error::other)?;
        let mut sock = TransportAdapter::new(transport.boxed(), details.current_time.clone());
        sock.set_timeout(details.timeout);
        conn.complete_io(&mut sock)?;
        let (stream, buffers) = (StreamOwned { conn, sock }, LazyBuffers::new(BUFFER, BUFFER));
        self.if_in_time(Either::B(TlsTransport { stream, buffers, authorization }))
    }
}

struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
    authorization: Authorization,
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let output = &self.buffers.output()[..amount];
        // The first line that a request sends is its request line.
        let line_end = output.iter().position(|&byte| byte == b'\n');
        match line_end.and_then(|end| Some((output.split_at(end + 1), lock(&self.authorization).take()?))) {
            Some(((line, rest), value)) => {
                self.stream
                    .write_all(&[line, b"authorization: ", value.as_bytes(), b"\r\n", rest].concat())?;
            }
            None => self.stream.write_all(output)?,
        }
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tls")
    }
}

impl fmt::Debug for TlsTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsTransport")
    }
}
