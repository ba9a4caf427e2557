//! One worker of a reconciler: it takes a key, calls the function, and tells the queue how that went.

use std::time::{Duration, Instant};

use super::calls::Ending;
use super::clean_up::Function;
use super::next::Next;
use super::queue::Verdict;
use super::vitals::Vitals;
use crate::controller::context::finalizers;
use crate::controller::informer::cache::Cache;
use crate::controller::objects::own_writes;
use crate::controller::objects::own_writes::OwnWrite;
use crate::controller::objects::source::Source;
use crate::controller::users_code::adopt;
use crate::controller::{Context, Key, Object};
use crate::sys::clock::deadline_after;
use crate::sys::sync::lock;
use crate::sys::threads::{attempt, catch};
use crate::{Recorder, Term};

pub struct Worker<'a, T> {
    pub vitals: &'a Vitals,
    pub cache: &'a Cache<T>,
    pub source: &'a Source,
    pub recorder: Recorder,
    pub field_manager: &'a str,
    pub function: &'a Function<'a, T>,
}

impl<T> Worker<'_, T> {
    pub fn work(&self) {
        while let Some((key, term, waited)) = self.vitals.queue.take() {
            // The object is dropped in here, which is the user's code.
            let (verdict, written) =
                catch("a worker", || self.serve(&key, &term, waited)).unwrap_or_else(|error| {
                    self.cache.report(error);
                    (Verdict::Failed, Vec::new())
                });
            self.vitals.queue.finish(key, &term, verdict, written);
        }
    }

    fn serve(&self, key: &Key, term: &Term, waited: Duration) -> (Verdict, Vec<OwnWrite>) {
        let verdict = match self.cache.get(key) {
            _ if !term.is_active() => Verdict::Done,
            Some(object) if Object::is_fit_for_work(&object) => {
                let later = lock(&self.cache.unseen).wait_until(
                    Instant::now(),
                    object.uid(),
                    object.resource_version(),
                );
                match later {
                    Some(at) => Verdict::NotBefore(at),
                    None => {
                        return own_writes::record(&self.cache.unseen, || self.call(&object, term, waited));
                    }
                }
            }
            Some(_) => Verdict::Done,
            None => {
                if let Some(error) = finalizers::find_stranded(self.source, term, key) {
                    self.cache.report(error);
                }
                Verdict::Done
            }
        };
        (verdict, Vec::new())
    }

    fn call(&self, object: &Object<T>, term: &Term, waited: Duration) -> Verdict {
        let key = Object::key(object);
        let cx = Context::tied(term, &self.source.client, &self.recorder, self.field_manager);
        lock(&self.vitals.calls).begin(Instant::now(), key.clone(), waited);
        // The error is shown in here too, which is the user's code.
        let result = attempt("the function", || (self.function)(&cx, object).map_err(adopt));
        let (verdict, ending) = match &result {
            Err(_) => (Verdict::Failed, Ending::Failed),
            Ok(Next::After(delay)) => (Verdict::AgainAt(deadline_after(*delay)), Ending::Postponed),
            Ok(Next::Done) => (Verdict::Done, Ending::Done),
        };
        lock(&self.vitals.calls).end(Instant::now(), key, ending);
        if let Err(error) = result {
            self.cache.report(error.context(format_args!("cannot reconcile {key:?}")));
        }
        verdict
    }
}
