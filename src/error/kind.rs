//! The error type, and the kinds that the library tells apart.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub(crate) const REFUSAL_LASTS: Duration = Duration::from_secs(3);

/// Why something failed. The message names what was tried, the cause and, where there is one,
/// the remedy. It never holds a secret.
///
/// Its [`source`](std::error::Error::source) is the error behind it, if there is one: an [`io::Error`] from the
/// network or a file, or what your reconciler or handler returned. The message already says what that says.
#[derive(Clone)]
pub struct Error(Arc<ErrorParts>);

#[derive(Clone)]
struct ErrorParts {
    kind: Kind,
    message: String,
    retry_after: Option<Duration>,
    status: Option<u16>,
    source: Option<Arc<ErrorSource>>,
}

/// Wrapped so that [`Error`] is unwind-safe whatever its source is.
struct ErrorSource(AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A setting, file or request that is wrong.
    Invalid,
    Credentials,
    Tls,
    Forbidden,
    NotFound,
    /// The server has no such resource type.
    NoResource,
    /// The lock or the server lacks the capability.
    Unsupported,
    Conflict,
    /// The server no longer has the version that a list or watch started from.
    Gone,
    /// A reply is larger than we are willing to read, or a list takes longer to arrive than we wait.
    TooLarge,
    /// May pass by itself. A write that failed this way may still have been applied.
    Transient,
    ShutDown,
    Lost,
    /// One of the library's threads died or stalled.
    Failed,
}

impl Error {
    /// The error of a [`Lock::write`](crate::lock::Lock::write) that lost its compare-and-swap.
    pub fn conflict() -> Self {
        Self::new(Kind::Conflict, "the lock was changed by someone else")
    }

    /// Any other error of a [`Lock`](crate::lock::Lock). The elector tries again, and assumes that
    /// a write may have been applied all the same.
    pub fn other(cause: impl fmt::Display) -> Self {
        Self::new(Kind::Transient, cause)
    }

    /// The HTTP status, if the error is the server's answer.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The object exists already, or has changed since it was read (HTTP 409).
    pub fn is_conflict(&self) -> bool {
        self.kind() == Kind::Conflict
    }

    /// The object, or its namespace, does not exist. A 404 for an unknown resource is not this.
    pub fn is_not_found(&self) -> bool {
        self.kind() == Kind::NotFound
    }

    /// The credentials are valid but lack a permission (HTTP 403).
    pub fn is_forbidden(&self) -> bool {
        self.kind() == Kind::Forbidden
    }

    /// The elector was shut down on request, so no term will come.
    pub fn is_shut_down(&self) -> bool {
        self.kind() == Kind::ShutDown
    }

    /// The elector lost the lead and stopped, as [`stop_on_loss`](crate::Builder::stop_on_loss) asks.
    pub fn is_lost(&self) -> bool {
        self.kind() == Kind::Lost
    }

    pub(crate) fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self::with_retry_after(kind, message.to_string(), None)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub(crate) fn with_retry_after(kind: Kind, message: String, retry_after: Option<Duration>) -> Self {
        Self(Arc::new(ErrorParts { kind, message, retry_after, status: None, source: None }))
    }

    pub(crate) fn with_status(mut self, status: u16) -> Self {
        Arc::make_mut(&mut self.0).status = Some(status);
        self
    }

    /// `source` must hold no secret. The errors of parsers quote their input, so they are never kept.
    pub(crate) fn caused_by(mut self, source: Box<dyn std::error::Error + Send + Sync>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(ErrorSource(AssertUnwindSafe(source))));
        self
    }

    /// Puts what was being tried in front of the message.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self(Arc::new(ErrorParts { message: format!("{context}: {self}"), ..ErrorParts::clone(&self.0) }))
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// A server that is starting refuses what is allowed, until it has read its Roles, accounts and
    /// resources. So such an answer is believed only once it has lasted [`REFUSAL_LASTS`].
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind(), Kind::Forbidden | Kind::Credentials | Kind::NotFound | Kind::NoResource)
    }

    /// Whether it takes a person to mend this.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(self.kind(), Kind::Transient | Kind::TooLarge | Kind::Conflict | Kind::Gone)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, so that is the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &**source.0 as _)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}
