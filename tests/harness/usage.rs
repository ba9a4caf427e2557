//! What a process uses, as Linux tells it.

use std::fs;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub threads: u64,
    pub sockets: u64,
    /// In bytes.
    pub resident: u64,
    pub anonymous: u64,
    pub peak: u64,
    /// Of all its threads, also those that have ended, in steps of 10 ms.
    pub cpu: Duration,
    /// How often the threads that keep time have gone to sleep.
    pub elector_wakes: u64,
}

impl Usage {
    pub fn of(id: u32) -> Self {
        let field = |status: &str, name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
                .unwrap()
        };
        let entries =
            |dir| fs::read_dir(format!("/proc/{id}/{dir}")).unwrap().flatten().map(|entry| entry.path());
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let tasks = entries("task").flat_map(|task| fs::read_to_string(task.join("status")));
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Self {
            cpu: user_and_system.map(|ticks| Duration::from_millis(10) * ticks.parse().unwrap()).sum(),
            threads: field(&status, "Threads:"),
            sockets: entries("fd")
                .flat_map(fs::read_link)
                .filter(|link| link.to_string_lossy().starts_with("socket:"))
                .count() as u64,
            resident: field(&status, "VmRSS:") * 1024,
            anonymous: field(&status, "RssAnon:") * 1024,
            peak: field(&status, "VmHWM:") * 1024,
            elector_wakes: tasks
                .filter(|task| task.starts_with("Name:\tkube-elect\n"))
                .map(|task| field(&task, "voluntary_ctxt_switches:"))
                .sum(),
        }
    }
}

/// For a process that is no child of ours, and may linger as a zombie.
pub fn is_alive(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
