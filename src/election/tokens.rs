//! Notices when fencing tokens have fallen. That is safe, but a store that checks them then refuses every leader.

use super::Output;
use crate::format::record::Stored;

#[derive(Default)]
pub struct Tokens {
    /// The highest version that we know the lock to have had before a restore or a move. It is 0 if we know of none.
    earlier: u64,
}

impl Tokens {
    /// `old` is what we knew of the object before.
    pub fn observe(&mut self, old: Option<&Stored>, new: Option<&Stored>) {
        let present = new.map_or(0, Stored::version);
        let replaced = new.and_then(|new| new.record.claim.replaces);
        for version in [old.map(Stored::version), replaced].into_iter().flatten() {
            self.note(version, present);
        }
    }

    /// An object that is now at the version `present` shows that versions have been as high as `earlier`.
    pub fn note(&mut self, earlier: u64, present: u64) {
        if earlier > present {
            self.earlier = self.earlier.max(earlier);
        }
    }

    /// A term has begun with this token. We warn once for each fall.
    pub fn check(&mut self, token: u64) -> Option<Output> {
        let earlier = std::mem::take(&mut self.earlier);
        if token >= earlier {
            return None;
        }
        Some(Output::Warning(format!(
            "fencing tokens have fallen from about {earlier} to {token}, because etcd was restored or the lock has \
             moved to another cluster. A store that checks tokens will refuse every leader from now on. Make sure that \
             no earlier leader is running, and then reset the highest token that the store remembers"
        )))
    }
}
