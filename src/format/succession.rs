//! Who held the lock before, and why it moved. It is for people, and decides nothing.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One change of holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    /// The identity of the earlier one.
    pub holder: String,
    /// It stays text, so that a later version may add reasons.
    pub why: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Why {
    Shutdown,
    StepDown,
    Transfer,
    Cordon,
    Priority,
    /// A coordinating server has chosen another holder.
    Coordination,
    /// The holder released the lock, and has not said why.
    Release,
    Expiry,
    /// A lifeline, or the holder's restart, has shown that its process has ended.
    Death,
    /// The holder's deputies no longer heard from it.
    Silence,
    Deletion,
    #[allow(dead_code, reason = "only the program writes it")]
    ForceUnlock,
}

impl Succession {
    pub(crate) fn new(holder: &str, why: Why) -> Arc<Self> {
        let why = match why {
            Why::Shutdown => "shutdown",
            Why::StepDown => "stepdown",
            Why::Transfer => "transfer",
            Why::Cordon => "cordon",
            Why::Priority => "priority",
            Why::Coordination => "coordination",
            Why::Release => "release",
            Why::Expiry => "expiry",
            Why::Death => "death",
            Why::Silence => "silence",
            Why::Deletion => "deletion",
            Why::ForceUnlock => "force-unlock",
        };
        Arc::new(Self { holder: holder.to_owned(), why: why.to_owned() })
    }

    pub(crate) fn from_json(json: &serde_json::Value) -> Option<Arc<Self>> {
        let field = |name: &str| json[name].as_str().map(str::to_owned);
        Some(Arc::new(Self { holder: field("holder")?, why: field("why")? }))
    }
}

/// Anyone who can write the lock can choose both texts, so they are escaped.
impl fmt::Display for Succession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({})", self.holder, self.why.escape_debug())
    }
}
