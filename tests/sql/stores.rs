//! The backend on a store whose clock steps, and whose requests are late or far away.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tenure::backend::{Claim, Token};
use tenure::store::{Record, Reply, Request, Store, StoreBackend, async_trait};
use tenure::{DistributedLock, Error, Locks, Result};
use tenure_testbed::eventually;
use tokio::time::sleep;

use crate::{HOUR, SECOND, connect, cycle};

#[derive(Default)]
struct State {
    records: BTreeMap<Arc<str>, Option<Record>>,
    highest_deleted: i64,
    clock_offset: Duration,
    /// If it is there, the next requests go into it, and fail.
    held_back: Option<Vec<Request>>,
    largest_record: usize,
}

#[derive(Clone)]
struct Map {
    state: Arc<Mutex<State>>,
    started: Instant,
    one_way: Duration,
}

impl Map {
    fn new() -> Self {
        let state = State { clock_offset: 2 * HOUR, ..State::default() };
        Self {
            state: Arc::new(Mutex::new(state)),
            started: Instant::now(),
            one_way: Duration::ZERO,
        }
    }

    async fn backend(&self) -> StoreBackend {
        StoreBackend::connect(self.clone()).await.unwrap()
    }

    async fn locks(&self) -> Locks {
        Locks::new(self.backend().await)
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn apply(&self, requests: &[Request]) -> Reply {
        let mut state = self.state();
        let time = self.started.elapsed() + state.clock_offset;
        let State { records, highest_deleted, largest_record, .. } = &mut *state;
        let answer = |request: &Request| {
            let record = records.entry(request.key.clone()).or_default();
            *largest_record = record.as_ref().map_or(0, |it| it.data.len()).max(*largest_record);
            request.apply(record, time, highest_deleted)
        };
        Reply { time, answers: requests.iter().map(answer).collect() }
    }
}

#[async_trait]
impl Store for Map {
    async fn exchange(&self, requests: &[Request]) -> Result<Reply> {
        if let Some(held_back) = self.state().held_back.as_mut().filter(|it| it.is_empty()) {
            held_back.extend_from_slice(requests);
            return Err(Error::unavailable("the connection is cut"));
        }
        sleep(self.one_way).await;
        let reply = self.apply(requests);
        sleep(self.one_way).await;
        Ok(reply)
    }

    async fn expired(&self, _: usize) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

fn claim(lease: Duration) -> Claim {
    Claim::new("x", Token::random(), lease)
}

#[tokio::test]
async fn a_clock_that_steps_back_frees_nothing_and_lengthens_nothing_and_lowers_no_fence() {
    let store = Map::new();
    let (old, ahead) = (store.locks().await, store.backend().await);
    let also_ahead = store.backend().await;
    let fence = cycle(&old, "x").await;
    store.state().clock_offset -= HOUR;
    let guard = store.locks().await.lock("x").await.unwrap();
    assert!(guard.fence() > fence);

    also_ahead.try_acquire(&Claim::new("y", Token::random(), SECOND)).await.unwrap().unwrap();
    let info = also_ahead.inspect("y").await.unwrap();
    assert!(info.iter().flat_map(|it| it.holders()).all(|it| it.remaining <= SECOND), "{info:?}");

    // By what this client last heard of the time, that lease is long over.
    assert_eq!(ahead.try_acquire(&claim(HOUR)).await.unwrap(), None);
}

#[tokio::test]
async fn a_write_counts_only_at_a_time_at_which_it_was_right() {
    let store = Map::new();
    let (backend, lapsed) = (store.backend().await, claim(SECOND));
    backend.try_acquire(&lapsed).await.unwrap().unwrap();
    store.state().clock_offset += SECOND;
    assert!(!backend.extend(&lapsed).await.unwrap(), "a lease was revived");

    // The lease counts from the write, and not from what the client took the time to be.
    store.state().clock_offset += 2 * SECOND;
    backend.try_acquire(&claim(HOUR)).await.unwrap().unwrap();
    let began = Instant::now();
    let left = store.backend().await.inspect("x").await.unwrap().unwrap().holders()[0].remaining;
    assert!(left + began.elapsed() > HOUR - SECOND, "{left:?}");
}

#[tokio::test]
async fn an_acquire_that_lands_after_its_release_takes_nothing() {
    let store = Map::new();
    let (backend, claim) = (store.backend().await, claim(HOUR));
    store.state().held_back = Some(Vec::new());
    backend.try_acquire(&claim).await.unwrap_err();
    assert!(!backend.release(&claim).await.unwrap());
    let other = store.locks().await;
    cycle(&other, "x").await;

    let late = store.state().held_back.take().unwrap();
    store.apply(&late);
    assert!(other.try_lock("x").await.unwrap().is_some());
}

#[tokio::test]
async fn a_record_stays_small_however_many_wait() {
    let store = Map::new();
    let clients = join_all((0..4).map(|_| store.locks())).await;
    let guard = clients[0].lock("x").await.unwrap();
    let waiters =
        try_join_all(clients.iter().cycle().take(1000).map(|locks| locks.lock("x").into_future()));
    let waiters_seen = async || clients[0].inspect("x").await.unwrap().unwrap().waiters == 1000;
    tokio::select! {
        result = waiters => panic!("{result:?}"),
        () = eventually("all are queued", waiters_seen) => drop(guard),
    }
    let size = store.state().largest_record;
    assert!(size < 400, "{size}");
}

#[tokio::test]
async fn a_distant_client_gets_its_turn_among_near_ones() {
    let store = Map::new();
    let distant = Map { one_way: SECOND / 40, ..store.clone() };
    crate::is_not_starved(distant.locks().await, store.locks().await).await;
}

#[tokio::test]
async fn a_quorum_of_stores_gives_rising_fences() {
    let directory = tempfile::TempDir::new().unwrap();
    let urls =
        ["a", "b", "c"].map(|name| format!("sqlite://{}/{name}", directory.path().display()));
    let (quorum, [member]) =
        (tenure::connect_quorum(&urls).await.unwrap(), connect(&urls[0]).await);
    let fence = cycle(&quorum, "x").await;
    let _minority = member.lock("x").await.unwrap();
    assert!(cycle(&quorum, "x").await > fence);
}
