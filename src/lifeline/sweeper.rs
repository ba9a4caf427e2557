//! Releases the records of a directory's dead electors.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Known, survey};
use crate::Error;
use crate::election::safety::death::release_for_dead;
use crate::lock::{Call, Lock};
use crate::sys::death::{Contents, Death};
use crate::sys::threads::attempt;
use crate::sys::{clock, logging};

const TIMEOUT: Duration = Duration::from_secs(3);
/// How often the lock of one that died lately is read for a write that landed late.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Each conflict is with a late write or a request to yield, so they are few.
const ATTEMPTS: usize = 4;

/// The objects of the lock that a file names, if it is ours to look after.
pub type Opener = Box<dyn Fn(&Contents) -> Option<Vec<Arc<dyn Lock>>> + Send>;

pub struct Sweeper {
    pub dir: PathBuf,
    pub open: Opener,
    known: Known,
    failing: bool,
    has_told_of_doubt: bool,
}

#[derive(Default)]
pub struct Swept {
    pub alive: Vec<PathBuf>,
    /// When to sweep again, if there is anything left to do.
    pub again_in: Option<Duration>,
    /// How long until the next release that has to wait for its delay.
    pub due_in: Option<Duration>,
}

impl Sweeper {
    pub fn new(dir: PathBuf, open: Opener) -> Self {
        Self { dir, open, known: Known::new(), failing: false, has_told_of_doubt: false }
    }

    pub fn sweep(&mut self) -> Swept {
        let mut swept = Swept::default();
        let result = attempt("the lifeline's sweep", || self.release_all(&mut swept));
        let was_failing = std::mem::replace(&mut self.failing, result.is_err());
        if let Err(error) = result {
            swept.again_in = Some(LOOK_AGAIN);
            if !was_failing {
                logging::fault(&error.context("cannot free a dead elector's lock, so it will be waited out"));
            }
        }
        swept
    }

    fn release_all(&mut self, swept: &mut Swept) -> Result<(), Error> {
        let found = survey(&self.dir, &mut self.known)
            .map_err(|error| Error::other(format_args!("{:?}: {error}", self.dir)))?;
        let now = clock::now();
        let mut locks = BTreeMap::<_, Vec<&Death>>::new();
        swept.alive = found.alive;
        if let Some(doubt) = found.doubt.filter(|_| !std::mem::replace(&mut self.has_told_of_doubt, true)) {
            logging::warn(format_args!(
                "a lifeline file in {:?} is no proof of a death, so its lock will be waited out: {doubt}",
                self.dir
            ));
        }
        for dead in &found.dead {
            let wait = if dead.due > now { dead.due - now } else { LOOK_AGAIN };
            swept.again_in = Some(swept.again_in.map_or(wait, |other| other.min(wait)));
            if dead.due > now {
                swept.due_in = Some(swept.due_in.map_or(wait, |other| other.min(wait)));
            } else {
                let Contents { namespace, name, lock, .. } = dead.death.contents();
                locks.entry((namespace, name, lock)).or_default().push(&dead.death);
            }
        }
        // One lock's trouble must not keep the others waiting.
        let results: Vec<_> = locks
            .values()
            .filter_map(|deaths| Some(release(&(self.open)(deaths[0].contents())?, deaths)))
            .collect();
        results.into_iter().collect()
    }
}

fn release(objects: &[Arc<dyn Lock>], dead: &[&Death]) -> Result<(), Error> {
    let attempt = || {
        let call = Call::new(TIMEOUT);
        let stored = objects.iter().map(|object| object.read(&call)).collect::<Result<Vec<_>, _>>()?;
        for death in dead {
            let contents = death.contents();
            for write in release_for_dead(death, &stored, clock::wall()) {
                objects[write.object()].write(&call, write.previous(), write.record())?;
                logging::log(
                    log::Level::Info,
                    format_args!(
                        "{:?}: released for a dead elector",
                        format!("{}/{}", contents.namespace, contents.name)
                    ),
                );
            }
        }
        Ok(())
    };
    std::iter::repeat_with(attempt)
        .take(ATTEMPTS)
        .find(|result: &Result<(), Error>| !result.as_ref().is_err_and(Error::is_conflict))
        .unwrap_or(Ok(()))
}
