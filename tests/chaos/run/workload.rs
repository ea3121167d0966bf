//! What a worker process does: take locks in every way, and record what its guards say.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use fastrand::Rng;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tenure::backend::Capability;
use tenure::{ErrorKind, Guard, Locks, Mode, Result};
use tokio::task::{JoinSet, spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};

use super::history::{Hold, Recorder, now};
use crate::clients::Client;

/// The first locks are held for moments, and show how long grants pause.
pub(crate) const BRISK_LOCKS: usize = 4;
/// The rest are held long enough to span a fault, and show whether a grant was forgotten.
pub(crate) const LOCKS: usize = 7;

pub(super) const ORDERS_VARIABLE: &str = "TENURE_CHAOS_WORKER";
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) fn lock_name(lock: usize) -> String {
    format!("chaos:{lock}")
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Load {
    pub(crate) brisk_lease: Duration,
    /// Also the longest hold, so that many holds outlast a renewal.
    pub(crate) slow_lease: Duration,
    /// The longest rest between one task's turns.
    pub(crate) rest: Duration,
}

impl Load {
    pub(super) fn lease(self, lock: usize) -> Duration {
        if lock < BRISK_LOCKS { self.brisk_lease } else { self.slow_lease }
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Orders {
    /// More than one make a quorum.
    pub(super) urls: Vec<String>,
    pub(super) client: Client,
    pub(super) load: Load,
    pub(super) seed: u64,
    pub(super) history: PathBuf,
}

/// Works until its input closes, which also happens if the test is killed.
#[tokio::test]
#[ignore = "not a test: the chaos runs start this as their worker process"]
async fn worker() {
    let Ok(orders) = env::var(ORDERS_VARIABLE) else { return };
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).init();
    let dismissed = spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    tokio::select! {
        () = work(serde_json::from_str(&orders).unwrap()) => process::exit(1),
        _ = dismissed => {}
    }
}

/// Ends only if a task panics.
async fn work(orders: Orders) {
    let locks = loop {
        match orders.client.connect(&orders.urls).await {
            Ok(locks) => break locks,
            Err(error) => eprintln!("connecting: {error}"),
        }
        sleep(CHECK_INTERVAL).await;
    };
    let (recorder, mut rng) =
        (Arc::new(Recorder::open(&orders.history)), Rng::with_seed(orders.seed));
    let mut tasks = JoinSet::new();
    // Some locks get a second task, so that there are rivals within a process too.
    for lock in (0..LOCKS).chain(0..BRISK_LOCKS / 2) {
        let (locks, recorder) = (locks.clone(), recorder.clone());
        let Orders { client, load, .. } = orders;
        tasks.spawn(Task { client, locks, recorder, lock, load, rng: rng.fork() }.run());
    }
    tasks.join_next().await;
}

struct Task {
    client: Client,
    locks: Locks,
    recorder: Arc<Recorder>,
    lock: usize,
    load: Load,
    rng: Rng,
}

impl Task {
    async fn run(mut self) {
        loop {
            let mode = match self.rng.u8(..10) {
                0 | 1 => Mode::Shared,
                2 | 3 if self.locks.capabilities().has(Capability::Permits) => {
                    Mode::Permits(self.rng.u32(2..=3))
                }
                _ => Mode::Exclusive,
            };
            let mut rest = self.up_to(self.load.rest);
            // Holding on to the end of a lease races the holder's clock against the server's.
            let overstays = self.lock >= BRISK_LOCKS && self.rng.u8(..4) == 0;
            match self.acquire(mode, overstays).await {
                Ok(Some(guard)) => self.hold(guard, mode, overstays).await,
                Ok(None) => rest += Duration::from_millis(1),
                Err(error) => {
                    let kind = error.kind();
                    if kind == ErrorKind::Unavailable {
                        tracing::warn!(%error, "no answer");
                    }
                    assert!(
                        matches!(kind, ErrorKind::TimedOut | ErrorKind::Unavailable),
                        "{error}"
                    );
                }
            }
            pause(rest).await;
        }
    }

    async fn acquire(&mut self, mode: Mode, overstays: bool) -> Result<Option<Guard>> {
        let (name, lease, limit) = (lock_name(self.lock), self.load.lease(self.lock), mode.limit());
        let request = self.locks.lock(&name).lease(lease).permits(limit);
        // Around the time of a round trip or a hand-off, so that giving up races the grant.
        let patience = self.up_to(Duration::from_millis(10));
        match self.rng.u8(..10) {
            _ if overstays => request.no_renewal().await.map(Some),
            0 => self.locks.try_lock(&name).lease(lease).permits(limit).await,
            1 => request.timeout(patience).await.map(Some),
            2 => timeout(patience, request).await.ok().transpose(),
            _ => request.await.map(Some),
        }
    }

    async fn hold(&mut self, guard: Guard, mode: Mode, overstays: bool) {
        let longest = match self.rng.u8(..100) {
            _ if self.lock >= BRISK_LOCKS => self.load.slow_lease,
            0 => Duration::from_millis(20),
            1..30 => Duration::from_millis(1),
            _ => Duration::ZERO,
        };
        let from = now();
        let end = if overstays { Duration::MAX } else { from + self.up_to(longest) };
        let mut hold = None;
        loop {
            pause(end.saturating_sub(now()).min(CHECK_INTERVAL)).await;
            // Read before the guard is asked. Loss is final, so a yes covers all the time up to here.
            let until = now();
            if !guard.is_held() {
                break;
            }
            let (lock, limit, fence) = (self.lock, mode.limit(), guard.fence());
            let (client, pid, span) = (self.client, process::id(), from..until);
            let seen = Hold { client, pid, lock, limit, fence, span, lost: false };
            self.recorder.record(hold.insert(seen));
            if until >= end {
                break;
            }
        }
        let mut is_lost = !guard.is_held();
        match self.rng.u8(..10) {
            0 | 1 => drop(guard),
            2 => drop(guard.release().now_or_never()),
            _ => is_lost |= guard.release().await.is_err_and(|e| e.kind() == ErrorKind::Lost),
        }
        if let Some(hold) = hold.filter(|_| is_lost && !overstays) {
            self.recorder.record(&Hold { lost: true, ..hold });
        }
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }
}

/// Even a sleep of no time lasts until the timer's next millisecond.
async fn pause(time: Duration) {
    if time.is_zero() { yield_now().await } else { sleep(time).await }
}
