//! A lock and a rolling group of one name take turns on one Lease. Within one process they would never change turns, so
//! the second to be built is refused.

use std::sync::{Arc, Mutex, Weak};

use super::instance::Runtime;
use crate::sys::sync::lock;
use crate::{Client, Error};

static USERS: Mutex<Vec<LeaseUser>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Lock,
    RollingGroup,
}

struct LeaseUser {
    /// The server, the namespace and the name.
    lease: [String; 3],
    contender: Contender,
    runtime: Weak<Runtime>,
}

/// Notes that `runtime` competes for the Lease of its name, for as long as it runs.
pub fn refuse_namesake(client: &Client, runtime: &Arc<Runtime>, contender: Contender) -> Result<(), Error> {
    let lease = [client.server(), &runtime.namespace, &runtime.name].map(str::to_owned);
    let mut users = lock(&USERS);
    users.retain(|user| user.runtime.upgrade().is_some_and(|runtime| runtime.check_running().is_ok()));
    if users.iter().any(|user| user.lease == lease && user.contender != contender) {
        return Err(Error::invalid(format_args!(
            "this process has both a lock and a group called {:?}, and one of them would wait for the other for ever: \
             give one another name. If they do different work and must keep that name, give the group rolling(false)",
            runtime.name
        )));
    }
    users.push(LeaseUser { lease, contender, runtime: Arc::downgrade(runtime) });
    Ok(())
}
