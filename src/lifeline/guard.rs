//! Waits on a directory's files from a process of its own.

use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::sweeper::Sweeper;
use crate::lock::Call;
use crate::lock::object::{Place, Template};
use crate::sys::death::{self, Contents};
use crate::sys::logging;
use crate::sys::threads::{SMALL_STACK, Threads, attempt};
use crate::{Client, Error, LockKind};

/// The server closes a connection after 90 s of idleness.
const KEEP_WARM: Duration = Duration::from_secs(60);
/// The kernel does not say that a directory was removed while an elector still has a file there open. Nor does
/// it say that another directory has taken its place. So the guard looks this often.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The kernel says that a file was closed just before it lets the file's lock go. If we look too early, we look again
/// this much later, and then ever more seldom.
const SECOND_LOOK: Duration = Duration::from_micros(100);
/// A new file is renamed into place, and a dead elector's file is closed.
const NEWS: WatchFlags = WatchFlags::MOVED_TO.union(WatchFlags::CLOSE_WRITE);
const LONGEST_STOP: Duration = Duration::from_secs(4);

/// Watches a [lifeline](crate::Builder::lifeline) directory. When the process of an elector that uses it dies, the
/// guard releases that elector's lock at once. It has to run in another process, such as a sidecar, and its Role needs
/// `get` and `update`.
///
/// When it is dropped, it looks for dead electors one last time. It then waits up to 4 s for a
/// [`lifeline_delay`](crate::Builder::lifeline_delay) to pass. A lock with a longer delay is left to expire.
///
/// ```no_run
/// let guard = kube_elect::lifeline::Guard::spawn("/run/kube-elect", kube_elect::Client::discover()?)?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[must_use = "dropping a guard stops it"]
pub struct Guard {
    dir: PathBuf,
    /// Shutting the socket down wakes the thread, which then ends.
    stop: UnixStream,
    threads: Threads,
}

impl Guard {
    /// `dir` is what the electors give to [`lifeline`](crate::Builder::lifeline).
    ///
    /// # Errors
    /// If the directory cannot be written or watched.
    pub fn spawn(dir: impl AsRef<Path>, client: Client) -> Result<Self, Error> {
        let prepare = || {
            let dir = std::path::absolute(&dir)?;
            std::fs::create_dir_all(&dir)?;
            rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK)?;
            let news = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            inotify::add_watch(&news, &dir, NEWS)?;
            std::io::Result::Ok((dir, news, UnixStream::pair()?))
        };
        let (dir, news, (stop, stopped)) = prepare().map_err(|error| {
            Error::invalid(format_args!(
                "cannot guard {:?}: {error}; give a writable directory",
                dir.as_ref()
            ))
            .caused_by(error.into())
        })?;
        let open = move |contents: &Contents| {
            let namespace = contents.namespace.clone();
            let name = contents.name.clone();
            let kind: LockKind = contents.lock.as_ref()?.parse().ok()?;
            Some(kind.open(&Place { client: client.clone(), namespace, name, template: Template::default() }))
        };
        let sweeper = Sweeper::new(dir.clone(), Box::new(open));
        let mut threads = Threads::default();
        threads.spawn("kube-elect-guard", SMALL_STACK, move || guard(sweeper, &news, &stopped))?;
        Ok(Self { dir, stop, threads })
    }
}

fn guard(mut sweeper: Sweeper, news: &OwnedFd, stopped: &UnixStream) {
    let mut warmed = None::<Instant>;
    let mut closed = Vec::new();
    let mut relook = SECOND_LOOK;
    loop {
        let _ = inotify::add_watch(news, &sweeper.dir, NEWS);
        let swept = sweeper.sweep();
        closed.retain(|path| swept.alive.contains(path) && relook < LOOK_EVERY);
        if warmed.is_none_or(|at| at.elapsed() >= KEEP_WARM) && !swept.alive.is_empty() && closed.is_empty() {
            warmed = Some(Instant::now());
            warm(&sweeper, &swept.alive);
        }
        let wait =
            swept.again_in.unwrap_or(LOOK_EVERY).min(if closed.is_empty() { LOOK_EVERY } else { relook });
        relook = if closed.is_empty() { SECOND_LOOK } else { relook * 2 };
        let mut waits = [PollFd::new(news, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        let _ = poll(&mut waits, wait.try_into().ok().as_ref());
        if !waits[1].revents().is_empty() {
            return sweep_for_the_last_time(sweeper);
        }
        // An event proves nothing: the sweep examines each file afresh.
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(news, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().filter(|_| event.events().contains(ReadFlags::CLOSE_WRITE));
            closed.extend(name.map(|name| sweeper.dir.join(&*name.to_string_lossy())));
        }
    }
}

/// A pod's sidecars are stopped just after its containers, whose delay may still run.
fn sweep_for_the_last_time(mut sweeper: Sweeper) {
    let mut patience = LONGEST_STOP;
    while let Some(wait) = sweeper.sweep().due_in.filter(|&wait| wait < patience) {
        patience -= wait;
        std::thread::sleep(wait);
    }
}

/// One read, which also shows a missing permission before it matters.
fn warm(sweeper: &Sweeper, alive: &[PathBuf]) {
    let first = alive.iter().find_map(|path| (sweeper.open)(&death::read(&death::open(path).ok()?)?)?.pop());
    let read = || first.map(|object| object.read(&Call::new(Duration::from_secs(3)))).transpose();
    if let Err(error) = attempt("the guard", read) {
        logging::fault(&error.context("the guard could not free a lock at present"));
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("dir", &self.dir).finish()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A child that is being started may have a copy of the socket, so closing ours would not do.
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        self.threads.wait_briefly();
        logging::flush();
    }
}
