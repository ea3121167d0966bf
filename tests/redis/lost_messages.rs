//! Requests, replies and messages that are lost, late or repeated.

use tenure::ErrorKind::Unavailable;
use tenure::Locks;
use tenure::backend::{HEARTBEAT, REQUEST_LIMIT};
use tenure_testbed::{Connections, Fault, Proxy, RedisServer, eventually};
use tokio::time::{sleep, timeout};

use crate::fixtures::{HOUR, MILLISECOND, SECOND, assert_fails};
use crate::harness::{Client, cycle, exists, queue_up, waiters, within, without_info};

trials!(Together, both: [
    an_acquire_that_outlives_its_tombstone_takes_nothing,
    a_late_acquire_takes_nothing_where_info_is_denied,
    an_acquire_that_arrives_after_its_retry_and_release_takes_nothing,
    a_waiter_whose_subscriber_is_cut_is_served_within_a_heartbeat,
    an_acquire_whose_reply_is_lost_gives_a_guard,
    a_grant_that_its_caller_never_heard_of_is_given_back,
    a_release_whose_reply_is_lost_succeeds_and_spares_the_next_holder,
    a_hand_off_message_that_outlives_its_grant_gives_no_guard,
]);

const NAME: &str = "order:42";
const KEY: &str = "lock:order:42";
const LOSSES: [fn(Connections) -> Fault; 2] =
    [Connections::cut_at_reply, Connections::drop_replies];

/// A client behind a proxy, and one that is not.
struct Scene {
    unlucky: Locks,
    direct: Locks,
    proxy: Proxy,
    server: RedisServer,
}

impl Scene {
    async fn new(client: Client) -> Self {
        Self::on(client, RedisServer::start(), "").await
    }

    async fn on(client: Client, server: RedisServer, query: &str) -> Self {
        let proxy = Proxy::start(server.port());
        let unlucky = client.connect(proxy.url() + query).await;
        cycle(&unlucky).await;
        Self { unlucky, direct: client.connect(server.url()).await, proxy, server }
    }

    /// Lets an abandoned connection's requests through, and checks what they did to the lock.
    async fn assert_takes_nothing(&self, late: Fault) {
        // Each client has two connections, the one that has taken a lock has a third, and one asks.
        let clients = || self.server.query::<String>(&["CLIENT", "LIST"]).lines().count();
        let is_drained = async || clients() == 6;
        assert!(late.has_struck());
        late.lift();
        eventually("the server has read the old connection to its end", is_drained).await;
        assert_eq!(self.direct.inspect(NAME).await.unwrap(), None);
    }

    /// Takes and releases the lock, while the first request for it is held up in the network.
    async fn overtake_an_acquire(&self) -> Fault {
        let late = self.proxy.sender_of(NAME).hold_requests();
        self.unlucky.try_lock(NAME).await.unwrap().unwrap().release().await.unwrap();
        late
    }
}

async fn an_acquire_that_arrives_after_its_retry_and_release_takes_nothing(client: Client) {
    let scene = Scene::new(client).await;
    let late = scene.overtake_an_acquire().await;
    scene.assert_takes_nothing(late).await;
}

async fn an_acquire_that_outlives_its_tombstone_takes_nothing(client: Client) {
    let scene = Scene::new(client).await;
    let given_up = sleep(REQUEST_LIMIT + 500 * MILLISECOND);
    let late = scene.overtake_an_acquire().await;
    given_up.await;
    scene.server.run(&["FLUSHALL"]);
    scene.assert_takes_nothing(late).await;
}

/// There, the new connection that carries the release starts with a grace.
async fn a_late_acquire_takes_nothing_where_info_is_denied(client: Client) {
    let scene = Scene::on(client, without_info(), "?restart_grace=1500ms").await;
    let late = scene.proxy.sender_of(NAME).hold_requests();
    assert_fails(scene.unlucky.lock(NAME).timeout(SECOND).await, Unavailable, NAME);
    // This goes after the pending release of the failed request.
    assert_eq!(scene.unlucky.inspect(NAME).await.unwrap(), None);
    scene.assert_takes_nothing(late).await;
}

