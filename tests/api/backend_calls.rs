//! What a backend sees of core: which copy of it is called, where, and with what batches.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tenure::ErrorKind::InvalidInput;
use tenure::backend::{
    Action, Batch, Capabilities, Capability, Claim, Listener, Listeners, async_trait,
};
use tenure::{DistributedLock, Error, Guard, LockInfo, Locks, Result};
use tenure_testbed::{PATIENCE, wait_until};
use tokio::runtime::{self, Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::{MILLISECOND, SECOND, assert_fails};

/// Grants everything, and records its batches.
#[derive(Clone, Default)]
struct Recorder {
    /// It is then on the real clock, and can reopen.
    is_remote: bool,
    is_reopened: bool,
    is_slow: bool,
    ignores_first_batch: bool,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    calls: Mutex<Vec<Call>>,
    listeners: Listeners,
    listens: AtomicUsize,
    reopened_listens: Notify,
}

#[derive(Clone)]
struct Call {
    actions: Vec<Action>,
    is_reopened: bool,
    runtime: runtime::Id,
    thread: ThreadId,
}

impl Recorder {
    fn remote() -> Self {
        Self { is_remote: true, ..Self::default() }
    }

    fn locks(&self) -> Locks {
        Locks::new(self.clone())
    }

    fn calls_with(&self, action: Action) -> Vec<Call> {
        let calls = self.seen.calls.lock().unwrap();
        calls.iter().filter(|call| call.actions.contains(&action)).cloned().collect()
    }
}

#[async_trait]
impl DistributedLock for Recorder {
    async fn try_acquire(&self, _: &Claim) -> Result<Option<i64>> {
        Ok(Some(1))
    }

    async fn extend(&self, _: &Claim) -> Result<bool> {
        Ok(true)
    }

    async fn release(&self, _: &Claim) -> Result<bool> {
        Ok(true)
    }

    async fn inspect(&self, _: &str) -> Result<Option<LockInfo>> {
        Err(Error::new(InvalidInput, "refused"))
    }

    async fn run_batch(&self, batch: &Batch) {
        self.seen.calls.lock().unwrap().push(Call {
            actions: batch.operations().iter().map(|operation| operation.action).collect(),
            is_reopened: self.is_reopened,
            runtime: Handle::current().id(),
            thread: thread::current().id(),
        });
        if self.ignores_first_batch && self.seen.calls.lock().unwrap().len() == 1 {
            return;
        }
        if self.is_slow {
            sleep(MILLISECOND).await;
        }
        for (index, operation) in batch.operations().iter().enumerate() {
            batch.answer(index, operation.run(self).await);
        }
    }

    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::NONE.with(Capability::Inspect);
        if self.is_remote { capabilities } else { capabilities.with(Capability::TokioClock) }
    }

    fn listen(&self, listener: Listener) {
        self.seen.listeners.add(listener);
        self.seen.listens.fetch_add(1, Relaxed);
        if self.is_reopened {
            self.seen.reopened_listens.notify_one();
        }
    }

    fn reopen(&self) -> Option<Arc<dyn DistributedLock>> {
        Some(Arc::new(Self { is_reopened: true, ..self.clone() }))
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|name| name.to_string()).collect()
}

#[test]
fn callers_at_home_use_the_backend_and_others_the_reopened_one_on_the_librarys_runtime() {
    let (backend, home, other) = (Recorder::remote(), runtime(), runtime());
    let locks = home.block_on(async { backend.locks() });
    for runtime in [&other, &home, &other] {
        runtime.block_on(locks.try_lock("a").into_future()).unwrap();
    }
    let calls = backend.calls_with(Action::TryAcquire);
    assert_eq!(calls.iter().map(|call| call.is_reopened).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(calls[1].runtime, home.handle().id());
    assert!(![home.handle().id(), other.handle().id()].contains(&calls[0].runtime));
}

#[tokio::test]
async fn the_reopened_backend_is_given_a_listener_though_nothing_is_sent_to_it() {
    let backend = Recorder::remote();
    let _guard = backend.locks().lock("a").await.unwrap();
    timeout(PATIENCE, backend.seen.reopened_listens.notified()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_backend_is_given_one_listener_by_a_locks() {
    let backend = Recorder::default();
    let _guard = backend.locks().lock("a").await.unwrap();
    sleep(SECOND).await;
    assert_eq!(backend.seen.listens.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn listeners_have_holders_only_while_a_guard_lives() {
    let backend = Recorder::default();
    let locks = backend.locks();
    let guard = locks.lock("a").await.unwrap();
    assert!(backend.seen.listeners.have_holders());
    drop(guard);
    assert!(!backend.seen.listeners.have_holders());
}

#[tokio::test]
async fn lock_all_sends_one_batch_and_a_lone_caller_after_it_sends_for_itself_again() {
    let backend = Recorder::remote();
    let locks = backend.locks();
    locks.lock("starts the drivers").await.unwrap().release().await.unwrap();
    let scope = locks.scope(async |scope| {
        scope.lock_all(names(10)).await?;
        assert_eq!(backend.calls_with(Action::TryAcquire).len(), 1);
        locks.lock("lone").into_future().now_or_never().expect("it waits for a driver")
    });
    drop(scope.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_callers_shares_batches() {
    let backend = Recorder { is_slow: true, ..Recorder::default() };
    let locks = backend.locks();
    try_join_all(names(30).iter().map(|name| locks.try_lock(name).into_future())).await.unwrap();
    assert!(backend.calls_with(Action::TryAcquire).len() < 10);
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_a_batch_leaves_unanswered_is_sent_again() {
    let backend = Recorder { ignores_first_batch: true, ..Recorder::default() };
    assert!(backend.locks().lock("a").timeout(SECOND).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_inspect_that_fails_for_good_is_not_repeated() {
    let began = Instant::now();
    assert_fails(Recorder::default().locks().inspect("a").await, InvalidInput, "refused");
    assert!(began.elapsed().is_zero());
}

#[test]
fn the_thread_that_ends_a_runtime_sends_the_releases_that_it_leaves() {
    let backend = Recorder::default();
    let locks = backend.locks();
    runtime().block_on(async { drop(locks.lock("a").await.unwrap()) });
    assert_eq!(backend.calls_with(Action::Release)[0].thread, thread::current().id());
}

#[test]
fn a_guard_in_a_thread_local_that_outlives_a_paused_runtime_is_released() {
    thread_local!(static GUARD: RefCell<Option<Guard>> = const { RefCell::new(None) });

    let backend = Recorder::default();
    let request = backend.locks().lock("a").into_future();
    let paused = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    // Touched before tokio's own thread-local, so it is dropped after that is gone.
    let hold = move || GUARD.with_borrow_mut(|guard| *guard = paused.block_on(request).ok());
    thread::spawn(hold).join().unwrap();
    wait_until("it is released", || !backend.calls_with(Action::Release).is_empty());
}
