//! Locks spread over a Cluster, on slots that move and primaries that fail.

use std::collections::BTreeSet;
use std::time::Duration;

use fred::prelude::{Config, ServerConfig};
use futures_util::TryStreamExt;
use tenure::fred::FredBackend;
use tenure::{Error, ErrorKind, Guard, Locks};
use tenure_testbed::{Cluster, RedisServer, eventually};
use tokio::time::Instant;

use crate::clients::CLIENTS;
use crate::users::{SECOND, SOON, User, Users, has_lock, key, tally};

/// Hash tags whose slots start out on the first, second and third primary.
const SHARDS: [&str; 3] = ["{b}", "{c}", "{a}"];

fn owner<'a>(cluster: &'a Cluster, name: &str) -> &'a RedisServer {
    cluster.owner(cluster.slot_of(&key(name)))
}

async fn take_one_on_each_primary(user: &User) -> Vec<Guard> {
    futures_util::future::join_all(SHARDS.map(|shard| user.take(shard))).await
}

async fn assert_all_still_held(users: &Users, held: Vec<Vec<Guard>>) {
    let check = async |user: &User, guards| {
        for guard in guards {
            user.assert_still_holds(guard).await;
        }
    };
    users.each_with(held, check).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lock_all_and_list_span_every_primary() {
    let cluster = Cluster::start();
    assert_eq!(BTreeSet::from(SHARDS.map(|shard| owner(&cluster, shard).port())).len(), 3);
    // One seed is enough, even a replica.
    let seed = cluster.replica_of(cluster.primaries()[0]).address();
    for user in Users::connect(&format!("redis+cluster://{seed}")).await.iter() {
        let names = BTreeSet::from(SHARDS.map(|shard| user.name(shard)));
        let listed = async || -> BTreeSet<_> {
            user.rival.list("").map_ok(|lock| lock.name).try_collect().await.unwrap()
        };
        let work = async |scope: tenure::Scope| {
            scope.lock_all(&names).timeout(SOON).await?;
            assert!(names.iter().all(|name| has_lock(owner(&cluster, name), name)));
            Ok::<_, Error>(listed().await)
        };
        assert_eq!(user.locks.scope(work).await.unwrap(), names);
        assert_eq!(listed().await, BTreeSet::new());
    }
}

/// With the script's source in each of them, they kept a new primary too busy to grant anything.
#[tokio::test(flavor = "multi_thread")]
async fn repeating_the_last_releases_after_a_failover_takes_little_traffic() {
    let cluster = Cluster::start();
    let users = Users::connect(&cluster.url()).await;
    let cycle = async |user: &User| {
        let names: Vec<_> = (0..900).map(|number| user.name(&number.to_string())).collect();
        let work = async |scope: tenure::Scope| scope.lock_all(&names).await.map(drop);
        user.locks.scope(work).await.unwrap();
    };
    users.each(cycle).await;

    let primary = cluster.primaries()[0];
    let heir = cluster.replica_of(primary);
    let received = || heir.info::<u64>("total_net_input_bytes");
    let before = received();
    cluster.failover(primary);
    // Each is in a slot of its own, and so in a call of its own, which reads the lock.
    let repeats = || tally(heir, "cmdstat_mget");
    eventually("most releases have been repeated", async || repeats() > 500).await;
    let each = (received() - before) / repeats();
    assert!(each < 4000, "{each} bytes for each");
}

/// A waiter listens on one node, so two of its three locks are released on another.
#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_hears_of_a_release_on_any_node_without_waiting_for_its_heartbeat() {
    let cluster = Cluster::start();
    let hand_off = async |user: &User, shard| {
        let (guard, name) = (user.take(shard).await, user.name(shard));
        let waiter = tokio::spawn(user.rival.lock(&name).into_future());
        let is_queued = async || user.locks.inspect(&name).await.unwrap().unwrap().waiters == 1;
        eventually("the rival is queued", is_queued).await;
        let (fence, released) = (guard.fence(), Instant::now());
        guard.release().await.unwrap();
        let heir = waiter.await.unwrap().unwrap();
        let took = released.elapsed();
        assert!(heir.fence() > fence);
        heir.release().await.unwrap();
        took
    };
    for user in Users::connect(&cluster.url()).await.iter() {
        for shard in SHARDS {
            let mut quickest = Duration::MAX;
            for _ in 0..5 {
                quickest = quickest.min(hand_off(user, shard).await);
            }
            assert!(quickest < tenure::backend::HEARTBEAT / 4, "{}", user.name(shard));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn holders_of_a_half_moved_slot_renew_and_release_and_waiters_follow_it() {
    let cluster = Cluster::start();
    let users = Users::connect(&cluster.url()).await;
    // An exclusive holder and two shared ones, for each of three stages and for the end.
    let take = async |user: &User| {
        let mut guards = Vec::new();
        for stage in 0..4 {
            guards.push(user.take(&format!("{{a}}exclusive{stage}")).await);
            for _ in 0..2 {
                let name = user.name(&format!("{{a}}shared{stage}"));
                guards.push(user.locks.lock(name).shared().await.unwrap());
            }
        }
        guards
    };
    let mut held = users.each(take).await;
    let wait =
        async |user: &User| tokio::spawn(user.rival.lock(user.name("{a}exclusive0")).into_future());
    let waiters = users.each(wait).await;
    let highest = held.iter().flatten().map(Guard::fence).max().unwrap();

    let slot = cluster.slot_of("{a}");
    let (source, target) = (cluster.owner(slot), cluster.other_primary(slot));
    let moving = cluster.begin_move(slot, target);
    // No key has moved, then the locks have but not their helper keys, then all have.
    let stages: [fn(&Vec<u8>) -> bool; 3] =
        [|_| false, |key| str::from_utf8(key).is_ok(), |_| true];
    for moves in stages {
        moving.keys_left().into_iter().filter(moves).for_each(|key| moving.move_key(key));
        for (user, guards) in users.iter().zip(&mut held) {
            for guard in &*guards {
                guard.extend(2 * SOON).await.unwrap();
            }
            for guard in &guards[..2] {
                assert!(user.rival.lock(guard.name()).timeout(SECOND / 20).await.is_err());
            }
            for guard in guards.split_off(guards.len() - 3) {
                guard.release().await.unwrap();
            }
        }
    }
    // Which of the two says TRYAGAIN depends on the server's version.
    for code in ["errorstat_ASK", "errorstat_TRYAGAIN"] {
        assert!(tally(source, code) + tally(target, code) > 0, "no {code}");
    }
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
    moving.finish();

    for guard in held.into_iter().flatten() {
        guard.release().await.unwrap();
    }
    for waiter in waiters {
        let guard = waiter.await.unwrap().unwrap();
        assert!(guard.fence() > highest && has_lock(target, guard.name()));
        guard.release().await.unwrap();
    }
    for user in users.iter() {
        eventually("every release has freed its lock", async || {
            user.rival.list("").try_collect::<Vec<_>>().await.unwrap().is_empty()
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_follows_moved_to_the_new_owner_of_its_slot() {
    let cluster = Cluster::start();
    let slot = cluster.slot_of("{a}");
    for user in Users::connect(&cluster.url()).await.iter() {
        let guard = user.take("{a}").await;
        // A routine look at the layout may come first, and then there is no redirect.
        eventually("a renewal has been redirected", async || {
            let source = cluster.owner(slot);
            cluster.move_slot(slot, cluster.other_primary(slot));
            let before = tally(source, "errorstat_MOVED");
            guard.extend(2 * SOON).await.unwrap();
            tally(source, "errorstat_MOVED") > before
        })
        .await;
        user.assert_still_holds(guard).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn grants_survive_a_manual_failover_and_the_death_of_a_primary() {
    let cluster = Cluster::start();
    let users = Users::connect(&cluster.url()).await;
    let held = users.each(take_one_on_each_primary).await;
    cluster.failover(owner(&cluster, SHARDS[0]));
    // On Redis 6.2.6 the old primary stays paused as a replica for 10 s, and confirms nothing.
    users.each(async |user| drop(user.take(&format!("{}next", SHARDS[0])).await)).await;
    assert_all_still_held(&users, held).await;
    cluster.wait_until_settled();

    let doomed = owner(&cluster, SHARDS[1]);
    let held = users.each(take_one_on_each_primary).await;
    doomed.kill();
    cluster.wait_until_settled();
    assert_all_still_held(&users, held).await;

    // The dead node is among the seeds.
    Users::connect(&cluster.url()).await.each(take_one_on_each_primary).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_of_the_wrong_topology_is_refused() {
    let node = RedisServer::builder().config("cluster-enabled", "yes").start();
    let single = RedisServer::start();
    for client in CLIENTS {
        let error = tenure::connect(client.url(&node.url())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains("redis+cluster://"), "{error}");

        let url = client.url(&format!("redis+cluster://{}", single.address()));
        let error = tenure::connect(url).await.unwrap_err();
        assert!(error.to_string().contains("cluster support disabled"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_applications_fred_client_leads_to_every_primary() {
    let cluster = Cluster::start_with(RedisServer::builder().password("secret"));
    let server = ServerConfig::new_clustered(vec![("127.0.0.1", cluster.nodes()[0].port())]);
    let config = Config { server, password: Some("secret".into()), ..Config::default() };
    let client = fred::clients::Client::new(config, None, None, None);
    let users = Users::new(async |_| FredBackend::from_client(&client).await.map(Locks::new)).await;

    let held = users.each(take_one_on_each_primary).await;
    let slot = cluster.slot_of(SHARDS[0]);
    cluster.move_slot(slot, cluster.other_primary(slot));
    assert_all_still_held(&users, held).await;
}
