//! Waits on a directory's files from a process of its own.

use std::collections::HashSet;
use std::fmt;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{FlockOperation, flock};

use super::file::{self, Card};
use super::sweeper::Sweeper;
use crate::lock::{Call, Place, Template};
use crate::sys::logging;
use crate::sys::sync::{Signal, lock};
use crate::sys::threads::{SMALL_STACK, Threads, catch, spawn};
use crate::{Client, Error, LockKind};

/// The server closes a connection after 90 s of idleness.
const KEEP_WARM: Duration = Duration::from_secs(60);
/// The kernel does not say that a directory was removed while an elector still has a file there open. Nor does
/// it say that another directory has taken its place. So the guard looks this often.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const LONGEST_STOP: Duration = Duration::from_secs(4);

/// Releases the lock of any elector in a directory the moment that its process dies. It has to run in
/// another process, such as a sidecar, and needs `get` and `update`. Dropping it sweeps once more, and
/// waits out a [delay](crate::Builder::lifeline_delay) of under 4 s.
///
/// Each elector costs it a thread, which ends with that elector even if the guard is dropped first.
///
/// ```no_run
/// let guard = kube_elect::lifeline::Guard::spawn("/run/kube-elect", kube_elect::Client::discover()?)?;
/// # Ok::<(), kube_elect::Error>(())
/// ```
#[must_use = "dropping a guard stops it"]
pub struct Guard {
    shared: Arc<Shared>,
    threads: Option<Threads>,
}

struct Shared {
    /// Wakes the guard's thread, which also waits for new files.
    bell: UnixDatagram,
    stop: Signal,
    /// The files on which a thread is blocked.
    awaited: Mutex<HashSet<PathBuf>>,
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
            let (arrivals, (bell, rung)) =
                (inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, UnixDatagram::pair()?);
            inotify::add_watch(&arrivals, &dir, WatchFlags::MOVED_TO)?;
            bell.set_nonblocking(true).and(rung.set_nonblocking(true))?;
            std::io::Result::Ok((dir, bell, [arrivals, rung.into()]))
        };
        let (dir, bell, wakers) = prepare().map_err(|error| {
            Error::invalid(format_args!(
                "cannot guard {:?}: {error}; give a writable directory",
                dir.as_ref()
            ))
            .caused_by(error.into())
        })?;
        let open = move |card: &Card| {
            let (namespace, name) = (card.namespace.clone(), card.name.clone());
            let kind: LockKind = card.lock.as_ref()?.parse().ok()?;
            Some(kind.open(&Place { client: client.clone(), namespace, name, template: Template::default() }))
        };
        let shared = Arc::new(Shared { bell, stop: Signal::new(), awaited: Mutex::default() });
        let (sweeper, theirs, mut threads) =
            (Sweeper::new(dir, Box::new(open)), shared.clone(), Threads::new());
        threads.spawn("kube-elect-guard", SMALL_STACK, Box::new(move || theirs.guard(sweeper, &wakers)))?;
        Ok(Self { shared, threads: Some(threads) })
    }
}

impl Shared {
    fn guard(self: &Arc<Self>, mut sweeper: Sweeper, wakers: &[OwnedFd; 2]) {
        let (mut warmed, mut patience) = (None::<Instant>, LONGEST_STOP);
        loop {
            let is_last = self.stop.has_fired();
            let _ = inotify::add_watch(&wakers[0], &sweeper.dir, WatchFlags::MOVED_TO);
            let swept = sweeper.sweep();
            if is_last {
                // A pod's sidecars are stopped just after its containers, whose delay may still run.
                let Some(wait) = swept.due_in.filter(|&wait| wait < patience) else { return };
                patience -= wait;
                std::thread::sleep(wait);
                continue;
            }
            swept.alive.iter().for_each(|path| self.await_death(path));
            if warmed.is_none_or(|at| at.elapsed() >= KEEP_WARM) && !swept.alive.is_empty() {
                warmed = Some(Instant::now());
                warm(&sweeper, &swept.alive);
            }
            let timeout =
                swept.again_in.and_then(|wait| wait.try_into().ok()).unwrap_or(LOOK_EVERY).min(LOOK_EVERY);
            let _ =
                poll(&mut wakers.each_ref().map(|waker| PollFd::new(waker, PollFlags::IN)), Some(&timeout));
            wakers.iter().for_each(|waker| while rustix::io::read(waker, &mut [0; 4096]).is_ok() {});
        }
    }

    /// Waking proves nothing: the sweep examines the file afresh.
    fn await_death(self: &Arc<Self>, path: &Path) {
        let (shared, theirs) = (self.clone(), path.to_owned());
        let wait = move || {
            if let Ok(file) = file::open(&theirs) {
                let _ = flock(file, FlockOperation::LockShared);
                lock(&shared.awaited).remove(&theirs);
                let _ = shared.bell.send(&[0]);
            } else {
                lock(&shared.awaited).remove(&theirs);
            }
        };
        let mut awaited = lock(&self.awaited);
        if !awaited.contains(path) && spawn("kube-elect-wait", SMALL_STACK, Box::new(wait)).is_ok() {
            awaited.insert(path.to_owned());
        }
    }
}

/// One read, which also shows a missing permission before it matters.
fn warm(sweeper: &Sweeper, alive: &[PathBuf]) {
    let first = alive.iter().find_map(|path| (sweeper.open)(&file::read(&file::open(path).ok()?)?)?.pop());
    let read = || first.map(|object| object.read(&Call::new(Duration::from_secs(3)))).transpose();
    if let Err(error) = catch("the guard", read).and_then(|result| result) {
        logging::warn(error.context("the guard could not free a lock at present"));
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("awaited", &*lock(&self.shared.awaited)).finish()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.shared.stop.fire();
        let _ = self.shared.bell.send(&[0]);
        self.threads.take().map(Threads::wait_briefly);
        logging::flush();
    }
}
