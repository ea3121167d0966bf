//! The queue.
//!
//! A waiter that stalls for `PLACE_LIFETIME` is rightly passed over, so a wrong order proves a
//! fault only before that much time has gone by.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tenure_core::backend::{Claim, HEARTBEAT, PLACE_LIFETIME, Place, Turn};

use super::prelude::*;
use crate::client::Waiter;

pub(super) const CASES: &[Case] = &[
    case!(dead_waiters_stop_delaying_the_rest, Fair, Fair),
    case!(a_lapsed_place_is_in_nobodys_way, Fair, Fair),
    case!(a_long_wait_keeps_its_place, Fair, Fair),
    case!(an_arrival_stamp_restores_a_place, Fair, Fair),
    case!(waiters_are_served_in_order_of_arrival, Fair, Fair),
    case!(waiters_that_give_up_delay_nobody, Fair, Fair),
    case!(try_lock_does_not_pass_a_waiter, Fair, Fair),
    case!(the_first_waiter_follows_a_dead_holder, Fair, Fair),
    case!(the_first_waiter_follows_a_min_hold, Fair, Fair, MinHold),
    case!(the_first_waiter_follows_a_foreign_holder, Fair, Fair).with(Hook::ForeignHold),
    case!(a_waiter_that_hears_nothing_finds_its_grant, Fair, Fair),
];

