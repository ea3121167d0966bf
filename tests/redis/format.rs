//! The stored format, as the manual gives it. Processes of different releases share a server, so a
//! change that fails one of these tests needs a new format version.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use redis::{Commands, Connection};
use tenure::ErrorKind::Unavailable;
use tenure::{LockState, Locks, Mode};
use tenure_testbed::{PATIENCE, RedisServer, eventually};

use crate::fixtures::{HOUR, SECOND, assert_fails};
use crate::harness::{Client, queue_up, waiters, within};

trials!(Together, both: [
    a_holder_is_read_in_each_state,
    a_holder_is_written_in_each_state,
    a_group_is_read_and_written,
    the_last_fence_is_read_and_written,
    the_witness_is_written_and_its_pause_is_read,
    a_stored_place_is_served_with_a_message,
    a_stored_place_that_nobody_listens_for_gets_an_offer,
    a_waiter_writes_its_place_and_reads_messages,
    a_later_version_is_a_foreign_holder,
]);

const FENCE_KEY: &[u8] = b"lock:\xfftenure1:fence";
const INDEX_KEY: &[u8] = b"lock:\xfftenure1:index";
const QUEUES_KEY: &[u8] = b"lock:\xfftenure1:queues";
const WITNESS_KEY: &[u8] = b"lock:\xfftenure1:witness";

const TOKEN: &str = "0123456789abcdef0123456789abcdef";
const CLIENT: &str = "0011223344556677";
const FENCE: i64 = 1_700_000_000_000_000;
/// A time in milliseconds, in the year 2255.
const FAR_OFF: &str = "9000000000000";

async fn start(client: Client) -> (RedisServer, Connection, Locks) {
    let server = RedisServer::start();
    let (connection, locks) = (server.connect().unwrap(), client.connect(server.url()).await);
    (server, connection, locks)
}

/// A holder's value without its fence.
fn record(state: char, token: &str, client: &str) -> String {
    format!("tenure1:{state}:{token}:{client}:web-1:42:")
}

/// The token and the client of a value or a record, which are random.
fn identity(value: &str) -> (&str, &str) {
    let (token, client) = (&value[10..42], &value[43..59]);
    assert!([token, client].concat().chars().all(|digit| matches!(digit, '0'..='9' | 'a'..='f')));
    (token, client)
}

/// `lock:a`, the byte 255, and `rest`.
fn in_lane(rest: &str) -> Vec<u8> {
    [b"lock:a\xff", rest.as_bytes()].concat()
}

#[track_caller]
fn assert_expires(redis: &mut Connection, key: &[u8], after: Duration) {
    let left = Duration::from_millis(redis.pttl(key).unwrap());
    assert!(left <= after && left + PATIENCE > after, "{left:?}, not {after:?}");
}

async fn a_holder_is_read_in_each_state(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    for (state, released, revoked) in
        [('h', false, false), ('o', false, false), ('r', true, false), ('v', false, true)]
    {
        let value = format!("{}{FENCE}", record(state, TOKEN, CLIENT));
        let () = redis.set_ex("lock:a", value, HOUR.as_secs()).unwrap();
        let info = locks.inspect("a").await.unwrap().unwrap();
        assert!(matches!(info.state, LockState::Held { mode: Mode::Exclusive, .. }));
        let [holder] = info.holders() else { panic!("{info:?}") };
        assert_eq!((&*holder.label, holder.fence), ("web-1:42", FENCE));
        assert_eq!((holder.released, holder.revoked), (released, revoked));
        assert!(holder.remaining > HOUR - PATIENCE && holder.remaining <= HOUR);
        assert!(locks.try_lock("a").await.unwrap().is_none());
    }
}

async fn a_holder_is_written_in_each_state(client: Client) {
    let (server, mut redis, locks) = start(client).await;
    let assert_stored = |key, state, fence: i64| {
        let value: String = server.query(&["GET", key]);
        let (token, client) = identity(&value);
        assert_eq!(value, format!("{}{fence:016}", record(state, token, client)));
        assert_eq!(
            server.query::<[String; 1]>(&["PUBSUB", "CHANNELS"])[0],
            format!("tenure:{client}")
        );
    };
    let guard = locks.lock("a").label("web-1:42").lease(2 * HOUR).min_hold(HOUR).await.unwrap();
    let fence = guard.fence();
    assert_stored("lock:a", 'h', fence);
    assert_expires(&mut redis, b"lock:a", 2 * HOUR);
    guard.release().await.unwrap();
    assert_stored("lock:a", 'r', fence);

    let guard = locks.lock("b").label("web-1:42").await.unwrap();
    assert!(locks.force_release("b").await.unwrap());
    assert_stored("lock:b", 'v', guard.fence());
}

