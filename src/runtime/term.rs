//! A term of leadership, as the work sees it.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::slot::Slot;
use super::term_info::TermInfo;
use super::token::Token;
use crate::StopReason;
use crate::election::HeldBy;

/// One unbroken period of leading, or of owning a shard. Keep it for as long as your work runs.
///
/// At a shutdown, a step-down or a yield, the term ends but the lock stays ours until the last clone of this value is
/// dropped. That time is the *drain*, and it keeps a successor from starting beside unfinished work. Dropping the last
/// clone of an active term steps down. Clones are cheap.
///
/// ```
/// # use kube_elect::{Elector, lock::MemoryLock};
/// # use std::time::Duration;
/// # let elector = Elector::builder("billing").lock(MemoryLock::new()).spawn()?;
/// let term = elector.wait_for_term()?;
/// while term.is_active() {
///     println!("working with token {}", term.token());
///     # elector.shutdown();
///     term.sleep(Duration::from_secs(1));
/// }
/// drop(term); // Now the lock may move.
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "dropping the last handle of a term steps down"]
pub struct Term(Arc<Held>);

struct Held {
    slot: Arc<Slot>,
    info: Arc<TermInfo>,
    held_by: HeldBy,
}

impl Term {
    /// The slot's ledger must have counted the handle.
    pub(super) fn new(slot: Arc<Slot>, info: Arc<TermInfo>, held_by: HeldBy) -> Self {
        Self(Arc::new(Held { slot, info, held_by }))
    }

    /// Whether to go on working. It reads the clock, so it is right even straight after a pause or
    /// a suspend. Once false it stays false.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.0.slot.standing(Some(self.0.info.number)).is_some_and(|standing| standing.active)
    }

    /// For how much longer nobody else can lead. Each renewal moves that time on. Unlike
    /// [`is_active`](Self::is_active), it stays positive during the drain, until the grace is over.
    pub fn valid_for(&self) -> Duration {
        self.0.slot.time_left(self.0.info.number)
    }

    /// The term's fencing token.
    pub fn token(&self) -> Token {
        self.0.info.token
    }

    /// Why the term ended, or `None` while it is active.
    pub fn reason(&self) -> Option<StopReason> {
        if self.is_active() { None } else { Some(self.wait()) }
    }

    /// Sleeps, but wakes when the term ends. Returns whether it is still active.
    pub fn sleep(&self, duration: Duration) -> bool {
        self.is_active() && !self.0.info.ended.wait(duration) && self.is_active()
    }

    /// Blocks until the term ends.
    pub fn wait(&self) -> StopReason {
        *self.0.info.reason.wait()
    }

    /// Ends this term, as [`Handle::step_down`](crate::Handle::step_down) ends the present one. The lock is released
    /// when the last clone is dropped, and another candidate gets the first turn.
    pub fn step_down(&self) {
        self.step_down_for(Duration::ZERO);
    }

    /// Gives the work more time to stop once this term has ended. The *grace* is 20 s by default, and this call never
    /// shortens it. When the grace is over, [`expired`](Self::expired) fires, and [`health`](crate::Handle::health)
    /// fails soon after. A [`drain_limit`](crate::Builder::drain_limit) takes the place of any grace.
    ///
    /// ```
    /// # use kube_elect::{Elector, lock::MemoryLock};
    /// # use std::time::Duration;
    /// # let elector = Elector::builder("billing").lock(MemoryLock::new()).spawn()?;
    /// let term = elector.wait_for_term()?;
    /// term.extend_grace(Duration::from_secs(300)); // One batch of invoices can take five minutes.
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn extend_grace(&self, grace: Duration) {
        self.0.slot.with_ledger(|ledger, _| ledger.extend_grace(self.0.info.number, grace));
    }

    /// A channel that disconnects when the term ends, so that the work should finish. It never has a message.
    ///
    /// ```
    /// # use kube_elect::{Elector, lock::MemoryLock};
    /// use kube_elect::crossbeam_channel::select;
    /// # let elector = Elector::builder("billing").lock(MemoryLock::new()).spawn()?;
    /// # let (term, jobs) = (elector.wait_for_term()?, kube_elect::crossbeam_channel::never::<u32>());
    /// # elector.shutdown();
    /// loop {
    ///     select! {
    ///         recv(term.ended()) -> _ => break,
    ///         recv(jobs) -> job => println!("working on {job:?}"),
    ///     }
    /// }
    /// # Ok::<(), kube_elect::Error>(())
    /// ```
    pub fn ended(&self) -> &Receiver<Infallible> {
        self.0.info.ended.receiver()
    }

    /// A channel that disconnects when [`valid_for`](Self::valid_for) reaches zero, so that the work must stop at once.
    /// Every term comes to this, whatever its [`StopReason`]. After a loss it is the same moment as
    /// [`ended`](Self::ended). After a voluntary end it is the end of the drain, or of the
    /// [grace](Self::extend_grace) if the work takes longer than that.
    pub fn expired(&self) -> &Receiver<Infallible> {
        self.0.info.expired.receiver()
    }

    /// The limit for requests under this term. It does not hold the term.
    #[cfg(feature = "controller")]
    pub(crate) fn countdown(&self) -> crate::sys::call::Countdown {
        Arc::new(super::term_limit::Limit::new(self.0.slot.clone(), self.0.info.clone()))
    }

    /// The closure that was given this term has returned. Unless it has passed a clone on, the handle stands for no work.
    pub(crate) fn note_return(&self) {
        if self.is_active() && Arc::strong_count(&self.0) == 1 {
            self.0.slot.with_ledger(|ledger, _| ledger.note_idle_handle(self.0.info.number));
        }
    }

    pub(crate) fn number(&self) -> u64 {
        self.0.info.number
    }

    pub(crate) fn step_down_for(&self, pause: Duration) {
        self.0.slot.with_ledger(|ledger, now| ledger.step_down(now, Some(self.0.info.number), pause));
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Term").field("token", &self.token().0).field("reason", &self.reason()).finish()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.slot.let_go(self.info.number, self.held_by);
    }
}
