//! How recently a connection must have answered, for a request to trust it.

use super::moment::Moment;

/// Which of the client's idle connections a request may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reuse {
    Any,
    /// An earlier attempt met silence or a broken connection at that moment. The client's other requests learn of that too.
    IfAnsweredAfter(Moment),
    Never,
}