fn members(token: &str, expiry: &str, limit: &str, value: &str) -> [String; 3] {
    [
        format!("tenure1:e{expiry}{token}"),
        format!("tenure1:l{limit}{token}"),
        format!("tenure1:t{token}{expiry}{limit}{value}"),
    ]
}

async fn a_group_is_read_and_written(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    let value = format!("{}{FENCE}", record('h', TOKEN, CLIENT));
    let theirs = members(TOKEN, FAR_OFF, "0000000002", &value);
    let () = redis.zadd_multiple("lock:a", &theirs.each_ref().map(|member| (0, member))).unwrap();
    let info = locks.inspect("a").await.unwrap().unwrap();
    assert!(matches!(info.state, LockState::Held { mode: Mode::Permits(2), .. }));
    assert_eq!((&*info.holders()[0].label, info.holders()[0].fence), ("web-1:42", FENCE));

    let guard = locks.try_lock("a").shared().label("web-1:42").await.unwrap().unwrap();
    assert!(locks.try_lock("a").shared().await.unwrap().is_none());
    let stored: Vec<(String, i64)> = redis.zrange_withscores("lock:a", 0, -1).unwrap();
    assert!(stored.iter().all(|(_, score)| *score == 0));
    let ours = stored.into_iter().map(|(member, _)| member).filter(|each| !theirs.contains(each));
    let ours: Vec<_> = ours.collect();
    let (expiry, (token, client)) = (&ours[0][9..22], identity(&ours[2][64..]));
    let value = format!("{}{:016}", record('h', token, client), guard.fence());
    assert_eq!(ours, members(token, expiry, "4294967295", &value));
    // The fence is the time of the grant, in microseconds.
    assert!(expiry.parse::<i64>().unwrap().abs_diff(guard.fence() / 1000 + 30_000) <= 1);
}

async fn the_last_fence_is_read_and_written(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    let () = redis.set(FENCE_KEY, "9000000000000000").unwrap();
    assert_eq!(locks.lock("a").await.unwrap().fence(), 9_000_000_000_000_001);
    assert_eq!(redis.get::<_, String>(FENCE_KEY).unwrap(), "9000000000000001");
    let until_then = Duration::from_secs(9_000_000_001) - SystemTime::UNIX_EPOCH.elapsed().unwrap();
    assert_expires(&mut redis, FENCE_KEY, until_then + 24 * HOUR);
}

async fn the_witness_is_written_and_its_pause_is_read(client: Client) {
    let (server, mut redis, locks) = start(client).await;
    locks.lock("a").await.unwrap().extend(HOUR).await.unwrap();
    let stored: BTreeMap<String, u64> = redis.zrange_withscores(WITNESS_KEY, 0, -1).unwrap();
    let [(state, 2), (confirmed, 0..=2)] = stored.iter().collect::<Vec<_>>()[..] else {
        panic!("{stored:?}")
    };
    let [born, since, "0", "0", run] = state.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{state}")
    };
    assert!(confirmed == "confirmed" && born == since && born.parse::<i64>().unwrap() > FENCE);
    assert_eq!(run, server.info::<String>("run_id"));
    assert_eq!(redis.pttl::<_, i64>(WITNESS_KEY).unwrap(), -1);

    let paused = format!("{born} {since} 0 {FAR_OFF}000 {run}");
    redis::pipe()
        .atomic()
        .zrem(WITNESS_KEY, state)
        .zadd(WITNESS_KEY, paused, 2)
        .exec(&mut redis)
        .unwrap();
    let newcomer = client.connect(server.url() + "?restart_grace=10ms").await;
    assert_fails(newcomer.lock("b").timeout(SECOND / 2).await, Unavailable, "loss_pause");
    // No grace means no pause either.
    drop(locks.lock("b").timeout(SECOND).await.unwrap());
}

/// Queues a waiter for `lock:a` by hand behind a holder, releases that, and returns the new value.
async fn hand_over_to_a_stored_place(redis: &mut Connection, locks: &Locks) -> String {
    let holder = locks.lock("a").await.unwrap();
    let record = record('h', TOKEN, CLIENT);
    let place = in_lane(&format!("{FENCE} {FAR_OFF} 7 3600000 1 0 - {record}"));
    let () = redis.zadd(QUEUES_KEY, &place, 0).unwrap();
    let fields = [(b"lock:a".to_vec(), Vec::new()), (in_lane(&record[..43]), place)];
    let () = redis.hset_multiple(INDEX_KEY, &fields).unwrap();
    assert_eq!(waiters(locks, "a").await, 1);

    holder.release().await.unwrap();
    assert_eq!(waiters(locks, "a").await, 0);
    redis.get("lock:a").unwrap()
}

