//! A primary with replicas: what they must confirm, and what happens when they cannot.

use tenure::ErrorKind;
use tenure_testbed::{RedisServer, Replicated, eventually};
use tokio::time::timeout;

use crate::users::{SECOND, SOON, User, Users, assert_unavailable, has_lock, tally};

async fn connect(group: &Replicated, options: &str) -> Users {
    Users::connect(&format!("{}?restart_grace=0&{options}", group.url())).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_waits_for_every_replica_until_one_has_been_silent_for_seconds() {
    let group = Replicated::start(2);
    let users = connect(&group, "").await;
    let held = users.each(async |user| user.take("held").await).await;
    for (guard, replica) in held.iter().zip(&group.replicas) {
        assert!(has_lock(replica, guard.name()));
    }

    group.replicas[1].pause();
    users.each(async |user| user.assert_no_grant("early").await).await;
    for guard in users.each(async |user| user.take("late").await).await {
        assert!(has_lock(&group.replicas[0], guard.name()));
    }
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holders_outlast_a_restart_of_the_only_replica_which_then_confirms_again() {
    let group = Replicated::start(1);
    let (users, replica) = (connect(&group, "").await, &group.replicas[0]);
    let held = users.each(async |user| user.take("held").await).await;

    replica.kill();
    users.each(async |user| drop(user.take("alone").await)).await;
    replica.restart();
    group.wait_until_online();
    for user in users.iter() {
        eventually("grants are confirmed again", async || {
            let before = tally(&group.primary, "cmdstat_wait");
            user.take("again").await.release().await.unwrap();
            tally(&group.primary, "cmdstat_wait") > before
        })
        .await;
    }
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn releases_do_not_queue_behind_grants_that_await_a_replica() {
    const RELEASES: u64 = 20;
    let group = Replicated::start(1);
    let users = connect(&group, "replicas=1").await;
    for user in users.iter() {
        let mut held = Vec::new();
        for number in 0..RELEASES {
            held.push(user.take(&number.to_string()).await);
        }
        group.replicas[0].pause();
        let blocked = tokio::spawn(user.locks.lock(user.name("blocked")).into_future());
        let before = tally(&group.primary, "cmdstat_wait");
        for guard in held {
            eventually("WAIT blocks", async || group.primary.info::<u32>("blocked_clients") > 0)
                .await;
            guard.release().await.unwrap();
        }
        // Behind them, each release would have sat out one WAIT.
        assert!(tally(&group.primary, "cmdstat_wait") - before < RELEASES / 2, "{}", user.client);
        group.replicas[0].resume();
        blocked.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_given_number_of_replicas_is_never_lowered_for_grants_or_renewals() {
    let group = Replicated::start(2);
    let users = connect(&group, "replicas=2").await;
    let take =
        async |user: &User| user.locks.lock(user.name("held")).lease(3 * SECOND).await.unwrap();
    let held = users.each(take).await;

    group.replicas[0].kill();
    let refused = users.each(async |user| user.locks.try_lock(user.name("new")).await).await;
    refused.into_iter().for_each(|result| assert_unavailable(result, "only 1 of 2 replicas"));
    for guard in held {
        timeout(SOON, guard.lost()).await.expect("a renewal counted without its replicas");
        assert_eq!(guard.release().await.unwrap_err().kind(), ErrorKind::Lost);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn zero_replicas_turns_confirmation_off() {
    let group = Replicated::start(1);
    let users = connect(&group, "replicas=0").await;
    group.replicas[0].pause();
    users.each(async |user| user.assert_still_holds(user.take("a").await).await).await;
    assert_eq!(tally(&group.primary, "cmdstat_wait"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_wait_works_unless_replicas_are_insisted_on() {
    let unknown = RedisServer::builder().args(["--rename-command", "WAIT", ""]);
    let (unknown, denied) = (Replicated::start_with(1, unknown), Replicated::start(1));
    denied.primary.run(&["ACL", "SETUSER", "default", "-wait"]);
    for group in [unknown, denied] {
        let users = connect(&group, "").await;
        users.each(async |user| user.assert_still_holds(user.take("a").await).await).await;

        let strict = connect(&group, "replicas=1").await;
        strict.each(async |user| user.assert_no_grant("b").await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_loading_its_snapshot_holds_nothing_up() {
    let group = Replicated::start(1);
    group.primary.add_bulky_keys(16);
    let users = connect(&group, "").await;
    let take =
        async |user: &User| user.locks.lock(user.name("held")).lease(2 * SECOND).await.unwrap();
    let held = users.each(take).await;

    // It takes 8 s, during which it tells the primary that it is alive.
    let newcomer = RedisServer::builder().slow_to_load().start();
    newcomer.run(&["REPLICAOF", "127.0.0.1", &group.primary.port().to_string()]);
    let looks_online = || {
        let info: String = group.primary.query(&["INFO", "replication"]);
        info.contains(&format!("port={},state=online,offset=0,", newcomer.port()))
    };
    eventually("it is loading", async || looks_online()).await;
    while looks_online() {
        let cycle = async |user: &User| {
            user.locks.lock(user.name("a")).timeout(2 * SECOND).await?.release().await
        };
        users.each(cycle).await.into_iter().for_each(Result::unwrap);
        tokio::time::sleep(SECOND / 10).await;
    }
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}