async fn a_waiter_whose_subscriber_is_cut_is_served_within_a_heartbeat(client: Client) {
    // The server may or may not know, when it hands the lock over, that nobody will hear of it.
    for cut in [Connections::cut, Connections::cut_at_reply] {
        let Scene { unlucky, direct, proxy, .. } = &Scene::new(client).await;
        let holder = direct.lock(NAME).await.unwrap();
        let waiter = queue_up(direct, NAME, unlucky.lock(NAME)).await;

        proxy.refuse();
        cut(proxy.all().subscribers());
        holder.release().await.unwrap();
        within(HEARTBEAT, waiter).await.unwrap().unwrap().release().await.unwrap();
    }
}

async fn an_acquire_whose_reply_is_lost_gives_a_guard(client: Client) {
    let Scene { unlucky, direct, proxy, .. } = &Scene::new(client).await;
    for (lose, waits) in LOSSES.into_iter().flat_map(|lose| [(lose, false), (lose, true)]) {
        let loss = lose(proxy.sender_of(NAME));
        let guard = match waits {
            true => within(REQUEST_LIMIT, unlucky.lock(NAME)).await.unwrap(),
            false => unlucky.try_lock(NAME).await.unwrap().expect("it is in its own way"),
        };
        assert!(loss.has_struck());
        let info = direct.inspect(NAME).await.unwrap().unwrap();
        assert_eq!((info.holders()[0].fence, info.waiters), (guard.fence(), 0));
        guard.release().await.unwrap();
    }
}

async fn a_grant_that_its_caller_never_heard_of_is_given_back(client: Client) {
    let Scene { unlucky, proxy, server, .. } = &Scene::new(client).await;
    proxy.all().after(NAME).drop_replies();
    let request = tokio::spawn(unlucky.lock(NAME).lease(HOUR).timeout(SECOND).into_future());
    eventually("it is granted", async || exists(server, KEY)).await;
    assert_fails(request.await.unwrap(), Unavailable, NAME);

    proxy.heal();
    within(SECOND, eventually("it is given back", async || !exists(server, KEY))).await;
}

async fn a_release_whose_reply_is_lost_succeeds_and_spares_the_next_holder(client: Client) {
    let Scene { unlucky, direct, proxy, .. } = &Scene::new(client).await;
    for lose in LOSSES {
        let holder = unlucky.lock(NAME).await.unwrap();
        let next = queue_up(direct, NAME, direct.lock(NAME)).await;
        let loss = lose(proxy.sender_of(NAME));
        holder.release().await.unwrap();
        assert!(loss.has_struck());
        next.await.unwrap().unwrap().release().await.unwrap();
    }
}

async fn a_hand_off_message_that_outlives_its_grant_gives_no_guard(client: Client) {
    let Scene { unlucky, direct, proxy, server } = &Scene::new(client).await;
    let lease = 900 * MILLISECOND;
    let first = direct.lock(NAME).await.unwrap();
    let mut heir = queue_up(direct, NAME, unlucky.lock(NAME).lease(lease)).await;

    // The lock is handed over, and expires before its heir can hear of it or ask.
    let message = proxy.all().subscribers().hold_replies();
    let requests = proxy.all().commands().hold_requests();
    direct.inspect(NAME).await.unwrap();
    first.release().await.unwrap();
    assert!(exists(server, KEY));
    let third = direct.lock(NAME).await.unwrap();

    // The message comes just after "still waiting", when a lease counted from there looks fresh.
    requests.lift();
    eventually("the heir has asked again", async || waiters(direct, NAME).await == 1).await;
    sleep(lease / 10).await;
    assert!(message.has_struck());
    message.lift();
    assert!(timeout(lease, &mut heir).await.is_err(), "the lock has two holders");

    let fence = third.fence();
    third.release().await.unwrap();
    assert!(heir.await.unwrap().unwrap().fence() > fence);
}
