//! Finding, killing and reaping the processes below this one.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use signal_hook::consts::SIGCHLD;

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

pub fn adopt_orphans() -> io::Result<()> {
    fs::read("/proc/thread-self/children").map_err(|error| {
        io::Error::other(format!(
            "cannot follow a command's processes: {error}; mount /proc, on a kernel with CONFIG_PROC_CHILDREN"
        ))
    })?;
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Those of the main thread: what it started itself, and all orphans.
pub fn adopted() -> Vec<Pid> {
    children_in(format!("/proc/self/task/{}", own_name()).as_ref())
}

/// As /proc knows us.
fn own_name() -> String {
    fs::read_link("/proc/self").unwrap_or_default().display().to_string()
}

pub fn descendants() -> Vec<Pid> {
    let (mut found, mut done) = (adopted(), 0);
    while let Some(parent) = found.get(done) {
        let threads =
            fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
        found.extend(threads.flat_map(|thread| children_in(&thread.path())).collect::<Vec<_>>());
        done += 1;
    }
    found
}

/// Returns when none is left. Each child that dies leaves its own children to us, so they are next.
pub fn kill_adopted(mut reap: impl FnMut()) {
    let (mut refused, started) = (false, Instant::now());
    loop {
        reap();
        let children = adopted();
        if children.is_empty() {
            return;
        }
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

fn children_in(thread: &std::path::Path) -> Vec<Pid> {
    let text = fs::read_to_string(thread.join("children")).unwrap_or_default();
    text.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}
