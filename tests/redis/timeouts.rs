//! A crowd of waiters that time out at the same moment.
//!
//! With `TENURE_FULL_SIZE` set, there are 100,000.

use std::collections::HashMap;

use tenure::ErrorKind::TimedOut;
use tenure_testbed::{RedisServer, eventually};
use tokio::time::Instant;

use crate::fixtures::{HOUR, SECOND};
use crate::harness::{Client, is_full_size, waiters};

trials!(Alone, both: [waiters_that_time_out_together_are_told_so_and_cost_no_bystander_its_lock]);

async fn waiters_that_time_out_together_are_told_so_and_cost_no_bystander_its_lock(client: Client) {
    let (count, patience, lease) = match is_full_size() {
        true => (100_000, 10 * SECOND, 5 * SECOND),
        false => (50_000, 5 * SECOND, 2 * SECOND),
    };
    let server = RedisServer::start();
    let other = client.connect(server.url()).await;
    let _holder = other.lock("a").lease(HOUR).await.unwrap();
    let locks = client.connect(server.url()).await;
    let bystander = locks.lock("bystander").lease(lease).await.unwrap();

    let deadline = Instant::now() + patience;
    let wait = |_| {
        let request = locks.lock("a");
        tokio::spawn(async move { request.timeout(deadline - Instant::now()).await })
    };
    let mut outcomes = HashMap::new();
    for waiter in (0..count).map(wait).collect::<Vec<_>>() {
        *outcomes.entry(waiter.await.unwrap().unwrap_err().kind()).or_insert(0) += 1;
    }
    eventually("all have left the queue", async || waiters(&other, "a").await == 0).await;
    assert_eq!((outcomes, bystander.is_held()), ([(TimedOut, count)].into(), true));
}
