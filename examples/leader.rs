//! Three nodes elect a leader. The first leader shuts down and the second loses its lock. Each time,
//! the next in line takes over.
//!
//! ```sh
//! cargo run --example leader
//! cargo run --example leader --features redis-rs -- redis://127.0.0.1/
//! cargo run --example leader --features postgres -- postgres://localhost/scratch
//! cargo run --example leader --features sqlite -- sqlite:///tmp/locks.db
//! ```

use std::collections::HashMap;
use std::time::Duration;

use tenure::{ErrorKind, Lease, Locks, Result};
use tokio::sync::mpsc;

const LOCK: &str = "leader";

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = tenure::connect(url).await?;
    three_terms(&locks, |node, lease| println!("{node} leads, with fence {}", lease.fence())).await
}

/// Stands for election, leads while elected, and stands again after a loss. To shut down, drop the
/// future: the work stops, and the next node takes over without waiting for the lease to end.
async fn campaign<Work>(locks: Locks, node: &str, lead: impl Fn(Lease) -> Work) -> Result<()>
where
    Work: Future<Output = Result<()>>,
{
    loop {
        // The lease is how long there is no leader after a crash.
        match locks.lock(LOCK).label(node).lease(Duration::from_secs(10)).run(&lead).await {
            Err(error) if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Unavailable) => {
                println!("{node} stands again: {error}");
            }
            result => return result,
        }
    }
}

/// Plays the three terms, and reports each new leader to `elected`.
pub(crate) async fn three_terms(locks: &Locks, mut elected: impl FnMut(&str, Lease)) -> Result<()> {
    let (announce, mut announcements) = mpsc::unbounded_channel();
    let nodes = HashMap::from(["node-1", "node-2", "node-3"].map(|node| {
        let announce = announce.clone();
        let lead = move |lease| {
            let _ = announce.send((node, lease));
            std::future::pending() // The leader's work goes here.
        };
        (node, tokio::spawn(campaign(locks.clone(), node, lead)))
    }));
    drop(announce);
    while locks.inspect(LOCK).await?.is_none_or(|lock| lock.waiters < 2) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    for term in 1..=3 {
        let (node, lease) = announcements.recv().await.expect("a node is still standing");
        elected(node, lease);
        match term {
            1 => nodes[node].abort(),
            2 => _ = locks.force_release(LOCK).await?,
            _ => nodes.values().for_each(|node| node.abort()),
        }
    }
    locks.close().await
}
