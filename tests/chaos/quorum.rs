//! A quorum whose members fail, or restart empty.

use tenure::ErrorKind;
use tenure_testbed::{Host, Partition, Proxy, RedisServer};
use tokio::time::{Instant, sleep, timeout};

use crate::clients::CLIENTS;
use crate::deployment::{Deployment, HOLDER, Topology};
use crate::users::{SECOND, SOON, User, Users, assert_unavailable};

/// Passes a lock back and forth, in less time than a slow member's delay for each grant.
async fn assert_keeps_pace(user: &User, last_fence: &mut i64) {
    const GRANTS: u32 = 20;
    let started = Instant::now();
    for locks in [&user.locks, &user.rival].into_iter().cycle().take(GRANTS as usize) {
        let guard = locks.lock(user.name("a")).timeout(SOON).await.unwrap();
        assert!(guard.fence() > *last_fence, "{guard:?}");
        *last_fence = guard.fence();
        guard.release().await.unwrap();
    }
    assert!(started.elapsed() < GRANTS * SECOND / 2, "{}", user.client);
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_keep_the_pace_of_the_live_majority_and_are_unavailable_without_one() {
    let servers: Vec<_> = (0..5).map(|_| RedisServer::start()).collect();
    let proxies: Vec<_> = servers.iter().map(|server| Proxy::start(server.port())).collect();
    let urls: Vec<_> = proxies.iter().map(|proxy| proxy.url() + "?restart_grace=0").collect();
    let users = Users::new(async |client| client.quorum(&urls).await).await;
    let held = users.each(async |user| user.take("held").await).await;

    let faults: [&dyn Fn(); 4] = [
        &|| _ = proxies[0].all().round_trip(SECOND),
        &|| servers[1].pause(),
        &|| servers[0].kill(),
        &|| servers[1].kill(),
    ];
    let mut last_fence = 0;
    for fault in faults {
        fault();
        for user in users.iter() {
            assert_keeps_pace(user, &mut last_fence).await;
        }
    }
    users.each_with(held, async |user, guard| user.assert_still_holds(guard).await).await;

    let take = async |user: &User| user.locks.lock(user.name("b")).lease(2 * SECOND).await.unwrap();
    let held = users.each(take).await;
    servers[2].kill();
    for refused in users.each(async |user| user.rival.try_lock(user.name("c")).await).await {
        assert_unavailable(refused, "3 of the quorum's 5 members failed");
    }
    for guard in held {
        timeout(SOON, guard.lost()).await.expect("a minority renewed the lock");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_starts_while_a_minority_is_down_and_uses_it_once_it_is_back() {
    let servers: Vec<_> = (0..3).map(|_| RedisServer::start()).collect();
    let urls: Vec<_> = servers.iter().map(|server| server.url() + "?restart_grace=0").collect();
    servers[0].kill();
    let users = Users::new(async |client| client.quorum(&urls).await).await;
    users.each(async |user| user.assert_still_holds(user.take("a").await).await).await;

    servers[1].kill();
    for client in CLIENTS {
        assert_unavailable(client.quorum(&urls).await, "");
        let repeated = client.quorum(&[urls[2].clone(), urls[2].clone()]).await;
        assert_eq!(repeated.unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    servers[0].restart();
    users.each(async |user| user.assert_still_holds(user.take("b").await).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_on_a_bare_majority_is_told_first_when_a_member_of_it_restarts_empty() {
    let deployment = Deployment::start(Topology::Quorum);
    // With no pause, only the quorum's own count of its members can tell the holder.
    let (users, members) = (deployment.users("loss_pause=0").await, deployment.servers());
    let _unreachable = Partition::between(&[HOLDER], &[Host::Server(members[2])]);
    let held = users.each(async |user| user.take("a").await).await;

    members[1].restart();
    let follow = async |user: &User, guard: tenure::Guard| {
        let next = user.rival.lock(user.name("a")).timeout(SOON).await.unwrap();
        assert!(!guard.is_held() && next.fence() > guard.fence(), "{guard:?}, {next:?}");
    };
    users.each_with(held, follow).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holders_outlast_a_rolling_restart_that_pauses_every_member() {
    let (deployment, lease) = (Deployment::start(Topology::Quorum), 2 * SECOND);
    let users = deployment.users("").await;
    let take = async |user: &User| {
        let ticket = user.rival.lock("resumed").lease(lease).await.unwrap().detach();
        [
            user.locks.lock("exclusive").lease(lease).await.unwrap(),
            user.locks.lock("shared").lease(lease).shared().await.unwrap(),
            user.locks.resume(ticket).await.unwrap(),
        ]
    };
    let held = users.each(take).await;

    for member in deployment.servers() {
        member.restart();
        sleep(2 * lease).await;
    }
    let check = async |user: &User, guards: [tenure::Guard; 3]| {
        for guard in guards {
            let info = user.rival.inspect(guard.name()).await.unwrap().unwrap();
            assert_eq!(info.holders()[0].fence, guard.fence());
            guard.release().await.unwrap();
        }
        assert_unavailable(user.rival.lock("exclusive").timeout(SECOND).await, "loss_pause");
    };
    users.each_with(held, check).await;
}
