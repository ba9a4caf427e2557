//! The list `status.conditions`, by Kubernetes' conventions.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::objects::object::Object;
use crate::format::time::format_time;
use crate::sys::clock;

/// The most bytes that Kubernetes' schema of a condition allows in a message.
const LONGEST_MESSAGE: usize = 32 * 1024;

/// The list `status.conditions`, as a field of your own status type. `kubectl wait --for condition=Ready` reads it.
/// [`Context::update_status`](crate::controller::Context::update_status) has an example.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Value>);

impl Conditions {
    /// Adds or changes the condition of one type, such as `Ready`, and leaves the others as they are.
    ///
    /// `status` is `true`, `false`, or `None` for `Unknown`. `reason` is one word in CamelCase, for programs, and `message`
    /// is for people. A message is cut to 32 KiB. `observedGeneration` becomes the generation of `object`.
    /// `lastTransitionTime` moves only when the status changes, so setting the same again changes nothing.
    pub fn set<T>(
        &mut self,
        object: &Object<T>,
        r#type: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.get(r#type).filter(|old| old["status"] == status);
        let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str());
        // Kubernetes keeps whole seconds here. With a fraction, a built-in status would differ each time it is read back.
        let now = || format_time(clock::wall() / 1_000_000 * 1_000_000).replace(".000000", "");
        let end = (0..=LONGEST_MESSAGE).rfind(|&end| message.is_char_boundary(end)).unwrap_or_default();
        let mut new = json!({
            "type": r#type, "status": status, "reason": reason, "message": message[..end],
            "lastTransitionTime": since.map_or_else(now, str::to_owned),
        });
        if let Some(generation) = Object::generation(object) {
            new["observedGeneration"] = generation.into();
        }
        match self.0.iter_mut().find(|old| old["type"] == r#type) {
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }

    /// The condition of this type, with all its fields.
    pub fn get(&self, r#type: &str) -> Option<&Value> {
        self.0.iter().find(|condition| condition["type"] == r#type)
    }

    /// Whether there is a condition of this type, and its status is `True`.
    pub fn is_true(&self, r#type: &str) -> bool {
        self.get(r#type).is_some_and(|condition| condition["status"] == "True")
    }

    /// Removes the condition of this type, if there is one.
    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition["type"] != r#type);
    }
}
