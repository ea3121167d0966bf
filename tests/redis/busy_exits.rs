//! Processes that exit with many locks held or on their way.
//!
//! With `TENURE_FULL_SIZE` set, they hold 10,000 guards at 1 ms of round trip.

use tenure_testbed::{Proxy, RedisServer, Replicated};
use tokio::time::timeout;

use crate::fixtures::{MILLISECOND, SECOND};
use crate::harness::{Client, is_full_size};
use crate::worker::{LAST_NAME, Worker};

trials!(Alone, both: [
    no_lock_stays_when_a_busy_process_closes_and_exits_at_once,
    guards_in_tasks_are_released_together_as_a_multi_thread_main_returns,
    guards_in_tasks_are_released_together_as_a_current_thread_main_returns,
    guards_that_outlive_their_runtime_are_released_together,
    blocking_guards_are_released_together_as_main_returns,
]);

/// How many of the locks that are named by the numbers below `count` are taken.
fn taken(server: &RedisServer, count: u32) -> u32 {
    let keys: Vec<_> = (0..count).map(|name| format!("lock:{name}")).collect();
    redis::cmd("EXISTS").arg(keys).query(&mut server.connect().unwrap()).unwrap()
}

/// With a replica, a grant waits for it on a connection of its own, and a release does not.
async fn no_lock_stays_when_a_busy_process_closes_and_exits_at_once(client: Client) {
    let (group, tasks) = (Replicated::start(1), 50);
    for round in 0..20 {
        Worker::start("close-and-exit", &client.url(group.url()), tasks).finish().await;
        assert_eq!(taken(&group.primary, tasks), 0, "locks stayed in round {round}");
    }
}

async fn guards_in_tasks_are_released_together_as_a_multi_thread_main_returns(client: Client) {
    assert_released_together(client, "many-on-workers").await;
}

async fn guards_in_tasks_are_released_together_as_a_current_thread_main_returns(client: Client) {
    assert_released_together(client, "many-on-one-thread").await;
}

async fn guards_that_outlive_their_runtime_are_released_together(client: Client) {
    assert_released_together(client, "many-after-runtime").await;
}

async fn blocking_guards_are_released_together_as_main_returns(client: Client) {
    assert_released_together(client, "many-blocking").await;
}

async fn assert_released_together(client: Client, job: &str) {
    let (count, round_trip) =
        if is_full_size() { (10_000, MILLISECOND) } else { (2000, 20 * MILLISECOND) };
    let server = RedisServer::start();
    let proxy = Proxy::start(server.port());
    // Only from the last lock on, since blocking guards are taken one by one.
    let distance = proxy.all().after(LAST_NAME).round_trip(round_trip);
    let mut worker = Worker::start(job, &client.url(proxy.url()), count);
    assert_eq!(worker.says().await, "held");

    // An exit waits a second at most. A round trip for each lock would take 40 s in CI.
    let exit = timeout(3 * SECOND, worker.finish()).await;
    let left = taken(&server, count);
    assert!(exit.is_ok(), "it takes a round trip for each lock, and has {left} to go");
    assert_eq!(left, 0, "locks stayed");
    assert!(distance.has_struck());
}
