//! Every way of ending gives the lock back.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(dropping_a_guard_releases_it, NothingLeftBehind),
    case!(a_panic_releases_the_lock, NothingLeftBehind),
    case!(cancelling_at_any_await_releases_the_lock, NothingLeftBehind),
    case!(cancelling_a_waiter_as_its_turn_comes_releases_the_lock, NothingLeftBehind),
    case!(a_timeout_that_meets_the_grant_loses_nothing, NothingLeftBehind),
    case!(a_clean_up_does_not_overtake_a_slow_acquire, NothingLeftBehind),
    case!(close_ends_guards_and_waiters, NothingLeftBehind),
    case!(a_client_that_dies_in_mid_call_leaves_a_lease, Expiry),
];

/// More than any call or `run` takes, unless something wakes it needlessly.
const MOST_STEPS: usize = 40;

async fn dropping_a_guard_releases_it(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    drop(a.hold(a.lock()).await?);
    b.sees_freed(&scene.lock).await?;

    scene.let_stragglers_land().await;
    let guard = a.hold(a.lock()).await?;
    scene.let_stragglers_land().await;
    drop(guard);
    let again = a.locks.try_lock(&scene.lock).await?;
    ensure!(unless_lagging: scene, again.is_some(), "a client was refused the lock whose guard it had just dropped");
    drop(again);

    // Once more with a lease that would soon be renewed.
    drop(a.hold(a.lock().lease(scene.short)).await?);
    b.sees_freed(&scene.lock).await?;
    let renewals = a.backend.calls(Call::Extend);
    sleep(scene.short).await;
    ensure!(a.backend.calls(Call::Extend) == renewals, "a dropped guard was still renewed");
    Ok(())
}

async fn a_panic_releases_the_lock(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    // Unlike `panic!`, this prints nothing.
    let work = a.lock().run(async |_| -> tenure_core::Result<()> { resume_unwind(Box::new(())) });
    if let Ok(result) = AssertUnwindSafe(work).catch_unwind().await {
        result?;
    }
    b.sees_freed(&scene.lock).await
}

async fn cancelling_at_any_await_releases_the_lock(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    // So that even a backend that answers at once has awaits to be cancelled at.
    a.backend.set_round_trip(Duration::from_millis(2));
    let work = async |_| {
        sleep(Duration::from_millis(1)).await;
        Ok::<_, tenure_core::Error>(())
    };
    for steps in 1..MOST_STEPS {
        let name = scene.name(format!("cancelled at step {steps}"));
        let result = cut_short(steps, a.locks.lock(&name).run(work)).await;
        // An acquire that is still on its way would land after the look.
        a.falls_quiet().await?;
        b.sees_freed(&name).await?;
        if result.transpose()?.is_some() {
            return Ok(());
        }
    }
    Err(Stop::Suspect(format!("a `run` had not ended after {MOST_STEPS} steps")))
}

async fn cancelling_a_waiter_as_its_turn_comes_releases_the_lock(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    // This one is not polled again once it is queued, so it never takes what it is handed.
    let mut request = b.lock().into_future();
    let is_queued = async || Ok(b.backend.waiters_so_far() > 0);
    tokio::select! {
        result = &mut request => ensure!(false, "a waiter for a held lock got {result:?}"),
        queued = scene.until("a waiter is answered", is_queued) => queued?,
    }
    guard.release().await?;
    sleep(scene.short / 8).await;
    drop(request);
    a.sees_freed(&scene.lock).await
}

async fn a_timeout_that_meets_the_grant_loses_nothing(scene: &Scene) -> Verdict {
    let [a, b, c] = scene.clients().await?;
    // The release comes from a few calls before the timeout to just after it.
    let race = async |step: u32| -> Verdict {
        let name = scene.name(step);
        let guard = a.hold(a.locks.lock(&name)).await?;
        let lead = (scene.history.slowest_call() * step / 8).min(scene.short / 2);
        let release = async {
            sleep(scene.short + Duration::from_millis((step % 3).into()) - lead).await;
            guard.release().await
        };
        let timeout = scene.short + Duration::from_millis(1);
        let timed = async { b.locks.lock(&name).timeout(timeout).await.map(drop) };
        let next = async {
            sleep(scene.short / 2).await;
            c.hold(c.locks.lock(&name)).await?.release().await.map_err(Stop::from)
        };
        let (released, timed, next) = tokio::join!(release, timed, next);
        released?;
        if timed.is_err() {
            fails_with(ErrorKind::TimedOut, "a wait that ran out", timed)?;
        }
        next?;
        a.sees_freed(&name).await
    };
    try_join_all((0..12).map(race)).await.map(drop)
}

async fn a_clean_up_does_not_overtake_a_slow_acquire(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let mut acquire = a.backend.stall_request(Call::Acquire);
    tokio::select! {
        result = a.lock().into_future() => ensure!(false, "a stalled request got {result:?}"),
        () = acquire.reached() => {}
    }
    sleep(scene.short / 2).await;
    ensure!(a.backend.calls(Call::Release) == 0, "the release was sent before the acquire");
    drop(acquire);
    a.falls_quiet().await?;
    b.sees_freed(&scene.lock).await
}

async fn close_ends_guards_and_waiters(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let own = scene.name("own");
    let (guard, other) = (a.hold(a.locks.lock(&own)).await?, b.hold(b.lock()).await?);
    let waiter = a.queue(a.lock()).await?;

    a.locks.close().await?;
    ensure!(!guard.is_held(), "a guard is held after close");
    b.give_back(&b.take_as("close left a lock held", claim(&own, LONG)).await?).await?;
    fails_with(ErrorKind::Closed, "a wait during close", waiter.result().await?)?;
    fails_with(ErrorKind::Closed, "a request after close", a.lock().await)?;
    other.release().await?;
    b.sees_freed(&scene.lock).await
}

async fn a_client_that_dies_in_mid_call_leaves_a_lease(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let mut names = Vec::new();
    for steps in 1..MOST_STEPS {
        let name = scene.name(format!("dropped at step {steps}"));
        let answer = cut_short(steps, a.backend.try_acquire(&claim(&name, scene.short))).await;
        names.push(name);
        if answer.transpose()?.is_some() {
            break;
        }
    }
    sleep(scene.short).await;
    try_join_all(names.iter().map(|name| b.sees_freed(name))).await.map(drop)
}

/// Drops `future` at its `steps`th step, unless it finishes first. Each await is two steps: the
/// future starts to wait, and it is woken.
async fn cut_short<F: Future>(steps: usize, future: F) -> Option<F::Output> {
    let (mut future, mut taken) = (pin!(future), 0);
    poll_fn(|cx| {
        if taken == steps {
            return Poll::Ready(None);
        }
        let poll = future.as_mut().poll(cx).map(Some);
        taken += 2;
        if poll.is_pending() && taken > steps { Poll::Ready(None) } else { poll }
    })
    .await
}
