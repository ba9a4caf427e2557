//! Pairs each request with a connection and with the credentials of the moment.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use log::Level;
use rustls::ClientConfig;
use ureq::http::{Request, Response, StatusCode};
use ureq::{Body, Timeout};

use super::connection::{Endpoint, ServerConnection, as_io};
use super::idle::Idle;
use super::restart::NeedOfRestart;
use super::route::Verb;
use super::tls;
use crate::Error;
use crate::credentials::{Access, Material, Secrets};
use crate::error::Kind;
use crate::sys::call::Call;
use crate::sys::sync::lock;
use crate::sys::{clock, logging};
use crate::time::Reuse;

/// Files are also read again for each new connection, and after a 401.
const REREAD_EVERY: Duration = Duration::from_secs(60);

pub struct Pool {
    origin: String,
    endpoint: Endpoint,
    insecure: bool,
    #[cfg(feature = "kubeconfig")]
    kubeconfig: Option<Mutex<Box<dyn crate::credentials::Kubeconfig>>>,
    pub need_of_restart: NeedOfRestart,
    /// The server has refused our credentials even after we renewed them.
    is_locked_out: AtomicBool,
    secrets: Mutex<Arc<Secrets>>,
    current: Mutex<Arc<Current>>,
    idle: Idle<ServerConnection>,
}

pub struct Current {
    material: Material,
    /// None for plain HTTP.
    tls: Option<Arc<ClientConfig>>,
    read_at: Instant,
}

pub struct SendFailure {
    pub error: Error,
    /// The credentials that got a 401.
    pub rejected: Option<Arc<Current>>,
}

impl From<Error> for SendFailure {
    fn from(error: Error) -> Self {
        Self { error, rejected: None }
    }
}

impl Pool {
    pub fn new(access: Access, endpoint: Endpoint) -> Result<Self, Error> {
        let Access { origin, insecure, secrets, .. } = access;
        let mut material = secrets.read(None)?;
        overlay(&mut material, secrets.issued(&Call::new(Duration::MAX), None)?);
        let tls = endpoint.needs_tls().then(|| tls::config(&material.pems, insecure)).transpose();
        let tls = tls.map_err(|error| match secrets.pem_files().join(", ") {
            files if files.is_empty() => error,
            files => error.context(files),
        })?;
        let current = Mutex::new(Arc::new(Current { material, tls, read_at: Instant::now() }));
        Ok(Self {
            origin,
            endpoint,
            insecure,
            #[cfg(feature = "kubeconfig")]
            kubeconfig: access.kubeconfig.map(Mutex::new),
            need_of_restart: NeedOfRestart::default(),
            is_locked_out: AtomicBool::new(false),
            secrets: Mutex::new(Arc::new(secrets)),
            current,
            idle: Idle::new(),
        })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn run(
        &self,
        call: &Call,
        verb: Verb,
        reuse: Reuse,
        request: Request<&[u8]>,
        rejected: Option<Arc<Current>>,
        read: &mut dyn FnMut(Response<Body>) -> Result<(), Error>,
    ) -> Result<(), SendFailure> {
        let (turn, pooled) = self.idle.take(clock::now(), reuse);
        let current = self.credentials(call, pooled.is_none(), rejected.as_deref())?;
        call.check_time()?;
        let connection = pooled
            .filter(|connection| connection.uses(current.tls.as_ref()))
            .unwrap_or_else(|| ServerConnection::new(&self.endpoint, current.tls.clone()));

        let exchange = || {
            let response = connection.send(request, current.material.authorization.clone(), call)?;
            Ok((response.status(), read(response)))
        };
        let (status, result) = match call.interruptible(connection.interrupter(), exchange)? {
            Ok((status, result)) => (Some(status), result),
            Err(error) => (None, Err(self.explain(&error, call).caused_by(as_io(error).into()))),
        };
        // A sick server can fail each request on an open connection for good, while a new connection
        // would reach a sound one. Only an answer about the request itself shows that it is well.
        let is_answer = |error: &Error| {
            status.is_some_and(|status| status.is_client_error())
                && matches!(error.kind(), Kind::NotFound | Kind::Conflict | Kind::Gone | Kind::Invalid)
        };
        if result.is_ok() && verb == Verb::Watch {
            turn.give_back_unproven(clock::now(), connection);
        } else if result.as_ref().err().is_none_or(is_answer) {
            turn.give_back(clock::now(), connection);
        } else if status.is_none_or(|status| status.is_success()) {
            // After a refusal we keep the other connections. New handshakes would add to the load of a busy server.
            turn.fail();
        }
        if status == Some(StatusCode::UNAUTHORIZED) && rejected.is_some() {
            self.is_locked_out.store(true, Relaxed);
        } else if result.is_ok() {
            self.is_locked_out.store(false, Relaxed);
        }
        result.map_err(|error| SendFailure {
            error,
            rejected: (status == Some(StatusCode::UNAUTHORIZED)).then_some(current),
        })
    }

    fn credentials(
        &self,
        call: &Call,
        connecting: bool,
        rejected: Option<&Current>,
    ) -> Result<Arc<Current>, Error> {
        let old = lock(&self.current).clone();
        let reread = connecting || rejected.is_some() || old.read_at.elapsed() >= REREAD_EVERY;
        #[cfg(feature = "kubeconfig")]
        if reread {
            self.reread_kubeconfig(&old.material);
        }
        let secrets = lock(&self.secrets).clone();
        let issued = secrets.issued(call, rejected.map(|rejected| &rejected.material))?;
        if !reread && issued.is_none() {
            return Ok(old);
        }
        let mut material = if reread { secrets.read(Some(&old.material))? } else { old.material.clone() };
        overlay(&mut material, issued);
        let mut tls = old.tls.clone();
        if material.pems != old.material.pems {
            match tls::config(&material.pems, self.insecure) {
                Ok(config) => tls = Some(config),
                // A certificate and its key are two files, and one is replaced before the other.
                Err(error) => {
                    logging::log(Level::Debug, format_args!("keeping the previous certificates: {error}"));
                    material.pems = old.material.pems.clone();
                }
            }
        }
        let current =
            Arc::new(Current { material, tls, read_at: if reread { Instant::now() } else { old.read_at } });
        *lock(&self.current) = current.clone();
        Ok(current)
    }

    /// If the kubeconfig cannot be used, we keep what we have. Someone may be in the middle of writing it.
    #[cfg(feature = "kubeconfig")]
    fn reread_kubeconfig(&self, present: &Material) {
        use crate::credentials::Reread;
        // A new plugin may take long to start, and only one request should wait for that.
        let Some(Ok(mut kubeconfig)) = self.kubeconfig.as_ref().map(Mutex::try_lock) else { return };
        match kubeconfig.reread(present.pems.ca.as_deref(), self.is_locked_out.load(Relaxed)) {
            Ok(Reread::Unread) => {}
            Ok(Reread::Same) => self.need_of_restart.set(None),
            Ok(Reread::NewSecrets(secrets)) => {
                let old = std::mem::replace(&mut *lock(&self.secrets), Arc::new(secrets));
                drop(old); // This waits for the thread of any plugin, so it happens outside the lock.
                self.need_of_restart.set(None);
                logging::log(
                    Level::Info,
                    format_args!("the kubeconfig has new credentials, which we now use"),
                );
            }
            Ok(Reread::NeedsRestart(cause)) => self.need_of_restart.set(Some(cause)),
            Err(error) => logging::warn(error.context("keeping the previous credentials")),
        }
    }

    fn explain(&self, error: &ureq::Error, call: &Call) -> Error {
        let place = &self.endpoint;
        let origin = &self.origin;
        let cause = match error {
            ureq::Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => {
                    let cause = tls::explain(error);
                    return Error::new(
                        Kind::Tls,
                        format_args!("TLS with {place} failed: {cause} ({origin})"),
                    );
                }
                None if is_out_of_descriptors(error) => {
                    return Error::other(format_args!(
                        "this process cannot open a connection: {error}; raise its limit on open files, or close some"
                    ));
                }
                None => error.to_string(),
            },
            ureq::Error::Timeout(Timeout::Global) if call.term.is_some() && !call.is_overdue() => {
                return Error::other(format_args!(
                    "no answer from {place} in the time that the term had left"
                ));
            }
            ureq::Error::Timeout(_) => "timed out".to_owned(),
            error => error.to_string(),
        };
        Error::other(format_args!(
            "no answer from {place}: {cause}; check that the API server is up and reachable"
        ))
    }
}

fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    // ENFILE and EMFILE, on every Unix.
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
}

fn overlay(material: &mut Material, issued: Option<Material>) {
    if let Some(issued) = issued {
        material.authorization = issued.authorization;
        material.pems.certificate = issued.pems.certificate;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;
    use crate::credentials::{BearerToken, SecretSource};

    struct Left<F>(F);

    impl<F: Fn() -> Duration + Send + Sync + std::panic::RefUnwindSafe> crate::sys::call::TermLimit for Left<F> {
        fn left(&self) -> Duration {
            self.0()
        }

        fn adopt(&self, _: &Arc<Call>) {}
    }

    #[test]
    fn nothing_is_sent_if_the_term_is_cut_short_while_we_connect() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let endpoint = Endpoint::new(server.parse().unwrap(), "h".try_into().unwrap(), None);
        let accepted = Arc::new(Mutex::new(None));
        let socket = accepted.clone();
        let until_connected = move || {
            *lock(&socket) = listener.accept().ok();
            if lock(&socket).is_some() { Duration::ZERO } else { Duration::from_secs(5) }
        };
        let call = Call::under(Some(Arc::new(Left(until_connected))), Duration::MAX);
        let request = Request::get(server).body(&[][..]).unwrap();
        let result = Pool::new(Access::default(), endpoint).unwrap().run(
            &call,
            Verb::Get,
            Reuse::Any,
            request,
            None,
            &mut |_| Ok(()),
        );
        assert!(result.err().unwrap().error.to_string().ends_with("the time that the term had left"));
        assert_eq!(lock(&accepted).take().unwrap().0.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn a_token_file_is_read_again_each_minute_and_the_last_good_one_is_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one").unwrap();
        let token = BearerToken::Bearer { source: SecretSource::File(file.path().into()), fallback: None };
        let access = Access { secrets: Secrets { token, ..Secrets::default() }, ..Access::default() };
        let endpoint = Endpoint::new("http://h".parse().unwrap(), "h".try_into().unwrap(), None);
        let pool = Pool::new(access, endpoint).unwrap();
        for (content, seconds, used) in
            [("two", 30, "one"), ("two", 30, "two"), ("", 60, "two"), ("three\n", 60, "three")]
        {
            std::fs::write(&file, content).unwrap();
            Arc::get_mut(&mut lock(&pool.current)).unwrap().read_at -= Duration::from_secs(seconds);
            let current = pool.credentials(&Call::new(Duration::MAX), false, None).unwrap();
            assert_eq!(current.material.authorization, Some(format!("Bearer {used}")));
        }
    }
}
