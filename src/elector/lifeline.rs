//! Ties a lifeline to an elector: it is held before the first write, and let go only after the last.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::lifeline::{Card, Lifeline, Sweeper};
use crate::lock::Lock;
use crate::threads::{DEFAULT_STACK, Threads};
use crate::time::deadline_after;
use crate::{Error, LockKind, Outcome};

pub struct Plan {
    pub dir: PathBuf,
    pub delay: Duration,
    /// None for a lock outside Kubernetes.
    pub kind: Option<LockKind>,
    pub objects: Vec<Arc<dyn Lock>>,
}

/// Also releases for the dead electors of our lock, such as our predecessor.
pub fn attach(plan: Plan, id: String, shared: &Arc<Shared>, threads: &mut Threads) -> Result<(), Error> {
    let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
    let card = Card {
        elector: id,
        namespace: shared.namespace.clone(),
        name: shared.name.clone(),
        lock: plan.kind.map(|kind| kind.to_string()),
        lease_millis: millis(shared.config.timing.lease_duration()),
        delay_millis: millis(plan.delay),
        ..Card::default()
    };
    let lifeline = Lifeline::hold(&plan.dir, card.clone())?;
    shared.state().lifeline = Arc::downgrade(&lifeline.file);
    let open = move |dead: &Card| {
        ((&dead.namespace, &dead.name) == (&card.namespace, &card.name)).then(|| plan.objects.clone())
    };
    let (mut sweeper, events, shared) =
        (Sweeper::new(plan.dir, Box::new(open)), shared.subscribe(), shared.clone());
    let work = move || {
        'sweeping: loop {
            // A predecessor's children may outlive it, so those that are alive are looked at again.
            let next = deadline_after(sweeper.sweep().again_in.unwrap_or(shared.config.timing.patience()));
            loop {
                match events.recv_deadline(next) {
                    Ok(_) => {}
                    Err(error) if error.is_timeout() => break,
                    Err(_) => break 'sweeping,
                }
            }
        }
        if !matches!(shared.state().result, Some(Ok(Outcome::Released | Outcome::NotHeld))) {
            // Our record may still stand, and our work still run: only the end of the process frees it.
            std::mem::forget(lifeline);
        }
    };
    threads.spawn("kube-elect-life", DEFAULT_STACK, Box::new(work))
}
