//! Runtimes that end, are left idle or are blocked, while the process goes on.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tenure::ErrorKind::Unavailable;
use tenure::fred::FredBackend;
use tenure::redis_rs::RedisRsBackend;
use tenure::{DistributedLock, Guard, Locks, Quorum};
use tenure_testbed::{Proxy, RedisServer, wait_until};
use tokio::runtime::{Builder, Runtime};

use crate::fixtures::{ENDINGS, HOUR, assert_fails, outlive_two_runtimes};
use crate::harness::{Client, cycle, exists};

trials!(Together, both: [
    a_guard_is_renewed_whichever_other_runtimes_end,
    holders_are_told_of_a_restart_first_after_the_runtime_that_connected_has_ended,
    everything_works_on_another_runtime_while_the_one_that_connected_is_idle,
    a_lock_is_kept_while_its_runtime_is_blocked,
    a_lock_is_kept_while_its_runtime_is_idle,
    a_guard_that_is_dropped_just_before_its_runtime_is_blocked_is_released,
    a_guard_that_is_dropped_just_before_its_runtime_goes_idle_is_released,
    a_release_that_outlives_its_runtime_in_an_outage_is_sent_when_the_server_is_back,
    close_is_unavailable_while_a_release_that_outlived_its_runtime_is_pending,
    a_release_goes_back_to_its_runtime_if_the_librarys_thread_cannot_connect,
    blocking_locks_work_while_the_runtime_that_started_a_lazy_backend_is_idle,
]);

const LEASE: Duration = Duration::from_secs(3);

/// One server, or the members of a quorum.
struct Servers {
    client: Client,
    all: Vec<RedisServer>,
}

impl Servers {
    async fn backend(&self, query: &str) -> Arc<dyn DistributedLock> {
        let connect =
            |server: &RedisServer| tenure::connect_backend(self.client.url(server.url() + query));
        let mut members = try_join_all(self.all.iter().map(connect)).await.unwrap();
        if members.len() == 1 { members.remove(0) } else { Arc::new(Quorum::new(members).unwrap()) }
    }

    async fn connect(&self, query: &str) -> Locks {
        Locks::new(self.backend(query).await)
    }

    fn is_taken(&self, name: &str) -> bool {
        let key = format!("lock:{name}");
        self.all.iter().filter(|server| exists(server, &key)).count() > self.all.len() / 2
    }

    #[track_caller]
    fn assert_kept(&self, guard: &Guard) {
        guard.check().unwrap();
        assert!(self.is_taken(guard.name()), "{guard:?} has lapsed on the server");
    }
}

/// Runs `test` on a thread that belongs to no runtime.
async fn outside_runtimes(name: &str, test: impl FnOnce() + Send + 'static) -> thread::Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(test).unwrap();
    tokio::task::spawn_blocking(|| thread.join()).await.unwrap()
}

async fn on_a_server_and_on_a_quorum(client: Client, test: fn(&Servers)) {
    let on = |name, count| {
        outside_runtimes(name, move || {
            test(&Servers { client, all: (0..count).map(|_| RedisServer::start()).collect() });
        })
    };
    let (one, quorum) = tokio::join!(on("one server", 1), on("a quorum", 3));
    one.and(quorum).unwrap_or_else(|panic| resume_unwind(panic));
}

/// Its tasks run only during `block_on`.
fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Its tasks run until it is dropped.
fn multi_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn take(runtime: &Runtime, locks: &Locks, name: &str, lease: Duration) -> Guard {
    runtime.block_on(locks.lock(name).lease(lease).into_future()).unwrap()
}

async fn a_guard_is_renewed_whichever_other_runtimes_end(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        let survivors = ENDINGS.map(|ending| {
            let runtimes = [multi_thread(), multi_thread(), multi_thread()];
            let locks = runtimes[0].block_on(servers.connect(""));
            outlive_two_runtimes(&locks, runtimes, ending, LEASE)
        });
        thread::sleep(LEASE);
        for (runtime, guard) in survivors {
            servers.assert_kept(&guard);
            runtime.block_on(guard.release()).unwrap();
        }
    })
    .await;
}

async fn holders_are_told_of_a_restart_first_after_the_runtime_that_connected_has_ended(
    client: Client,
) {
    on_a_server_and_on_a_quorum(client, |servers| {
        // With no pause, the holders have only the grace in which to find out.
        let query = "?restart_grace=1500ms&loss_pause=0";
        let (ending, lasting) = (multi_thread(), multi_thread());
        // No renewal is due for a long time, so only noticing the restart can tell them.
        let guards =
            [("taken on the other", &lasting), ("taken there", &ending)].map(|(name, runtime)| {
                take(runtime, &ending.block_on(servers.connect(query)), name, HOUR)
            });
        drop(ending);

        // All at once, or a quorum's holder would put its lock back on each.
        servers.all.iter().for_each(RedisServer::kill);
        servers.all.iter().for_each(RedisServer::restart);
        let newcomer = lasting.block_on(servers.connect(query));
        for guard in guards {
            let next = take(&lasting, &newcomer, guard.name(), HOUR);
            assert!(!guard.is_held(), "{next:?} came while {guard:?} had not been told");
        }
    })
    .await;
}