async fn a_stored_place_is_served_with_a_message(client: Client) {
    let (server, mut redis, locks) = start(client).await;
    let mut connection = server.connect().unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe(format!("tenure:{CLIENT}")).unwrap();

    let value = hand_over_to_a_stored_place(&mut redis, &locks).await;
    let fence: String = redis.get(FENCE_KEY).unwrap();
    assert_eq!(value, record('h', TOKEN, CLIENT) + &fence);
    assert_expires(&mut redis, b"lock:a", HOUR);
    let mut message = || subscriber.get_message().unwrap().get_payload::<String>().unwrap();
    assert_eq!(message(), format!("granted {TOKEN} 7 {fence} lock:a"));
    locks.force_release("a").await.unwrap();
    assert_eq!(message(), format!("revoked {TOKEN} 0 0 lock:a"));
}

async fn a_stored_place_that_nobody_listens_for_gets_an_offer(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    let value = hand_over_to_a_stored_place(&mut redis, &locks).await;
    let fence: String = redis.get(FENCE_KEY).unwrap();
    assert_eq!(value, record('o', TOKEN, CLIENT) + &fence);
}

/// The one place in the queues, after its lock's key, checked against the index.
fn only_place(redis: &mut Connection) -> String {
    let mut read = redis::pipe();
    read.atomic().zrange(QUEUES_KEY, 0, -1).hgetall(INDEX_KEY);
    let (places, index): (Vec<Vec<u8>>, BTreeMap<_, _>) = read.query(redis).unwrap();
    let [place] = places.try_into().unwrap();
    let text = String::from_utf8(place.strip_prefix(&*in_lane("")).unwrap().to_vec()).unwrap();
    let head = &text[text.find("tenure1:").unwrap()..][..43];
    assert_eq!(index, [(b"lock:a".to_vec(), Vec::new()), (in_lane(head), place)].into());
    text
}

async fn a_waiter_writes_its_place_and_reads_messages(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    let _holder = locks.lock("a").await.unwrap();
    let waiter = queue_up(&locks, "a", locks.lock("a").lease(HOUR).label("web-1:42")).await;

    let place = only_place(&mut redis);
    let [arrival, lapses, _, "3600000", "1", "0", "-", stored] =
        place.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{place}")
    };
    let (token, client) = identity(stored);
    assert_eq!((arrival.len(), lapses.len()), (16, 13));
    assert_eq!(stored, record('h', token, client));
    for key in [INDEX_KEY, QUEUES_KEY] {
        assert_expires(&mut redis, key, 7 * SECOND);
    }

    // The key still has its holder, so only the message can give a guard. It must quote the latest
    // request, which a heartbeat may overtake.
    let channel = format!("tenure:{client}");
    eventually("the waiter believes the message", async || {
        let attempt = only_place(&mut redis).split(' ').nth(2).unwrap().to_owned();
        let message = format!("granted {token} {attempt} {FENCE} lock:a");
        let () = redis.publish(&channel, message).unwrap();
        tokio::time::sleep(SECOND / 10).await;
        waiter.is_finished()
    })
    .await;
    let guard = waiter.await.unwrap().unwrap();
    assert!(guard.is_held() && guard.fence() == FENCE);

    let () = redis.publish(&channel, format!("revoked {token} 0 0 lock:a")).unwrap();
    within(SECOND, guard.lost()).await;
}

async fn a_later_version_is_a_foreign_holder(client: Client) {
    let (_server, mut redis, locks) = start(client).await;
    let value = format!("{}{FENCE}", record('h', TOKEN, CLIENT));
    for version in ["tenure2", "tenure10"] {
        let later = |text: &str| text.replace("tenure1", version);
        let () = redis.del(&["lock:single", "lock:group"]).unwrap();
        let () = redis.set("lock:single", later(&value)).unwrap();
        // Its holder has expired, by this version's reading.
        let group = members(TOKEN, "1000000000000", "0000000002", &value);
        let () = redis.zadd_multiple("lock:group", &group.map(|each| (0, later(&each)))).unwrap();
        for name in ["single", "group"] {
            assert!(locks.try_lock(name).shared().await.unwrap().is_none());
            let state = locks.inspect(name).await.unwrap().unwrap().state;
            assert_eq!(state, LockState::Foreign { remaining: None });
        }
    }
}
