//! Three candidates on an in-memory lock: a graceful handover, then a partition. It needs no cluster.

use std::thread;
use std::time::{Duration, Instant};

use kube_elect::crossbeam_channel::unbounded;
use kube_elect::lock::MemoryLock;
use kube_elect::{Elector, Error, Timing};

const NAMES: [&str; 3] = ["alpha", "beta", "gamma"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let timing =
        Timing::new(Duration::from_secs(2), Duration::from_millis(1500), Duration::from_millis(250))?;
    let lock = MemoryLock::new();
    let links = NAMES.map(|_| lock.new_link());
    let (starts, started) = unbounded();
    let (stops, stopped) = unbounded();

    let mut electors = Vec::new();
    for (index, name) in NAMES.into_iter().enumerate() {
        let elector =
            Elector::builder("demo").identity(name).timing(timing).lock(links[index].clone()).spawn()?;
        let handle = elector.handle();
        let starts = starts.clone();
        let stops = stops.clone();
        thread::spawn(move || {
            handle.run(|term| {
                let _ = starts.send((index, term.token(), Instant::now()));
                let reason = term.wait(); // Real work goes here.
                let _ = stops.send((index, reason, Instant::now()));
                Ok::<(), Error>(())
            })
        });
        electors.push(elector);
    }
    let next_leader = || -> Result<usize, Box<dyn std::error::Error>> {
        let (old, reason, ended) = stopped.recv()?;
        println!("{} stopped ({reason})", NAMES[old]);
        let (new, token, began) = started.recv()?;
        println!("{} leads with token {token}, after a gap of {:.1?}", NAMES[new], began - ended);
        Ok(new)
    };

    let (first, token, _) = started.recv()?;
    println!("{} leads with token {token}", NAMES[first]);
    thread::sleep(Duration::from_millis(500));

    println!("\n-- {} shuts down, and releases the lock", NAMES[first]);
    electors[first].shutdown();
    let second = next_leader()?;
    thread::sleep(Duration::from_millis(500));

    println!("\n-- {} is cut off: its term runs out after 1.5 s, and its lease after 2 s", NAMES[second]);
    links[second].cut_off();
    next_leader()?;
    Ok(())
}
