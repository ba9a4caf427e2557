//! The bridge to tokio from the examples. It is one test, because it counts the process's threads.
#![cfg(target_os = "linux")]

#[path = "../examples/bridge/mod.rs"]
mod bridge;

use std::time::Duration;

use bridge::Bridge;
use kube_elect::lock::MemoryLock;
use kube_elect::{Elector, Timing};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(30);
const A_WHILE: Duration = Duration::from_millis(500);

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[tokio::test]
async fn it_holds_the_lock_only_for_a_task_that_wants_it_and_leaks_no_thread() {
    let before = threads();
    let lock = MemoryLock::new();
    let timing =
        Timing::new(Duration::from_secs(3), Duration::from_secs(2), Duration::from_millis(50)).unwrap();
    let builder = || Elector::builder("test").lock(lock.clone()).timing(timing);
    let [mut a, mut b] = [(); 2].map(|()| Bridge::new(builder()).unwrap());
    let observer = builder().observer(true).spawn().unwrap();
    let assert_nobody_leads = async || {
        timeout(PATIENCE, async {
            while observer.leader().is_some() {
                sleep(A_WHILE / 10).await
            }
        })
        .await
        .unwrap();
        sleep(A_WHILE).await;
        assert_eq!(observer.leader(), None);
    };
    assert_nobody_leads().await;

    // Cancelled while another leads, and then at each stage of winning a free lock.
    let mut lead = timeout(PATIENCE, a.lead()).await.unwrap().unwrap();
    assert!(timeout(A_WHILE, b.lead()).await.is_err() && timeout(A_WHILE, lead.ended()).await.is_err());
    lead.term.step_down();
    timeout(PATIENCE, lead.ended()).await.unwrap();
    drop(lead);
    assert_nobody_leads().await;
    for micros in (0..2000).step_by(100) {
        let mut waiting = Box::pin(b.lead());
        let _ = timeout(Duration::ZERO, &mut waiting).await;
        std::thread::sleep(Duration::from_micros(micros));
    }
    assert_nobody_leads().await;

    assert!(timeout(PATIENCE, b.lead()).await.unwrap().unwrap().term.is_active());
    b.shut_down().await.unwrap();
    drop((a, observer));
    timeout(PATIENCE, async {
        while threads() > before {
            sleep(A_WHILE / 10).await
        }
    })
    .await
    .unwrap();
}
