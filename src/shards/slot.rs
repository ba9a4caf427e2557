//! One shard's terms in this process. It has the ledger and the latch that an elector has.

use std::sync::Arc;
use std::time::Duration;

use super::board::Board;
use crate::election::group::Input;
use crate::election::{Effect, Ledger};
use crate::elector::parts::{Books, Holder, Issuer, Latch, Message, Standing, TermInfo};
use crate::time::Moment;
use crate::{Term, Token};

pub struct Slot(Latch<Terms>);

struct Terms {
    shard: usize,
    board: Arc<Board>,
    ledger: Ledger,
    /// Until it has expired.
    latest: Option<Arc<TermInfo>>,
}

impl Slot {
    pub fn new(shard: usize, board: Arc<Board>) -> Self {
        Self(Latch::new(Terms { shard, ledger: Ledger::new(board.config.timing), board, latest: None }))
    }

    pub fn present_standing(&self) -> Option<Standing> {
        self.0.standing(None)
    }

    pub fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger, Moment) -> T) -> T {
        let mut terms = self.0.lock();
        let now = terms.now;
        change(&mut terms.ledger, now)
    }

    pub fn take_term(self: &Arc<Self>, token: Token) -> Option<Term> {
        let mut terms = self.0.lock();
        let info = terms.latest.clone().filter(|term| term.token == token)?;
        terms.ledger.take()?;
        Some(Term::new(self.clone(), info, Holder::Program))
    }
}

impl Issuer for Slot {
    fn standing(&self, number: u64) -> Option<Standing> {
        self.0.standing(Some(number))
    }

    fn step_down(&self, number: u64, pause: Duration) {
        self.with_ledger(|ledger, now| ledger.step_down(now, Some(number), pause));
    }

    fn let_go(&self, number: u64, _: Holder) {
        self.with_ledger(|ledger, now| ledger.let_go(now, number, std::thread::panicking()));
    }
}

impl Books for Terms {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn announce(&mut self, effect: Effect, _: Moment) {
        match effect {
            Effect::Began { number, token } => {
                self.board.gain(self.shard, self.latest.insert(TermInfo::new(number, token.into())).clone());
            }
            Effect::Ended(reason) => self.board.lose(self.shard, reason),
            Effect::Expired => _ = self.latest.take().inspect(|term| term.expired.fire()),
            Effect::Order(order) if order.term.is_some() => {
                _ = self.board.inbox.send(Message::Group(Input::Order(self.shard, order)));
            }
            Effect::Order(_) => {} // The handle tells the member of a pause or a shutdown, once for all shards.
        }
    }
}
