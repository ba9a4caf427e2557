//! The fencing token.

use std::fmt;

use crate::Error;

/// A fencing token: each term's is higher than that of every earlier term on the lock.
///
/// Send it with each write to a store that refuses any token lower than one it has seen. That stops a leader that was
/// paused between checking its term and writing. It displays, parses and serialises as its number. In SQL, a write to
/// one row is fenced like this:
///
/// ```sql
/// UPDATE invoices SET sent = true, token = :token WHERE id = 7 AND token <= :token;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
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

impl From<u64> for Token {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl std::str::FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse()
            .map(Self)
            .map_err(|error| Error::invalid(format_args!("a token is a whole number: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn it_comes_back_from_text_json_and_a_number() {
        let token = Token::from(u64::MAX);
        assert_eq!(token.to_string().parse::<Token>().unwrap(), token);
        assert_eq!(serde_json::to_string(&token).unwrap(), u64::MAX.to_string());
        assert_eq!(serde_json::from_str::<Token>("7").unwrap().get(), 7);
        assert!(["", "-1", "1.5"].iter().all(|text| text.parse::<Token>().is_err()));
    }
}
