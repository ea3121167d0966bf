//! Keys, memory, tasks and connections return to where they began.
//!
//! With `TENURE_FULL_SIZE` set, these use a million names, 10,000 waiters and 1,000 clients.

use std::alloc::System;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tenure::Locks;
use tenure_testbed::{RedisServer, eventually};
use tokio::runtime::Handle;

use crate::harness::{Client, cycle, is_full_size, waiters};

trials!(Alone, both: [
    names_that_were_used_once_leave_nothing,
    waiters_share_the_connections_and_leave_nothing,
    clients_that_were_dropped_leave_nothing,
]);

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Debug)]
struct Footprint {
    heap: usize,
    tasks: usize,
    connections: usize,
    keys: usize,
    server_memory: usize,
}

impl Footprint {
    fn measure(server: &RedisServer) -> Self {
        let heap = HEAP.stats();
        Self {
            heap: heap.bytes_allocated.saturating_sub(heap.bytes_deallocated),
            tasks: Handle::current().metrics().num_alive_tasks(),
            connections: server.info("connected_clients"),
            keys: server.query(&["DBSIZE"]),
            server_memory: server.info("used_memory"),
        }
    }

    /// Allows for buffers that have grown: by `heap_slack` bytes here, and a little on the server.
    async fn assert_regained(&self, server: &RedisServer, heap_slack: usize) {
        eventually(&format!("the footprint is {self:?} again"), async || {
            let now = Self::measure(server);
            now.heap <= self.heap + heap_slack
                && now.tasks <= self.tasks
                && now.connections <= self.connections
                && now.keys <= 2
                && now.server_memory <= self.server_memory + (1 << 20)
        })
        .await;
    }
}

fn size(in_ci: usize, full: usize) -> usize {
    if is_full_size() { full } else { in_ci }
}

async fn use_once(locks: &Locks, names: std::ops::Range<usize>) {
    let use_one = async |name: usize| {
        let guard = locks.lock(format!("order:{name}")).await.unwrap();
        if name.is_multiple_of(2) {
            guard.release().await.unwrap();
        }
    };
    stream::iter(names).for_each_concurrent(256, use_one).await;
}

/// It comes beside the client's first two and the one that asks.
async fn await_upkeep_connection(server: &RedisServer) {
    eventually("it has connected", async || server.info::<u32>("connected_clients") >= 4).await;
}

async fn names_that_were_used_once_leave_nothing(client: Client) {
    let server = RedisServer::start();
    let locks = client.connect(server.url()).await;
    use_once(&locks, 0..1000).await;
    locks.inspect("any").await.unwrap();
    await_upkeep_connection(&server).await;
    let before = Footprint::measure(&server);

    use_once(&locks, 1000..1000 + size(20_000, 1_000_000)).await;
    before.assert_regained(&server, 256 << 10).await;
}

async fn waiters_share_the_connections_and_leave_nothing(client: Client) {
    let (server, count) = (RedisServer::start(), size(1000, 10_000));
    let locks = client.connect(server.url()).await;
    use_once(&locks, 0..1000).await;
    let holder = locks.lock("a").await.unwrap();
    await_upkeep_connection(&server).await;
    let before = Footprint::measure(&server);

    let wait = |locks: Locks| tokio::spawn(async move { locks.lock("a").await?.release().await });
    let tasks: Vec<_> = (0..count).map(|_| wait(locks.clone())).collect();
    eventually("all are queued", async || waiters(&locks, "a").await == count).await;
    let crowded = Footprint::measure(&server);
    // A connection that is slow to answer is raced by up to two more.
    assert!(crowded.connections <= before.connections + 2, "{before:?}, then {crowded:?}");
    assert!(crowded.tasks <= before.tasks + count + 8, "{before:?}, then {crowded:?}");

    holder.release().await.unwrap();
    try_join_all(tasks).await.unwrap().into_iter().for_each(Result::unwrap);
    before.assert_regained(&server, 512 << 10).await;
}

async fn clients_that_were_dropped_leave_nothing(client: Client) {
    let server = RedisServer::start();
    let idle = Footprint::measure(&server);
    cycle(&client.connect(server.url()).await).await;
    let before = Footprint { server_memory: server.info("used_memory"), ..idle };

    for name in 0..size(100, 1000) {
        let _guard = client.connect(server.url()).await.lock(name.to_string()).await.unwrap();
    }
    before.assert_regained(&server, 64 << 10).await;
}
