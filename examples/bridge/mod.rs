//! An elector for async code. It campaigns only while a task waits in [`Bridge::lead`] or holds a [`Lead`].

use std::error::Error;
use std::thread::{self, JoinHandle};

use kube_elect::{Builder, Event, Handle, Outcome, Term, Token};
use tokio::sync::watch;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Dropping it shuts the elector down without waiting. The thread then ends by itself.
pub struct Bridge {
    elector: Handle,
    /// The token of the present term. It closes when the elector has ended.
    token: watch::Receiver<Option<Token>>,
    thread: Option<JoinHandle<std::result::Result<Outcome, kube_elect::Error>>>,
}

/// A term. Dropping it gives the lock up, so keep it until the work has stopped.
pub struct Lead<'a> {
    // Before the term, so that we have left the election by the time the lock is released.
    campaign: Campaign<'a>,
    pub term: Term,
}

/// We take part in the election for as long as this lives.
struct Campaign<'a>(&'a mut Bridge);

impl Bridge {
    pub fn new(builder: Builder) -> Result<Self> {
        let elector = builder.build()?;
        elector.pause();
        elector.start();
        let handle = elector.handle();
        let (sender, token) = watch::channel(None);
        // The thread passes on tokens and never takes a term. So no term can be left in a channel that nobody reads.
        let thread = thread::Builder::new().name("bridge".into()).spawn(move || {
            for event in elector.subscribe() {
                match event {
                    Event::Started { token, .. } => _ = sender.send(Some(token)),
                    Event::Stopped { .. } => _ = sender.send(None),
                    _ => {}
                }
            }
            elector.join()
        })?;
        Ok(Self { elector: handle, token, thread: Some(thread) })
    }

    /// Waits until we lead. It gives `None` once the elector has ended, and [`shut_down`](Self::shut_down) then says why.
    ///
    /// This is safe to cancel, as `select!` does: we then leave the election, and a lock that we had just won is released.
    /// In a loop whose other branches fire often, pin one future outside the loop, so that the campaign goes on.
    pub async fn lead(&mut self) -> Option<Lead<'_>> {
        self.elector.resume();
        let campaign = Campaign(self);
        loop {
            let token = *campaign.0.token.borrow_and_update();
            if let Some(term) = token.and_then(|token| campaign.0.elector.term(token)) {
                return Some(Lead { campaign, term });
            }
            campaign.0.token.changed().await.ok()?;
        }
    }

    /// Waits until the lock is released and the thread has ended.
    pub async fn shut_down(mut self) -> Result {
        self.elector.shutdown();
        while self.token.changed().await.is_ok() {}
        // The channel closes as the thread returns, so this blocks only for a moment.
        let result =
            self.thread.take().map(JoinHandle::join).transpose().map_err(|_| "the bridge panicked")?;
        Ok(result.transpose().map(drop)?)
    }
}

impl Lead<'_> {
    /// Waits until the term has ended. This is safe to cancel.
    pub async fn ended(&mut self) {
        let ours = Some(self.term.token());
        let _ = self.campaign.0.token.wait_for(|token| *token != ours).await;
    }
}

impl Drop for Campaign<'_> {
    fn drop(&mut self) {
        self.0.elector.pause();
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.elector.shutdown();
    }
}
