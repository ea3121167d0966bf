//! Helper keys that hold what tenure would never have put there.

use redis::Commands;
use tenure::ErrorKind::Unavailable;
use tenure_testbed::RedisServer;

use crate::fixtures::{HOUR, SECOND, assert_fails};
use crate::harness::{Client, exists, queue_up};

trials!(Together, both: [
    fences_run_out_with_an_error_and_never_repeat,
    a_helper_key_of_another_type_is_named_and_stops_no_renewal_or_release,
]);

fn key(name: &str) -> Vec<u8> {
    [b"lock:\xfftenure1:", name.as_bytes()].concat()
}

async fn fences_run_out_with_an_error_and_never_repeat(client: Client) {
    const LIMIT: i64 = 1 << 53;
    let server = RedisServer::start();
    let (mut redis, locks) = (server.connect().unwrap(), client.connect(server.url()).await);
    let () = redis.set(key("fence"), LIMIT - 2).unwrap();
    let last = locks.lock("a").await.unwrap();
    assert_eq!(last.fence(), LIMIT - 1);
    let waiter = queue_up(&locks, "a", locks.lock("a").timeout(2 * SECOND)).await;
    last.release().await.unwrap();
    assert!(!exists(&server, "lock:a"));
    assert_fails(waiter.await.unwrap(), Unavailable, r"lock:\xfftenure1:fence");

    for value in [&(LIMIT - 1).to_string(), &LIMIT.to_string(), "10000000000000000", "soon"] {
        let () = redis.set(key("fence"), value).unwrap();
        for request in [locks.lock("a"), locks.lock("a").shared()] {
            assert_fails(request.timeout(SECOND / 2).await, Unavailable, r"lock:\xfftenure1:fence");
        }
        assert_eq!(redis.get::<_, String>(key("fence")).unwrap(), value);
    }
}

async fn a_helper_key_of_another_type_is_named_and_stops_no_renewal_or_release(client: Client) {
    for name in ["fence", "index", "queues", "witness"] {
        let server = RedisServer::start();
        let (mut redis, locks) = (server.connect().unwrap(), client.connect(server.url()).await);
        let guards = [
            locks.lock("plain").await.unwrap(),
            locks.lock("group").shared().await.unwrap(),
            locks.lock("wanted").await.unwrap(),
        ];
        let _waiter = queue_up(&locks, "wanted", locks.lock("wanted")).await;

        redis::pipe().atomic().del(key(name)).rpush(key(name), "x").exec(&mut redis).unwrap();
        // Only a waiter needs the queues.
        let refused =
            locks.lock(if name == "queues" { "plain" } else { "new" }).timeout(SECOND).await;
        assert_fails(refused, Unavailable, &format!(r"lock:\xfftenure1:{name}"));
        for guard in guards {
            guard.extend(HOUR).await.unwrap();
            guard.release().await.unwrap();
        }
        assert!(!exists(&server, "lock:plain") && !exists(&server, "lock:group"), "{name}");
    }
}