async fn dead_waiters_stop_delaying_the_rest(scene: &Scene) -> Verdict {
    let [a, dead, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let claims: Vec<_> = (0..20).map(|_| scene.claim(LONG)).collect();
    try_join_all(claims.iter().map(|claim| join_queue(&dead, claim, Place::new(1, None)))).await?;
    let died = Instant::now();
    let waiter = b.queue(b.lock()).await?;

    // Any sooner, and the first of them could count as a holder that froze.
    sleep_until(died + PLACE_LIFETIME * 21 / 20).await;
    guard.release().await?;
    serve_in_order(scene, Instant::now(), vec![waiter]).await
}

async fn a_lapsed_place_is_in_nobodys_way(scene: &Scene) -> Verdict {
    let [a, dead] = scene.clients().await?;
    let grant = a.take(scene.claim(LONG)).await?;
    join_queue(&dead, &scene.claim(LONG), Place::new(1, None)).await?;
    sleep(PLACE_LIFETIME * 21 / 20).await;
    a.give_back(&grant).await?;
    a.give_back(&a.take_as("a dead waiter kept try_lock out", scene.claim(LONG)).await?).await
}

async fn a_long_wait_keeps_its_place(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let start = Instant::now();
    let first = b.queue(b.lock()).await?;
    sleep(HEARTBEAT / 2).await;
    let second = a.queue(a.lock()).await?;
    // The first has just asked again, so a queue that goes by the latest request has it second.
    sleep_until(start + PLACE_LIFETIME + HEARTBEAT / 4).await;
    guard.release().await?;
    serve_in_order(scene, start, vec![first, second]).await
}

async fn an_arrival_stamp_restores_a_place(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let early = scene.claim(LONG);
    let arrival = join_queue(&b, &early, Place::new(1, None)).await?;
    let stalled = Instant::now();
    let late = a.queue(a.lock()).await?;
    sleep_until(stalled + PLACE_LIFETIME * 21 / 20).await;

    let lapses = Instant::now() + PLACE_LIFETIME;
    join_queue(&b, &early, Place::new(2, Some(arrival))).await?;
    guard.release().await?;
    let turn = b.backend.enqueue(&early, Place::new(3, Some(arrival))).await?;
    ensure!(before: lapses, matches!(turn, Turn::Granted(_)), "the earlier waiter got {turn:?}");
    b.backend.release(&early).await?;
    Ok(late.served().await?.release().await?)
}

async fn waiters_are_served_in_order_of_arrival(scene: &Scene) -> Verdict {
    let [a, b, c] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let (start, mut waiters) = (Instant::now(), Vec::new());
    for client in [&b, &c, &c, &a, &b, &a, &c, &b] {
        waiters.push(client.queue(client.lock()).await?);
    }
    guard.release().await?;
    serve_in_order(scene, start, waiters).await
}

async fn waiters_that_give_up_delay_nobody(scene: &Scene) -> Verdict {
    let [a, quitter, stayer] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let start = Instant::now();
    let front = quitter.queue(quitter.lock()).await?;
    let first = stayer.queue(stayer.lock()).await?;
    let middle = quitter.queue(quitter.lock().timeout(scene.short)).await?;
    let second = stayer.queue(stayer.lock()).await?;
    let end = quitter.queue(quitter.lock()).await?;

    fails_with(ErrorKind::TimedOut, "a wait that ran out", middle.result().await?)?;
    drop((front, end));
    guard.release().await?;
    serve_in_order(scene, start, vec![first, second]).await?;
    a.sees_freed(&scene.lock).await
}

async fn try_lock_does_not_pass_a_waiter(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let holder = a.take(scene.claim(LONG)).await?;
    // This waiter does not ask again until the rival has had its chance.
    let (waiter, lapses) = (scene.claim(LONG), Instant::now() + PLACE_LIFETIME);
    let arrival = join_queue(&b, &waiter, Place::new(1, None)).await?;
    a.give_back(&holder).await?;

    let rival = a.locks.try_lock(&scene.lock).await?;
    ensure!(before: lapses, rival.is_none(), "try_lock passed a waiter");
    let turn = b.backend.enqueue(&waiter, Place::new(2, Some(arrival))).await?;
    ensure!(before: lapses, matches!(turn, Turn::Granted(_)), "the only waiter got {turn:?}");
    ensure!(b.backend.release(&waiter).await?, "the heir's release was told: not yours");
    Ok(())
}

async fn the_first_waiter_follows_a_dead_holder(scene: &Scene) -> Verdict {
    let take = async |a: &Client<'_>, name: &str| a.take(claim(name, scene.short)).await;
    follows(scene, take, async |_, dead| Ok(dead.ends.latest)).await
}

async fn the_first_waiter_follows_a_min_hold(scene: &Scene) -> Verdict {
    let take = async |a: &Client<'_>, name: &str| a.take(claim(name, LONG)).await;
    // The end moves closer while the waiter is queued, so it has to be told again.
    follows(scene, take, async |a, grant| {
        let rest = grant.lasting(scene.short / 4);
        Ok(scene.timed(rest.lease, a.backend.hold_on(&rest)).await?.1.latest)
    })
    .await
}

async fn the_first_waiter_follows_a_foreign_holder(scene: &Scene) -> Verdict {
    let take = async |_: &Client<'_>, name: &str| scene.foreign_hold(name).await;
    follows(scene, take, async |_, foreign| {
        drop(foreign);
        Ok(Instant::now())
    })
    .await
}

async fn a_waiter_that_hears_nothing_finds_its_grant(scene: &Scene) -> Verdict {
    let ([a], b) = (scene.clients().await?, scene.deaf_client().await?);
    let guard = a.hold(a.lock()).await?;
    let waiter = b.queue(b.lock()).await?;
    guard.release().await?;
    let heartbeat = Instant::now() + HEARTBEAT;
    let guard = waiter.served().await?;
    scene.at_once(heartbeat, "past its heartbeat, the waiter got the lock")?;
    Ok(guard.release().await?)
}

/// Requires the first waiter to get a lock that ends without a release. `end` sets that in motion,
/// and returns when the lock is free at the latest.
///
/// It is done twice, since a rival's tries could be what wakes the waiter.
async fn follows<Holder>(
    scene: &Scene,
    take: impl AsyncFn(&Client<'_>, &str) -> Verdict<Holder>,
    end: impl AsyncFn(&Client<'_>, Holder) -> Verdict<Instant>,
) -> Verdict {
    let [a, b] = scene.clients().await?;
    for has_rival in [false, true] {
        let name = scene.name(if has_rival { "with a rival" } else { "alone" });
        let holder = take(&a, &name).await?;
        let lapses = Instant::now() + PLACE_LIFETIME;
        let waiter = b.queue(b.locks.lock(&name)).await?;
        let free = end(&a, holder).await?;
        while has_rival && !waiter.is_done() && Instant::now() < free + PLACE_LIFETIME {
            let rival = a.ask(claim(&name, scene.short)).await?;
            ensure!(before: lapses, rival.is_none(), "try_lock passed a waiter");
            sleep((free.saturating_duration_since(Instant::now()) / 2).max(scene.short / 200))
                .await;
        }
        let guard = waiter.served().await?;
        scene.at_once(free, "the first waiter got a lock that had ended")?;
        guard.release().await?;
    }
    Ok(())
}

/// Joins the queue of a held lock with a claim that never asks again by itself.
async fn join_queue(client: &Client<'_>, claim: &Claim, place: Place) -> Verdict<u64> {
    match client.backend.enqueue(claim, place).await? {
        Turn::Queued { arrival, .. } => Ok(arrival),
        turn => Err(Stop::Broken(format!("a waiter for a held lock got {turn:?}, and no place"))),
    }
}

/// Requires each waiter to get a lock that has just been released, in turn and without a pause.
/// They all asked after `start`.
async fn serve_in_order(scene: &Scene, start: Instant, waiters: Vec<Waiter<'_>>) -> Verdict {
    let count = waiters.len();
    let served =
        waiters.into_iter().zip(1..).map(async |(waiter, nth)| (nth, waiter.served().await));
    let mut served: FuturesUnordered<_> = served.collect();
    let (mut released, mut turn) = (Instant::now(), 1);
    while let Some((nth, guard)) = served.next().await {
        let guard = guard?;
        ensure!(
            before: start + PLACE_LIFETIME,
            nth == turn,
            "waiter {nth} of {count} was served before waiter {turn}"
        );
        scene.at_once(released, "the next waiter got a released lock")?;
        guard.release().await?;
        (released, turn) = (Instant::now(), turn + 1);
    }
    Ok(())
}
