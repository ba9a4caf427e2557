//! A leader with deputies rides out an outage, and is then lost. It uses an in-memory lock, so it needs no cluster.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kube_elect::lock::MemoryLock;
use kube_elect::{Elector, Timing};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let timing = Timing::new(Duration::from_secs(3), Duration::from_secs(2), Duration::from_millis(400))?;
    let lock = MemoryLock::new();
    let join = |name: &str| {
        let link = lock.new_link();
        let builder = Elector::builder("demo").identity(name).timing(timing).lock(link.clone());
        builder.deputies("127.0.0.1:0").spawn().map(|elector| (elector, link))
    };
    let (alpha, alphas_link) = join("alpha")?;
    let term = alpha.wait_for_term()?;
    println!("alpha leads with token {}", term.token());
    let (beta, betas_link) = join("beta")?;
    while alpha.metrics().deputies != Some(1) {
        sleep(Duration::from_millis(10));
    }
    println!("beta is its deputy");

    println!("\n-- the server is away for 6 s, which is three times the renew deadline");
    [&alphas_link, &betas_link].into_iter().for_each(MemoryLock::cut_off);
    while_it_lasts(&alpha, &term, 6);
    println!("\n-- the server is back");
    [&alphas_link, &betas_link].into_iter().for_each(MemoryLock::heal);
    while_it_lasts(&alpha, &term, 2);

    println!("\n-- alpha alone loses the server, so its deputy stops answering and takes over");
    alphas_link.cut_off();
    let began = Instant::now();
    let successor = beta.wait_for_term()?;
    println!("alpha stopped ({})", term.wait());
    println!("beta leads with token {}, after {:.1?}", successor.token(), began.elapsed());
    Ok(())
}

fn while_it_lasts(elector: &Elector, term: &kube_elect::Term, seconds: u32) {
    for _ in (0..seconds).take_while(|_| term.sleep(Duration::from_secs(1))) {
        let left = elector.metrics().ride_left.unwrap_or_default();
        println!("alpha still leads with token {}, and could for {} s more", term.token(), left.as_secs());
    }
}
