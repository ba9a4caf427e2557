//! The fencing token.

use std::fmt;

/// A fencing token: each term's is higher than that of every earlier term on the lock.
///
/// Send it with each write to a store that refuses any token lower than one it has seen. That stops
/// a leader that was paused between checking its term and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub(super) u64);

impl Token {
    /// The number, to store or compare.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        token.0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
