//! Tells people of a fault once, and of its end once.

use super::kind::Error;

#[derive(Default)]
pub struct Alarm {
    told: Option<Error>,
    /// A request has succeeded since we last found something wrong.
    has_succeeded: bool,
}

impl Alarm {
    /// The fault that was last told, until it is over.
    pub fn fault(&self) -> Option<&Error> {
        self.told.as_ref()
    }

    /// Whether to tell of this fault. While one stands, another is news only if it takes a person to mend, and is
    /// of another kind.
    pub fn raise(&mut self, error: &Error) -> bool {
        self.raise_unless(error, |told| told.kind() == error.kind())
    }

    /// The same, for a caller that can tell better than by their kind whether two faults have one remedy.
    pub fn raise_unless(&mut self, error: &Error, is_same: impl FnOnce(&Error) -> bool) -> bool {
        self.has_succeeded = false;
        let is_news = self.told.as_ref().is_none_or(|told| error.is_lasting() && !is_same(told));
        if is_news {
            self.told = Some(error.clone());
        }
        is_news
    }

    pub fn note_success(&mut self) {
        self.has_succeeded = true;
    }

    /// Nothing is wrong at present. Says whether to tell of a recovery, which also needs a request that has
    /// succeeded: a server that has frozen makes no request fail for a while.
    pub fn lower(&mut self) -> bool {
        self.has_succeeded && self.told.take().is_some()
    }
}
