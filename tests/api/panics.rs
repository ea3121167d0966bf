//! A panic in a backend, a tracing subscriber or a metrics recorder fails only its own call.

use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tenure::ErrorKind::Unavailable;
use tenure::memory::MemoryBackend;
use tenure::{Guard, Locks};
use tenure_conformance::{Call, Fault, Faulty};
use tokio::time::sleep;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};

use crate::fixtures::{LEASE, SECOND, assert_fails, spied_on};

const ALWAYS: usize = usize::MAX;

/// How many panics are still to come.
#[derive(Clone, Default)]
struct Panics(Arc<AtomicUsize>);

impl Panics {
    fn set(&self, count: usize) {
        self.0.store(count, Relaxed);
    }

    fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn panic_if_any_is_left(&self) {
        if self.left() > 0 {
            self.0.fetch_sub(1, Relaxed);
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new("a bug"));
        }
    }
}

/// A backend with a bug in one method for the name `a`, and a guard on another name.
struct Buggy {
    backend: MemoryBackend,
    locks: Locks,
    panics: Panics,
    bystander: Guard,
}

impl Buggy {
    async fn new(buggy_method: &'static str, count: usize) -> Self {
        let (backend, panics) = (MemoryBackend::new(), Panics::default());
        panics.set(count);
        let bug = panics.clone();
        let locks = spied_on(&backend, move |method, claim| {
            if method == buggy_method && &*claim.name == "a" {
                bug.panic_if_any_is_left();
            }
        });
        let bystander = locks.lock("bystander").await.unwrap();
        Self { backend, locks, panics, bystander }
    }

    async fn assert_bystander_is_kept(&self) {
        sleep(2 * LEASE).await;
        self.bystander.check().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_panics_is_tried_again() {
    for (count, is_kept) in [(1, true), (ALWAYS, false)] {
        let buggy = Buggy::new("extend", count).await;
        let guard = buggy.locks.lock("a").await.unwrap();
        buggy.assert_bystander_is_kept().await;
        assert!(buggy.panics.left() < count);
        assert_eq!(guard.is_held(), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn the_release_of_a_dropped_guard_that_panics_is_tried_again() {
    for (count, is_left) in [(1, false), (ALWAYS, true)] {
        let buggy = Buggy::new("release", count).await;
        drop(buggy.locks.lock("a").lease(10 * LEASE).await.unwrap());
        buggy.assert_bystander_is_kept().await;
        assert!(buggy.panics.left() < count);
        assert_eq!(buggy.backend.revoke("a"), is_left);
    }
}

#[tokio::test(start_paused = true)]
async fn an_awaited_call_that_panics_is_tried_again_and_at_last_is_unavailable() {
    let use_lock = async |locks: &Locks| {
        locks.lock("a").await?.release().await?;
        let guard = locks.try_lock("a").await?.unwrap();
        guard.extend(2 * LEASE).await?;
        guard.release().await
    };
    for method in ["enqueue", "try_acquire", "extend", "release"] {
        let buggy = Buggy::new(method, 1).await;
        use_lock(&buggy.locks).await.unwrap();
        assert_eq!(buggy.panics.left(), 0, "{method} was not called");

        buggy.panics.set(ALWAYS);
        assert_fails(use_lock(&buggy.locks).await, Unavailable, r#"lock "a""#);
        buggy.assert_bystander_is_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_costs_no_other_lock() {
    // See `Log::capture` for why there must be two.
    let _second_subscriber = Dispatch::new(NoSubscriber::new());
    let panics = Panics::default();
    let bug = panics.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(move || {
            bug.panic_if_any_is_left();
            io::sink()
        });
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    assert_no_report_costs_another_lock(&panics).await;
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_panics_costs_no_other_lock() {
    let panics = Panics::default();
    let _recording = metrics::set_default_local_recorder(&panics);
    assert_no_report_costs_another_lock(&panics).await;
}

/// Brings about each thing that is reported, and has that report panic.
async fn assert_no_report_costs_another_lock(panics: &Panics) {
    for report in ["failed", "lost", "acquired", "released"] {
        let backend = MemoryBackend::new();
        // Deaf, so that it is a renewal that finds the loss.
        let network = Faulty::new(backend.clone()).deaf();
        let locks = Locks::new(network.clone());
        let bystander = locks.lock("bystander").await.unwrap();
        let guard = locks.lock("a").lease(SECOND).await.unwrap();

        panics.set(1);
        // The panic may reach a caller, so those have tasks of their own.
        match report {
            "failed" => network.inject(Call::Extend, Fault::LoseRequest),
            "lost" => assert!(backend.revoke("a")),
            "acquired" => drop(tokio::spawn(locks.lock("b").into_future())),
            _ => drop(tokio::spawn(guard.release())),
        }
        sleep(2 * LEASE).await;
        assert_eq!(panics.left(), 0, "{report} was not reported");
        assert!(bystander.is_held(), "a panic on {report} cost another lock");
        assert!(!backend.revoke("b"), "a panic on {report} left a lock that has no guard");
    }
}

impl Recorder for Panics {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        self.panic_if_any_is_left();
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        self.panic_if_any_is_left();
        Histogram::noop()
    }
}
