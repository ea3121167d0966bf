//! The controls of the memory backend.

use futures_util::future::join_all;
use tenure::ErrorKind::{Lost, TimedOut, Unavailable, Unsupported};
use tenure::memory::{Call, Event, MemoryBackend};
use tenure::{LockState, Locks, Mode};
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::{
    HOUR, LEASE, MILLISECOND, SECOND, assert_elapsed, assert_fails, is_taken, mock, start,
};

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

#[tokio::test(start_paused = true)]
async fn the_third_acquire_fails_at_once_however_long_the_second_waits() {
    let (backend, locks) = mock();
    backend.fail_after(Call::Acquire, 2);
    let guard = locks.lock("a").await.unwrap();
    assert_fails(locks.lock("a").timeout(LEASE).await, TimedOut, r#"lock "a""#);

    let began = Instant::now();
    assert_fails(locks.lock("b").await, Unavailable, "told to fail");
    assert!(began.elapsed().is_zero());
    assert!(!is_taken(&locks, "b").await && locks.try_lock("b").await.unwrap().is_some());

    backend.fail_next(Call::Acquire);
    backend.fail_after(Call::Acquire, 1);
    assert_fails(locks.try_lock("c").await, Unavailable, "told to fail");
    assert_fails(locks.resume(guard.ticket()).await, Unavailable, "told to fail");
    assert!(locks.resume(guard.ticket()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_failed_renewal_loses_that_lock_at_the_end_of_its_lease_and_no_other() {
    let (backend, locks) = mock();
    backend.fail_after(Call::Renew, 2);
    let (doomed, began) = (locks.lock("a").await.unwrap(), Instant::now());
    let spared = locks.lock("b").lease(4 * LEASE).await.unwrap();

    doomed.lost().await;
    // It was renewed twice, each time after nearly a third of its lease.
    assert!((45 * SECOND..50 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
    sleep(10 * LEASE).await;
    assert!(spared.is_held());

    backend.fail_next(Call::Renew);
    assert_fails(spared.extend(LEASE).await, Unavailable, "told to fail");
}

#[tokio::test(start_paused = true)]
async fn a_failed_release_leaves_the_lock_to_its_lease() {
    let (backend, locks) = mock();
    backend.fail_next(Call::Release);
    let guard = locks.lock("a").await.unwrap();
    // Leaving the queue is no release.
    assert_fails(locks.lock("a").timeout(SECOND).await, TimedOut, r#"lock "a""#);
    assert_fails(guard.release().await, Unavailable, "told to fail");

    sleep(LEASE - 2 * SECOND).await;
    assert!(is_taken(&locks, "a").await);
    locks.lock("a").await.unwrap().release().await.unwrap();
    let history = [Event::acquired, Event::lost, Event::acquired, Event::released];
    assert_eq!(backend.history().await, history.map(|event| event("a")));
}

#[tokio::test(start_paused = true)]
async fn with_latency_a_request_takes_effect_halfway() {
    let (backend, locks) = mock();
    backend.set_latency(2 * SECOND);
    let (request, began) = (start(locks.lock("a")), Instant::now());
    sleep(SECOND - MILLISECOND).await;
    assert_eq!(backend.history().await, []);
    sleep(2 * MILLISECOND).await;
    assert_eq!(backend.history().await, [Event::acquired("a")]);
    let _guard = request.await.unwrap();
    assert_elapsed(began, 2 * SECOND);
    assert!(is_taken(&locks, "a").await);
    assert_elapsed(began, 4 * SECOND);

    backend.set_latency(HOUR);
    assert_fails(locks.try_lock("b").await, Unavailable, "did not answer");
}

#[tokio::test(start_paused = true)]
async fn attempts_show_what_was_asked_for_and_count_a_wait_once() {
    let (backend, locks) = mock();
    let _guard = locks.lock("a").lease(HOUR).label("first").await.unwrap();
    assert!(locks.try_lock("a").shared().label("second").await.unwrap().is_none());
    let wait = locks.lock("a").permits(3).label("third").timeout(LEASE);
    assert_fails(wait.await, TimedOut, r#"lock "a""#);

    let attempts = backend.attempts();
    let seen = attempts.iter().map(|it| (&*it.name, it.lease, it.mode, &*it.label, it.was_busy));
    let expected = [
        ("a", HOUR, Mode::Exclusive, "first", false),
        ("a", LEASE, Mode::Shared, "second", true),
        ("a", LEASE, Mode::Permits(3), "third", true),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert_eq!(backend.history().await, [Event::acquired("a")]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_has_just_ended_is_not_granted_the_lock_when_a_hold_is_dropped() {
    let (backend, locks) = mock();
    let other = Locks::new(backend.clone());
    for (name, waits) in [("timed out", 1), ("many timed out", 300), ("cancelled", 300)] {
        let busy = backend.hold(name);
        let wait = async |_| match name {
            "cancelled" => drop(timeout(SECOND / 2, locks.lock(name)).await.unwrap_err()),
            _ => assert_fails(locks.lock(name).timeout(SECOND / 2).await, TimedOut, name),
        };
        join_all((0..waits).map(wait)).await;
        drop(busy);

        other.try_lock(name).await.unwrap().expect(name).release().await.unwrap();
    }
    assert_eq!(backend.history().await.len(), 6);
}
