//! The default: whoever finds the lock open takes it.

use super::interface::{Policy, Situation};
use super::yielding::is_reserved_for_another;

pub struct Race;

impl Policy for Race {
    fn wants(&self, situation: &Situation<'_>, index: usize) -> bool {
        let object = &situation.objects()[index];
        object.is_open(situation.now) && !is_reserved_for_another(situation, object)
    }
}
