//! Passing a held lock to another process.

use tenure_core::Ticket;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(a_ticket_carries_a_lock_to_another_client, HandOver, HandOver),
    case!(a_ticket_resumes_once, HandOver, HandOver),
    case!(racing_resumes_give_one_guard, HandOver, HandOver),
    case!(a_guard_that_was_resumed_elsewhere_is_harmless, HandOver, HandOver),
    case!(a_ticket_ends_with_its_lock, HandOver, HandOver),
    case!(a_resume_whose_reply_is_lost_still_gives_a_guard, Idempotent, HandOver),
    case!(a_resumed_lock_has_a_fresh_lease, Expiry, HandOver),
    case!(a_resumed_reader_leaves_the_others_alone, HandOver, HandOver, Shared),
];

async fn a_ticket_carries_a_lock_to_another_client(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let (lease, text) = (guard.lease(), guard.detach().to_string());
    ensure!(!lease.is_held(), "a detached guard's lease is still held");
    a.locks.close().await?;
    a.is_refused(scene.claim(LONG), "a detached lock was free").await?;
    let damaged = text[..text.len() - 2].parse::<Ticket>();
    fails_with(ErrorKind::InvalidInput, "a damaged ticket", damaged)?;

    let resumed = b.locks.resume(text.parse()?).await?;
    ensure!(resumed.fence() == lease.fence(), "the fence changed with the holder");
    a.is_refused(scene.claim(LONG), "a resumed lock was free").await?;
    resumed.release().await?;
    a.give_back(&a.take(scene.claim(LONG)).await?).await
}

async fn a_ticket_resumes_once(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let ticket = a.hold(a.lock()).await?.detach();
    let guard = b.locks.resume(ticket.clone()).await?;
    for client in [&a, &b] {
        fails_with(ErrorKind::Lost, "a second resume", client.locks.resume(ticket.clone()).await)?;
    }
    Ok(guard.release().await?)
}

/// On a quorum the racers may split the members, and then none of them wins.
async fn racing_resumes_give_one_guard(scene: &Scene) -> Verdict {
    let clients @ [a, _] = &scene.clients().await?;
    let race = async |name: String| {
        let ticket = a.hold(a.locks.lock(name)).await?.detach();
        scene.let_stragglers_land().await;
        let resumes = clients.iter().map(|client| client.locks.resume(ticket.clone()));
        let results = futures_util::future::join_all(resumes).await;
        let (guards, losers): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
        ensure!(guards.len() <= 1, "one ticket became {} guards", guards.len());
        ensure!(unless_lagging: scene, !guards.is_empty(), "neither of two racing resumes got the lock: {losers:?}");
        losers.into_iter().try_for_each(|lost| fails_with(ErrorKind::Lost, "a second resume", lost))
    };
    try_join_all((0..5).map(|index| race(scene.name(index)))).await?;
    try_join_all(clients.iter().map(|client| client.locks.close())).await?;
    Ok(())
}

async fn a_guard_that_was_resumed_elsewhere_is_harmless(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let ticket = guard.ticket();
    ensure!(!guard.is_held(), "a guard is held although its ticket is out");
    let resumed = b.locks.resume(ticket).await?;
    drop(guard);
    a.locks.close().await?;
    a.is_refused(scene.claim(LONG), "the former guard's release freed the lock").await?;
    Ok(resumed.release().await?)
}

async fn a_ticket_ends_with_its_lock(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let released = a.hold(a.lock()).await?.ticket();
    b.sees_freed(&scene.lock).await?;
    fails_with(ErrorKind::Lost, "a released lock's ticket", b.locks.resume(released).await)?;

    let lapsed = a.hold(a.lock().lease(scene.short)).await?.detach();
    let next = b.hold(b.lock()).await?;
    fails_with(ErrorKind::Lost, "a lapsed lock's ticket", a.locks.resume(lapsed).await)?;
    Ok(next.release().await?)
}

async fn a_resume_whose_reply_is_lost_still_gives_a_guard(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let ticket = a.hold(a.lock()).await?.detach();
    b.backend.inject(Call::Acquire, Fault::LoseReply);
    Ok(b.locks.resume(ticket).await?.release().await?)
}

async fn a_resumed_lock_has_a_fresh_lease(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let old = a.take(scene.claim(scene.short)).await?;
    let new = scene.claim(scene.short * 2);
    let swap = b.backend.swap_token(&new, old.claim.token);
    let (swapped, ends) = scene.timed(new.lease, swap).await?;
    ensure!(before: old.ends.earliest, swapped, "the holder's token could not be swapped");
    ensure!(!a.backend.extend(&old.lasting(LONG)).await?, "the old token can still extend");
    a.give_back(&a.outwaits(ends, scene.claim(LONG)).await?).await
}

async fn a_resumed_reader_leaves_the_others_alone(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let other = a.hold(a.lock().shared()).await?;
    let resumed = b.locks.resume(a.hold(a.lock().shared()).await?.detach()).await?;
    let third = b.take_as("a resumed reader excludes others", scene.claim_as(Mode::Shared, LONG));
    b.give_back(&third.await?).await?;
    resumed.release().await?;
    other.release().await?;
    b.give_back(&b.take(scene.claim(LONG)).await?).await
}
