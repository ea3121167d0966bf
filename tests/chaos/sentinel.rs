//! Finding the primary through Sentinels, and following it.

use std::sync::Arc;
use std::time::Duration;

use fred::prelude::{Config, Server, ServerConfig};
use tenure::fred::FredBackend;
use tenure::{ErrorKind, Guard, Locks};
use tenure_testbed::{RedisServer, Sentinel, eventually};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::clients::CLIENTS;
use crate::users::{SECOND, SOON, User, Users, assert_unavailable, has_lock, is_primary};

/// Clients ask the Sentinels every second. The rest is for a slow machine, and still well short of
/// the 10 s after which the Sentinels would demote the old primary and cut its clients off.
const FOLLOWING: Duration = Duration::from_secs(5);

async fn assert_follow(users: &Users, primary: &RedisServer) {
    let agreed = Instant::now();
    let guards = users.each(async |user| user.take("after").await).await;
    println!("followed {:?} after the Sentinels agreed", agreed.elapsed());
    assert!(agreed.elapsed() < FOLLOWING);
    assert!(guards.iter().all(|guard| has_lock(primary, guard.name())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_survives_the_death_of_its_primary_while_a_sentinel_is_frozen() {
    let group = Sentinel::start(2);
    let (users, old) = (Users::connect(&group.url()).await, group.primary());
    group.sentinels()[0].pause();
    let held = users.each(async |user| user.take("held").await).await;
    old.kill();

    eventually("a replica has taken over", async || group.primary().is_running()).await;
    assert_follow(&users, group.primary()).await;
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_leave_a_deposed_primary_that_still_takes_writes() {
    let group = Sentinel::start(2);
    let (users, old) = (Users::connect(&group.url()).await, group.primary());
    let held = users.each(async |user| user.take("held").await).await;

    assert_follow(&users, group.failover()).await;
    assert!(is_primary(old), "the Sentinels demoted it before the clients left");
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_primary_that_may_evict_renews_and_releases_but_grants_nothing_until_it_is_fixed() {
    let group = Sentinel::start(1);
    let (users, heir) = (Users::connect(&group.url()).await, group.replicas()[0]);
    heir.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    heir.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let held = users.each(async |user| user.take("held").await).await;

    group.primary().kill();
    group.wait_until_settled();
    let finish = async |user: &User, guard: Guard| {
        guard.extend(2 * SOON).await.unwrap();
        guard.release().await.unwrap();
        assert!(!has_lock(heir, &user.name("held")));
        let refused = user.locks.lock(user.name("new")).timeout(SOON).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Unsupported, "{refused}");
    };
    users.each_with(held, finish).await;

    heir.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    for user in users.iter() {
        eventually("it grants again", async || user.locks.lock(user.name("new")).await.is_ok())
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_only_the_deposed_primary_saw_is_repeated_on_the_new_one() {
    let group = Arc::new(Sentinel::start(1));
    let (users, heir) = (Users::connect(&group.url()).await, group.replicas()[0]);
    let held = users.each(async |user| user.take("held").await).await;

    let failover = spawn_blocking({
        let group = group.clone();
        move || _ = group.failover()
    });
    eventually("the replica has been promoted", async || is_primary(heir)).await;
    users
        .each_with(held, async |user, guard| {
            guard.release().await.unwrap();
            drop(user.rival.lock(user.name("held")).timeout(SOON).await.unwrap());
        })
        .await;
    failover.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_grant_to_a_client_that_connects_during_a_failover_reaches_the_new_primary() {
    let group = Arc::new(Sentinel::start(2));
    let url = group.url();
    let failover = spawn_blocking({
        let group = group.clone();
        move || _ = group.failover()
    });
    let mut newcomers = Vec::new();
    for (number, client) in CLIENTS.into_iter().cycle().enumerate().take(100) {
        let url = client.url(&url);
        newcomers.push(tokio::spawn(async move {
            tenure::connect(url).await?.lock(format!("{number}:{client}")).timeout(SOON).await
        }));
        if failover.is_finished() && number > 1 {
            break;
        }
        sleep(SECOND / 20).await;
    }
    failover.await.unwrap();
    for newcomer in newcomers {
        let guard = newcomer.await.unwrap().unwrap();
        assert!(has_lock(group.primary(), guard.name()), "{guard:?}");
    }
}

/// The first step of a failover, held still: only the Sentinels' count of replicas tells a client
/// that has never seen them that this primary has lost one.
#[tokio::test(flavor = "multi_thread")]
async fn a_fresh_client_gets_no_grant_from_a_primary_whose_replica_was_just_promoted() {
    let group = Sentinel::start(1);
    let (old, heir) = (group.primary(), group.replicas()[0]);
    heir.run(&["REPLICAOF", "NO", "ONE"]);
    eventually("the replica has left", async || old.info::<u32>("connected_slaves") == 0).await;

    let users = Users::connect(&format!("{}?restart_grace=0", group.url())).await;
    users.each(async |user| user.assert_no_grant("a").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_have_their_own_password_and_one_is_enough() {
    let settings = RedisServer::builder().password("for-data");
    let group = Sentinel::start_with(1, settings, Some("for-sentinels"));
    let (url, sentinels) = (group.url(), group.sentinels());
    for client in CLIENTS {
        let refused = tenure::connect(client.url(&url.replace("for-sentinels", "a-guess"))).await;
        assert!(!format!("{refused:?}").contains("a-guess"));
        assert_unavailable(refused, "no Sentinel names the primary");
        let misnamed = tenure::connect(client.url(&url.replace(Sentinel::NAME, "other"))).await;
        assert_unavailable(misnamed, "no primary named \"other\"");
    }

    sentinels[0].kill();
    sentinels[1].pause();
    let users = Users::connect(&url).await;
    let held = users.each(async |user| user.take("held").await).await;

    // With none left, those who know the primary go on, and nobody else can find it.
    sentinels[1].kill();
    sentinels[2].kill();
    for client in CLIENTS {
        assert_unavailable(tenure::connect(client.url(&url)).await, "no Sentinel");
    }
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_applications_fred_client_leads_to_the_primary_and_its_successor() {
    let settings = RedisServer::builder().password("for-data");
    let group = Sentinel::start_with(1, settings, Some("for-sentinels"));
    let hosts = group.sentinels().iter().map(|each| Server::new("127.0.0.1", each.port()));
    let server = ServerConfig::Sentinel {
        hosts: hosts.collect(),
        service_name: Sentinel::NAME.into(),
        username: None,
        password: Some("for-sentinels".into()),
    };
    let config = Config { server, password: Some("for-data".into()), ..Config::default() };
    let client = fred::clients::Client::new(config, None, None, None);
    let users = Users::new(async |_| FredBackend::from_client(&client).await.map(Locks::new)).await;

    let held = users.each(async |user| user.take("held").await).await;
    assert_follow(&users, group.failover()).await;
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;
}
