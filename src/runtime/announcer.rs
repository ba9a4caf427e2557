//! Records the changes of terms as Kubernetes Events.

use crate::election::Engine;
use crate::{Client, ObjectRef, Recorder};

const REASON: &str = "LeaderElection";

/// A change, in words that follow the replica's identity.
pub struct News {
    pub text: String,
    /// A term has ended against our will.
    pub is_warning: bool,
}

/// It only queues the Event.
pub type Announcer = Box<dyn FnMut(News, &dyn Engine) + Send>;
/// A pointer to [`announcer`], so that only programs that ask for Events link the recorder: 14 kB.
pub type MakeAnnouncer = fn(Client, &str, String) -> Announcer;

pub fn announcer(client: Client, component: &str, identity: String) -> Announcer {
    let recorder = Recorder::new(client, component);
    let mut objects = Vec::new();
    Box::new(move |news, engine| {
        let present =
            engine.objects().into_iter().filter_map(|stored| ObjectRef::from_json(stored.object.as_ref()?));
        let present = Vec::from_iter(present);
        // By the end of a term, an object may have been deleted.
        if present.len() >= objects.len() {
            objects = present;
        }
        let message = format!("{identity} {}", news.text);
        for object in &objects {
            if news.is_warning {
                recorder.warning(object, REASON, &message);
            } else {
                recorder.normal(object, REASON, &message);
            }
        }
    })
}
