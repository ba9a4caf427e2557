//! The default: whoever finds the lock open takes it.

use super::interface::{Policy, Scene};
use super::yielding::is_reserved_for_another;

pub struct Race;

impl Policy for Race {
    fn wants(&self, scene: &Scene<'_>, index: usize) -> bool {
        let object = &scene.kernel.objects()[index];
        object.is_open(scene.now) && !is_reserved_for_another(scene, object)
    }
}
