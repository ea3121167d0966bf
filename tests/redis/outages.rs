//! A server that cannot be reached, and connections that die without a word.

use tenure::ErrorKind::{Lost, Unavailable};
use tenure::backend::{HEARTBEAT, REQUEST_LIMIT};
use tenure_testbed::{Port, Proxy, RedisServer, eventually};
use tokio::time::{sleep, timeout};

use crate::fixtures::{HOUR, SECOND, assert_fails};
use crate::harness::{Client, queue_up, within};

trials!(Together, both: [
    a_server_that_is_gone_or_silent_is_unavailable_and_never_busy,
    a_short_outage_costs_neither_holder_nor_waiter,
    a_holder_that_is_cut_off_is_told_before_the_next_gets_in,
    a_silently_dead_connection_is_replaced_before_the_lease_ends,
    a_connection_that_is_only_slow_is_kept,
    a_silently_dead_subscriber_is_replaced,
    a_lock_is_kept_and_released_where_no_further_connection_can_be_opened,
]);

fn refuse(proxy: &Proxy) {
    proxy.refuse();
    proxy.all().cut();
}

fn silence(proxy: &Proxy) {
    proxy.all().silence();
}

async fn a_server_that_is_gone_or_silent_is_unavailable_and_never_busy(client: Client) {
    let vacant = Port::reserve();
    assert_fails(within(SECOND, client.try_connect(vacant.url())).await, Unavailable, "refused");

    let server = RedisServer::start();
    let _holder = client.connect(server.url()).await.lock("a").await.unwrap();
    let suffer = async |outage: fn(&Proxy)| {
        let proxy = Proxy::start(server.port());
        let locks = client.connect(proxy.url()).await;
        outage(&proxy);
        let (connected, tried, waited, timed, inspected) = tokio::join!(
            within(REQUEST_LIMIT, client.try_connect(proxy.url())),
            within(REQUEST_LIMIT, locks.try_lock("a")),
            within(REQUEST_LIMIT, locks.lock("a").lease(SECOND)),
            within(SECOND, locks.lock("a").timeout(SECOND)),
            within(REQUEST_LIMIT, locks.inspect("a")),
        );
        assert_fails(connected, Unavailable, &proxy.port().to_string());
        assert_fails(tried, Unavailable, "lock \"a\"");
        assert_fails(waited, Unavailable, "lock \"a\"");
        assert_fails(timed, Unavailable, "lock \"a\"");
        assert_fails(inspected, Unavailable, "lock \"a\"");
    };
    tokio::join!(suffer(refuse), suffer(silence));
}

async fn a_short_outage_costs_neither_holder_nor_waiter(client: Client) {
    let (server, lease) = (RedisServer::start(), 4 * SECOND);
    let suffer = async |name, outage: fn(&Proxy)| {
        let proxy = Proxy::start(server.port());
        let (ours, theirs) = tokio::join!(client.connect(proxy.url()), client.connect(proxy.url()));
        let holder = ours.lock(name).lease(lease).await.unwrap();
        let first_lease = sleep(lease);
        let waiter = queue_up(&ours, name, theirs.lock(name).lease(lease)).await;

        // The outage covers the first renewal.
        sleep(holder.remaining().saturating_sub(lease * 3 / 4)).await;
        outage(&proxy);
        sleep(lease / 5).await;
        proxy.heal();

        first_lease.await;
        assert!(!waiter.is_finished());
        holder.release().await.unwrap();
        within(HEARTBEAT, waiter).await.unwrap().unwrap().release().await.unwrap();
    };
    tokio::join!(suffer("refused", refuse), suffer("silenced", silence));
}

async fn a_holder_that_is_cut_off_is_told_before_the_next_gets_in(client: Client) {
    let (server, lease) = (RedisServer::start(), 2 * SECOND);
    let theirs = client.connect(server.url()).await;
    let suffer = async |name, outage: fn(&Proxy)| {
        let proxy = Proxy::start(server.port());
        let holder = client.connect(proxy.url()).await.lock(name).lease(lease).await.unwrap();
        outage(&proxy);
        let mut next = theirs.lock(name).into_future();
        tokio::select! {
            biased;
            () = holder.lost() => {}
            next = &mut next => panic!("{next:?} came while {holder:?} had not been told"),
        }
        let next = within(lease, next).await.unwrap();

        proxy.heal();
        assert_fails(holder.release().await, Lost, name);
        next.release().await.unwrap();
    };
    tokio::join!(suffer("refused", refuse), suffer("silenced", silence));
}

async fn a_silently_dead_connection_is_replaced_before_the_lease_ends(client: Client) {
    let (server, lease) = (RedisServer::start(), 3 * SECOND);
    let proxy = Proxy::start(server.port());
    let locks = client.connect(proxy.url()).await;
    let holder = locks.lock("a").lease(lease).await.unwrap();

    let death = proxy.open_now().commands().silence();
    assert!(timeout(lease, holder.lost()).await.is_err(), "the lock was lost");
    assert!(death.has_struck());

    // With no renewal due, it is the request itself that must not wait for ever.
    proxy.open_now().commands().silence();
    holder.release().await.unwrap();
}

/// Each call is slow enough to start a race with a new connection, which takes several round trips.
async fn a_connection_that_is_only_slow_is_kept(client: Client) {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.port());
    let locks = client.connect(proxy.url()).await;
    let ids = || -> Vec<String> {
        let clients: String = server.query(&["CLIENT", "LIST", "TYPE", "normal"]);
        let checkers = clients.lines().filter(|line| line.contains("cmd=eval"));
        checkers.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    };
    let before = ids();
    assert!(!before.is_empty());
    proxy.all().delay_replies(SECOND * 7 / 10);
    for _ in 0..10 {
        locks.inspect("a").await.unwrap();
    }
    let after = ids();
    assert!(before.iter().all(|id| after.contains(id)), "{before:?} became {after:?}");
}

async fn a_silently_dead_subscriber_is_replaced(client: Client) {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.port());
    let holder = client.connect(proxy.url()).await.lock("a").lease(HOUR).await.unwrap();
    let channel: [String; 1] = server.query(&["PUBSUB", "CHANNELS"]);

    proxy.open_now().subscribers().silence();
    // The server never learns that the first has gone.
    let subscribers = || server.query::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel[0]]).1;
    within(3 * HEARTBEAT, eventually("it subscribes again", async || subscribers() == 2)).await;

    // No renewal is due for a long time, so only a message can tell the holder.
    assert!(client.connect(server.url()).await.force_release("a").await.unwrap());
    within(SECOND, holder.lost()).await;
}

async fn a_lock_is_kept_and_released_where_no_further_connection_can_be_opened(client: Client) {
    let (server, lease) = (RedisServer::start(), 3 * SECOND);
    let suffer = async |name, outage: fn(&Proxy)| {
        let proxy = Proxy::start(server.port());
        let locks = client.connect(proxy.url()).await;
        outage(&proxy);
        let holder = locks.lock(name).lease(lease).await.unwrap();
        assert!(timeout(2 * lease, holder.lost()).await.is_err(), "{name} was lost");
        drop(holder);
        assert_eq!(locks.inspect(name).await.unwrap(), None);
    };
    let silence_new = |proxy: &Proxy| _ = proxy.opened_later().silence();
    tokio::join!(suffer("refused", Proxy::refuse), suffer("silenced", silence_new));
}
