//! Callers that go on asking a server that is stopped.
//!
//! With `TENURE_FULL_SIZE` set, the long outage lasts 120 s.

use rustix::process::Signal;
use tenure::backend::REQUEST_LIMIT;
use tenure_testbed::RedisServer;

use crate::harness::{Client, is_full_size};
use crate::worker::Worker;

trials!(Together, both: [a_longer_outage_costs_no_more_memory_and_no_more_commands]);

struct Cost {
    /// The client's heap after each second of the outage.
    heap: Vec<usize>,
    /// What the server runs once it goes on.
    commands: u64,
}

/// The callers are in a process of their own, which has a heap of its own.
async fn cost_of_outage(client: Client, seconds: usize) -> Cost {
    let server = RedisServer::start();
    let mut worker = Worker::start("call-in-vain", &client.url(server.url()), seconds);
    assert_eq!(worker.says().await, "connected");
    server.run(&["CONFIG", "RESETSTAT"]);
    server.pause();
    worker.signal(Signal::USR1);
    let mut heap = Vec::new();
    for _ in 0..seconds {
        heap.push(worker.says().await.parse().unwrap());
    }
    assert_eq!(worker.says().await, "all have failed");
    server.resume();
    worker.finish().await;
    Cost { heap, commands: server.info("total_commands_processed") }
}

async fn a_longer_outage_costs_no_more_memory_and_no_more_commands(client: Client) {
    let seconds = if is_full_size() { 120 } else { 12 };
    let (short, long) = tokio::join!(cost_of_outage(client, 2), cost_of_outage(client, seconds));

    // A call that its caller has given up may be waited for as long as any request.
    let (early, late) = long.heap.split_at(REQUEST_LIMIT.as_secs() as usize + 2);
    let growth = late.last().unwrap().saturating_sub(*early.iter().max().unwrap());
    assert!(
        growth < 1 << 20 && long.commands <= 3 * short.commands + 1000,
        "{} commands after 2 s and {} after {seconds} s, with a heap of {:?}",
        short.commands,
        long.commands,
        long.heap,
    );
}
