//! Adopting, killing and reaping the processes below this one.

use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use signal_hook::consts::SIGCHLD;

use super::processes::Process;

/// `__WNOTHREAD`: only the children of the calling thread.
const OF_THIS_THREAD: WaitOptions = WaitOptions::from_bits_retain(0x2000_0000);

/// Runs `work` on another thread, and meanwhile reaps orphans, as a container's first process must.
///
/// Linux gives orphans to the main thread, which has to be the caller. A child that `work` starts belongs
/// to the thread that started it, so its exit status is never taken here.
pub fn reaping_orphans<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    adopt_orphans()?;
    let mut signals = signal_hook::iterator::Signals::new([SIGCHLD])?;
    let closer = Closer(signals.handle());
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || (work(), drop(closer)).0)?;
        for _ in signals.forever() {
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG | OF_THIS_THREAD) {}
        }
        worker.join().map_err(|_| io::Error::other("the supervisor panicked"))
    })
}

/// Ends the reaping, also after a panic.
struct Closer(signal_hook::iterator::Handle);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Gives this process, by which its children are then found.
pub fn adopt_orphans() -> io::Result<Process> {
    set_child_subreaper(Some(getpid()))?;
    Process::this()
}

/// Kills the children that `find` gives, until it gives None. Each child that dies leaves its own children to us, so
/// they are next.
pub fn kill_all(mut find: impl FnMut() -> Option<Vec<Pid>>) {
    let mut refused = false;
    let started = Instant::now();
    while let Some(children) = find() {
        let is_refused = |&child: &Pid| kill_process(child, Signal::KILL) == Err(rustix::io::Errno::PERM);
        if children.into_iter().filter(is_refused).count() > 0 && !std::mem::replace(&mut refused, true) {
            // From another thread, because a stalled output must not hold up the killing.
            let advice =
                "kube-elect: cannot stop the command, which has become another user: run as that user";
            let _ = thread::Builder::new().spawn(move || eprintln!("{advice}"));
        }
        thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(100)));
    }
}

/// For the supervisor, when its keeper has died. What is left of the command is then ours, and the main thread reaps it.
pub fn kill_orphans() -> io::Result<()> {
    let this = Process::this()?;
    let look = || Some(this.children_in_other_sessions()).filter(|found| !found.is_empty());
    // One look can miss a process whose parent dies while we look.
    kill_all(|| look().or_else(look));
    Ok(())
}