async fn everything_works_on_another_runtime_while_the_one_that_connected_is_idle(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        let (idle, other) = (current_thread(), multi_thread());
        let backend = || idle.block_on(servers.backend(""));
        let [elsewhere, nowhere] = [backend(), backend()];
        let [there, used] = [(); 2].map(|()| idle.block_on(servers.connect("")));
        idle.block_on(cycle(&used));
        let ways = [
            ("made there", there),
            ("used there", used),
            ("made on the other", other.block_on(async { Locks::new(elsewhere) })),
            ("made on none", Locks::new(nowhere)),
        ];

        let guards = ways.each_ref().map(|(name, locks)| take(&other, locks, name, LEASE));
        thread::sleep(LEASE);
        for ((name, locks), guard) in ways.iter().zip(guards) {
            servers.assert_kept(&guard);
            other.block_on(async {
                guard.extend(HOUR).await.unwrap();
                assert!(locks.try_lock(name).await.unwrap().is_none());
                let info = locks.inspect(name).await.unwrap().unwrap();
                assert_eq!(info.holders().len(), 1);
                let listed = locks.list(name).map_ok(|info| info.name).try_collect::<Vec<_>>();
                assert_eq!(listed.await.unwrap(), [*name]);
                let (next, ()) = tokio::try_join!(locks.lock(name), guard.release()).unwrap();
                locks.close().await.unwrap();
                assert!(!next.is_held() && !servers.is_taken(name), "{name}: it was not released");
            });
        }
    })
    .await;
}

async fn a_lock_is_kept_while_its_runtime_is_blocked(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        current_thread().block_on(async {
            let guard = servers.connect("").await.lock("a").lease(LEASE).await.unwrap();
            thread::sleep(2 * LEASE);
            servers.assert_kept(&guard);
            guard.release().await.unwrap();
        });
    })
    .await;
}

async fn a_lock_is_kept_while_its_runtime_is_idle(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        let runtime = current_thread();
        let guard = take(&runtime, &runtime.block_on(servers.connect("")), "a", LEASE);
        thread::sleep(LEASE);
        servers.assert_kept(&guard);
        runtime.block_on(guard.release()).unwrap();
    })
    .await;
}

async fn a_guard_that_is_dropped_just_before_its_runtime_is_blocked_is_released(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        current_thread().block_on(async {
            let locks = servers.connect("").await;
            drop(locks.lock("a").lease(HOUR).await.unwrap());
            wait_until("it is released", || !servers.is_taken("a"));
        });
    })
    .await;
}

async fn a_guard_that_is_dropped_just_before_its_runtime_goes_idle_is_released(client: Client) {
    on_a_server_and_on_a_quorum(client, |servers| {
        let runtime = current_thread();
        let locks = runtime.block_on(servers.connect(""));
        runtime.block_on(async { drop(locks.lock("a").lease(HOUR).await.unwrap()) });
        wait_until("it is released", || !servers.is_taken("a"));
    })
    .await;
}

/// In an outage, drops one guard, then its runtime, then another guard. `meanwhile` is given their
/// `Locks` before the server is back.
async fn assert_released_after_an_outage(client: Client, meanwhile: fn(Locks)) {
    let test = move || {
        let server = RedisServer::start();
        let proxy = Proxy::start(server.port());
        let runtime = multi_thread();
        let locks = runtime.block_on(client.connect(proxy.url()));
        let [before, after] = ["before", "after"].map(|name| take(&runtime, &locks, name, HOUR));
        proxy.refuse();
        proxy.all().cut();
        drop((before, runtime, after));
        meanwhile(locks);

        let left = || server.query::<usize>(&["EXISTS", "lock:before", "lock:after"]);
        assert_eq!(left(), 2);
        proxy.heal();
        wait_until("both are released", || left() == 0);
    };
    outside_runtimes("one server", test).await.unwrap_or_else(|panic| resume_unwind(panic));
}

async fn a_release_that_outlives_its_runtime_in_an_outage_is_sent_when_the_server_is_back(
    client: Client,
) {
    assert_released_after_an_outage(client, drop).await;
}

async fn close_is_unavailable_while_a_release_that_outlived_its_runtime_is_pending(client: Client) {
    assert_released_after_an_outage(client, |locks| {
        assert_fails(current_thread().block_on(locks.close()), Unavailable, "release");
    })
    .await;
}

async fn a_release_goes_back_to_its_runtime_if_the_librarys_thread_cannot_connect(client: Client) {
    let test = move || {
        let (server, runtime) = (RedisServer::start(), current_thread());
        let locks = runtime.block_on(client.connect(server.url()));
        let mut admin = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
        redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec(&mut admin).unwrap();
        let mut refusals = || {
            let stats: redis::InfoDict = redis::cmd("INFO").query(&mut admin).unwrap();
            stats.get::<u32>("rejected_connections").unwrap()
        };
        runtime.block_on(async {
            drop(locks.lock("a").lease(HOUR).await.unwrap());
            wait_until("the library's thread has tried for a while", || refusals() > 10);
            assert_eq!(locks.inspect("a").await.unwrap(), None);
        });
    };
    outside_runtimes("a full server", test).await.unwrap_or_else(|panic| resume_unwind(panic));
}

async fn blocking_locks_work_while_the_runtime_that_started_a_lazy_backend_is_idle(client: Client) {
    let test = move || {
        let (server, runtime) = (RedisServer::start(), current_thread());
        let settings = server.url().parse().unwrap();
        let locks = match client {
            Client::RedisRs => Locks::new(RedisRsBackend::lazy(settings).unwrap()),
            Client::Fred => Locks::new(FredBackend::lazy(settings).unwrap()),
        };
        let blocking = tenure::blocking::Locks::from(&locks);
        runtime.block_on(cycle(&locks));
        blocking.try_lock("a").acquire().unwrap().unwrap().release().unwrap();
    };
    outside_runtimes("a lazy backend", test).await.unwrap_or_else(|panic| resume_unwind(panic));
}
