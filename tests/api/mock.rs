//! The controls of the memory backend.

use tenure::ErrorKind::{Lost, TimedOut, Unavailable, Unsupported};
use tenure::memory::{Event, MemoryBackend};
use tenure::{LockState, Locks};
use tokio::time::{Instant, sleep};

use crate::fixtures::{LEASE, SECOND, assert_fails, is_taken, mock, start};

#[tokio::test(start_paused = true)]
async fn hold_makes_one_name_busy_until_the_last_is_dropped() {
    let (backend, locks) = mock();
    let (one, other) = (backend.hold("a"), backend.hold("a"));
    drop(one);
    assert!(locks.try_lock("a").shared().await.unwrap().is_none());
    assert_fails(locks.lock("a").timeout(10 * LEASE).await, TimedOut, r#"lock "a""#);
    assert_fails(locks.force_release("a").await, Unsupported, "left alone");
    let state = locks.inspect("a").await.unwrap().unwrap().state;
    assert_eq!(state, LockState::Foreign { remaining: None });
    assert_eq!(backend.history().await, []);
    assert!(locks.try_lock("b").await.unwrap().is_some());

    let (waiter, began) = (start(locks.lock("a")), Instant::now());
    drop(other);
    assert!(waiter.await.unwrap().is_held() && began.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn hold_takes_the_lock_from_its_holder_and_not_for_a_waiter() {
    let (backend, locks) = mock();
    let guard = locks.lock("a").await.unwrap();
    let _waiter = start(locks.lock("a"));
    let _busy = backend.hold("a");
    assert!(!guard.is_held());
    assert_eq!(backend.history().await, [Event::acquired("a"), Event::lost("a")]);
}

#[tokio::test(start_paused = true)]
async fn revoke_tells_every_holder_at_once_and_passes_the_lock_on() {
    let (backend, locks) = mock();
    assert!(!backend.revoke("a"));
    let one = locks.lock("a").shared().await.unwrap();
    let other = Locks::new(backend.clone()).lock("a").shared().await.unwrap();
    let writer = start(locks.lock("a"));

    assert!(backend.revoke("a"));
    assert!(!one.is_held() && !other.is_held());
    let writer = writer.await.unwrap();
    assert_fails(one.release().await, Lost, "no longer has it");
    writer.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn while_unavailable_a_try_fails_after_five_seconds_and_a_wait_after_a_lease() {
    let (backend, locks) = mock();
    backend.set_available(false);

    let began = Instant::now();
    assert_fails(locks.try_lock("a").await, Unavailable, "the memory backend is set unavailable");
    assert!((4 * SECOND..=5 * SECOND).contains(&began.elapsed()));

    let began = Instant::now();
    assert_fails(locks.lock("a").await, Unavailable, r#"lock "a""#);
    assert!((LEASE - SECOND..=LEASE).contains(&began.elapsed()));
    assert_fails(locks.lock("a").timeout(SECOND).await, Unavailable, r#"lock "a""#);
}

#[tokio::test(start_paused = true)]
async fn a_holder_survives_a_short_outage_and_not_a_long_one() {
    let (backend, locks) = mock();
    let guard = locks.lock("a").await.unwrap();
    for (outage, survives) in [(LEASE / 2, true), (LEASE, false)] {
        backend.set_available(false);
        sleep(outage).await;
        backend.set_available(true);
        sleep(LEASE).await;
        assert_eq!(guard.is_held(), survives);
    }
    assert_eq!(backend.history().await, [Event::acquired("a"), Event::lost("a")]);
}

#[tokio::test(start_paused = true)]
async fn history_keeps_the_last_ten_thousand_events() {
    let (backend, locks) = mock();
    for name in 0..=5_000 {
        locks.lock(name.to_string()).await.unwrap().release().await.unwrap();
    }
    let history = backend.history().await;
    assert_eq!(history.len(), 10_000);
    assert_eq!((&history[0], &history[9_999]), (&Event::acquired("1"), &Event::released("5000")));
}

#[tokio::test]
async fn the_memory_url_is_one_table_and_a_new_backend_is_another() {
    let name = "a name that no other test gives the process's table";
    let _guard = tenure::connect("memory://").await.unwrap().lock(name).await.unwrap();
    assert!(is_taken(&tenure::connect("memory://").await.unwrap(), name).await);
    assert!(!is_taken(&Locks::new(MemoryBackend::new()), name).await);
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_tries_lets_other_tasks_run() {
    let (_, locks) = mock();
    tokio::spawn(locks.lock("a").await.unwrap().release());
    for _ in 0..10_000 {
        if locks.try_lock("a").await.unwrap().is_some() {
            return;
        }
    }
    panic!("the holder's task never ran");
}
