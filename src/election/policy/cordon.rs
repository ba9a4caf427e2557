//! An operator's mark on the lock, which keeps an identity from leading until it is removed.

use crate::election::{Config, Mode, Output};
use crate::format::record::Record;

/// The kubelet cuts a Pod's name to this length to make its host name.
const LONGEST_HOST_NAME: usize = 63;

/// Whether we are cordoned.
#[derive(Default)]
pub struct Cordon(bool);

impl Cordon {
    pub fn is_set(&self) -> bool {
        self.0
    }

    /// Takes in the records as they now are. If that changes whether we are cordoned, it gives a line for the log.
    pub fn update<'a>(
        &mut self,
        records: impl Iterator<Item = &'a Record>,
        config: &Config,
    ) -> Option<Output> {
        let names_us = |names: &Vec<String>| names.iter().any(|name| covers(name, &config.identity));
        let is_set = config.mode != Mode::Observe
            && records.filter_map(|record| record.cordoned.as_deref()).any(names_us);
        let text = match (std::mem::replace(&mut self.0, is_set), is_set) {
            (false, true) => {
                "this replica is cordoned, so it does no work. `kube-elect status` shows the name that is \
                 cordoned, and `kube-elect uncordon --name LOCK NAME` lets it work again"
            }
            (true, false) => "this replica is no longer cordoned",
            _ => return None,
        };
        Some(Output::Warning(text.to_owned()))
    }
}

/// A name covers the same identity. A Pod's name also covers that Pod's default identities, which are its host name,
/// an underscore and 16 random hex digits.
fn covers(name: &str, identity: &str) -> bool {
    let host = name.get(..LONGEST_HOST_NAME).map_or(name, |cut| cut.trim_end_matches(['-', '.']));
    let random = identity.strip_prefix(host).and_then(|rest| rest.strip_prefix('_'));
    name == identity
        || random.is_some_and(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_pods_name_covers_its_default_identities_and_no_other_pods() {
        let long = "a".repeat(62);
        for (name, identity, is_covered) in [
            ("web-1", "web-1", true),
            ("web-1", "web-1_00000000000000ff", true),
            ("web-1", "web-10_00000000000000ff", false),
            ("web-1", "web-10", false),
            ("web", "web_1", false),
            ("web-1_00000000000000ff", "web-1_00000000000000fe", false),
            (&format!("{long}-x7k2p"), &format!("{long}_00000000000000ff"), true),
        ] {
            assert_eq!(covers(name, identity), is_covered, "{name} {identity}");
        }
    }
}
