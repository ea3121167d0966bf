//! Looking at other people's locks, and breaking them.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use tenure_core::backend::{PLACE_LIFETIME, Place};
use tenure_core::{Holder, LockInfo, LockState};

use super::exclusion::AWKWARD_NAMES;
use super::prelude::*;
use crate::client::Grant;

pub(super) const CASES: &[Case] = &[
    case!(inspect_shows_the_holder, Oversight, Inspect),
    case!(inspect_forgets_an_expired_holder, Oversight, Inspect),
    case!(inspect_counts_waiters, Oversight, Inspect, Fair),
    case!(inspect_forgets_a_dead_waiter, Oversight, Inspect, Fair),
    case!(inspect_shows_every_reader, Oversight, Inspect, Shared),
    case!(a_foreign_holder_is_shown_and_left_alone, Oversight, Inspect).with(Hook::ForeignHold),
    case!(list_takes_its_prefix_literally, Oversight, List),
    case!(list_shows_every_held_lock_and_no_other, Oversight, List),
    case!(list_skips_no_lock_while_others_are_released, Oversight, List),
    case!(a_holder_that_is_forced_out_is_told_first, ToldFirst, ForceRelease),
    case!(a_revoked_lock_stays_taken_until_it_is_let_go, ToldFirst, ForceRelease),
    case!(a_revoked_lock_ends_with_its_lease, Expiry, ForceRelease),
    case!(force_release_now_passes_the_lock_on, Oversight, ForceRelease),
    case!(force_release_ends_a_min_hold, Oversight, ForceRelease, MinHold),
    case!(force_release_reaches_every_reader, Oversight, ForceRelease, Shared),
];

async fn inspect_shows_the_holder(scene: &Scene) -> Verdict {
    const LABEL: &str = "night shift: 订单 {1}|\"2\"\n";
    let [a, b] = scene.clients().await?;
    ensure!(b.locks.inspect(&scene.lock).await?.is_none(), "inspect shows a lock never taken");
    let guard = a.hold(a.lock().label(LABEL)).await?;
    b.sees(&scene.lock, "the name, mode, label, fence and time left", |info| {
        matches!(holders(info, Mode::Exclusive), [holder]
            if holder.label == LABEL
                && holder.fence == guard.fence()
                && (LONG / 2..=LONG).contains(&holder.remaining)
                && !(holder.released || holder.revoked))
            && info.is_some_and(|info| info.name == scene.lock && info.waiters == 0)
    })
    .await?;
    guard.release().await?;
    b.sees(&scene.lock, "nothing after a release", |info| info.is_none()).await
}

async fn inspect_forgets_an_expired_holder(scene: &Scene) -> Verdict {
    let [a] = scene.clients().await?;
    a.take(scene.claim(scene.short / 4)).await?.lapse().await;
    a.sees(&scene.lock, "nothing after an expiry", |info| info.is_none()).await
}

async fn inspect_counts_waiters(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    let mut waiters = vec![b.queue(b.lock()).await?, a.queue(a.lock()).await?];
    loop {
        let count = waiters.len();
        let counted = |info: Option<&LockInfo>| info.is_some_and(|info| info.waiters == count);
        b.sees(&scene.lock, &format!("{count} waiters"), counted).await?;
        if waiters.pop().is_none() {
            return Ok(guard.release().await?);
        }
    }
}

async fn inspect_forgets_a_dead_waiter(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    // It is alone, or behind one who goes on asking.
    let forgets = async |alive: usize| {
        let name = scene.name(alive);
        let guard = a.hold(a.locks.lock(&name)).await?;
        let _alive = try_join_all((0..alive).map(|_| b.queue(b.locks.lock(&name)))).await?;
        b.backend.enqueue(&claim(&name, LONG), Place::new(1, None)).await?;
        sleep(PLACE_LIFETIME).await;
        let is_counted = |info: Option<&LockInfo>| info.is_some_and(|info| info.waiters == alive);
        a.sees(&name, &format!("{alive} waiters"), is_counted).await?;
        Ok(guard.release().await?)
    };
    try_join_all([0, 1].map(forgets)).await.map(drop)
}

async fn inspect_shows_every_reader(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let first = a.hold(a.lock().shared().label("first")).await?;
    let second = b.hold(b.lock().shared().label("second")).await?;
    a.sees(&scene.lock, "both readers, oldest first", |info| {
        holders(info, Mode::Shared).iter().map(|holder| &holder.label).eq(["first", "second"])
    })
    .await?;
    first.release().await?;
    Ok(second.release().await?)
}

async fn a_foreign_holder_is_shown_and_left_alone(scene: &Scene) -> Verdict {
    let [a] = scene.clients().await?;
    let foreign = scene.foreign_hold(&scene.lock).await?;
    a.sees(&scene.lock, "a foreign holder", |info| {
        info.is_some_and(|info| matches!(info.state, LockState::Foreign { .. }))
    })
    .await?;
    let forced = a.locks.force_release(&scene.lock).now().await;
    fails_with(ErrorKind::Unsupported, "forcing out a foreign holder", forced)?;
    a.backend.release(&scene.claim(LONG)).await?;
    a.is_refused(scene.claim(LONG), "a foreign holder's lock was granted").await?;
    drop(foreign);
    a.sees_freed(&scene.lock).await
}

async fn list_takes_its_prefix_literally(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let names: Vec<_> = AWKWARD_NAMES.iter().map(|name| scene.name(name)).collect();
    let grants = try_join_all(names.iter().map(|name| a.take(claim(name, LONG)))).await?;
    let prefixes = ["", "A", "a*", "a?", "a[b", "a%", "a_", "a\\", "{a}", "订"];
    let check = async |prefix: &str| {
        let prefix = scene.name(prefix);
        lists(&b, &prefix, names.iter().filter(|name| name.starts_with(&prefix))).await
    };
    try_join_all(prefixes.map(check)).await?;
    try_join_all(grants.iter().map(|grant| a.give_back(grant))).await.map(drop)
}

async fn list_shows_every_held_lock_and_no_other(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let expired = a.take(claim(&scene.name("expired"), scene.short / 4)).await?;
    a.give_back(&a.take(claim(&scene.name("released"), LONG)).await?).await?;
    let names: Vec<_> = (0..120).map(|index| scene.name(index)).collect();
    let grants = try_join_all(names.iter().map(|name| a.take(claim(name, LONG)))).await?;
    sleep_until(expired.ends.latest + scene.short / 4).await;
    lists(&b, &scene.prefix, names.iter()).await?;
    try_join_all(grants.iter().map(|grant| a.give_back(grant))).await.map(drop)
}

/// The locks of each page are released before the next is asked for, as if by a client that cleans up.
async fn list_skips_no_lock_while_others_are_released(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let takes = (0..120).map(|index| a.take(claim(&scene.name(index), LONG)));
    let (mut unseen, mut cursor) = (try_join_all(takes).await?, None);
    scene.let_stragglers_land().await;
    loop {
        let page = b.backend.list(&scene.prefix, cursor.as_deref()).await?;
        let is_shown = |grant: &mut Grant| page.locks.iter().any(|it| it.name == *grant.claim.name);
        let shown: Vec<_> = unseen.extract_if(.., is_shown).collect();
        try_join_all(shown.iter().map(|grant| a.give_back(grant))).await?;
        cursor = page.next;
        if cursor.is_none() {
            ensure!(unseen.is_empty(), "list skipped {} locks that were held", unseen.len());
            return Ok(());
        }
    }
}

async fn a_holder_that_is_forced_out_is_told_first(scene: &Scene) -> Verdict {
    // A holder that gets no notice is the hard case: only its next renewal tells it.
    let (a, [b]) = (scene.deaf_client().await?, scene.clients().await?);
    let guard = a.hold(a.lock().lease(scene.short * 2)).await?;
    let waiter = b.queue(b.lock()).await?;
    presume!(b.locks.force_release(&scene.lock).await?, "force_release found no holder");

    let next = waiter.served().await?;
    ensure!(!guard.is_held(), "the next holder got in while the guard was still held");
    fails_with(ErrorKind::Lost, "the release of a revoked lock", guard.release().await)?;
    Ok(next.release().await?)
}

async fn a_revoked_lock_stays_taken_until_it_is_let_go(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    ensure!(!b.locks.force_release(&scene.lock).await?, "force_release found a free lock held");
    scene.let_stragglers_land().await;
    let grant = a.take(scene.claim(LONG)).await?;
    scene.let_stragglers_land().await;
    ensure!(b.locks.force_release(&scene.lock).await?, "force_release found no holder");

    ensure!(!a.backend.extend(&grant.claim).await?, "a revoked holder could renew");
    scene.let_stragglers_land().await;
    b.is_refused(scene.claim(LONG), "the lock passed on before its holder let go").await?;
    ensure!(unless_lagging: scene, !a.backend.release(&grant.claim).await?, "a revoked lock was released as if held");
    b.sees_freed(&scene.lock).await
}

async fn a_revoked_lock_ends_with_its_lease(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let grant = a.take(scene.claim(scene.short)).await?;
    b.locks.force_release(&scene.lock).await?;
    ensure!(!a.backend.extend(&grant.lasting(LONG)).await?, "a revoked holder could renew");
    b.give_back(&b.outwaits(grant.ends, scene.claim(LONG)).await?).await
}

async fn force_release_now_passes_the_lock_on(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let grant = a.take(scene.claim(LONG)).await?;
    let waiter = b.queue(b.lock()).await?;
    ensure!(a.locks.force_release(&scene.lock).now().await?, "force_release found no holder");
    let forced = Instant::now();

    let next = waiter.served().await?;
    scene.at_once(forced, "the waiter got a deleted lock")?;
    ensure!(next.fence() > grant.fence, "fence {} was granted after {}", next.fence(), grant.fence);
    ensure!(!a.backend.extend(&grant.claim).await?, "a deleted holder could renew");
    Ok(next.release().await?)
}

async fn force_release_ends_a_min_hold(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    a.hold(a.lock().min_hold(LONG)).await?.release().await?;
    if scene.capabilities.has(Capability::Inspect) {
        b.sees(
            &scene.lock,
            "a holder that has let go",
            |info| matches!(holders(info, Mode::Exclusive), [holder] if holder.released),
        )
        .await?;
    }
    ensure!(b.locks.force_release(&scene.lock).await?, "force_release found no holder");
    b.sees_freed(&scene.lock).await
}

async fn force_release_reaches_every_reader(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let reader = || a.take(scene.claim_as(Mode::Shared, LONG));
    let readers = [reader().await?, reader().await?];
    scene.let_stragglers_land().await;
    ensure!(b.locks.force_release(&scene.lock).await?, "force_release found no holder");
    if scene.capabilities.has(Capability::Inspect) {
        b.sees(&scene.lock, "two revoked readers", |info| {
            matches!(holders(info, Mode::Shared), [one, other] if one.revoked && other.revoked)
        })
        .await?;
    }
    for reader in &readers {
        ensure!(!a.backend.extend(&reader.claim).await?, "a revoked reader could renew");
        b.is_refused(scene.claim(LONG), "the lock passed on before every reader let go").await?;
        a.backend.release(&reader.claim).await?;
    }
    b.sees_freed(&scene.lock).await
}

/// The holders, if the lock is held in this mode.
fn holders(info: Option<&LockInfo>, expected: Mode) -> &[Holder] {
    match info.map(|info| &info.state) {
        Some(LockState::Held { mode, holders }) if *mode == expected => holders,
        _ => &[],
    }
}

async fn lists(client: &Client<'_>, prefix: &str, held: impl Iterator<Item = &String>) -> Verdict {
    let listed: BTreeSet<_> =
        client.locks.list(prefix).map_ok(|info| info.name).try_collect().await?;
    let held: BTreeSet<_> = held.cloned().collect();
    let (missing, extra): (Vec<_>, Vec<_>) =
        (held.difference(&listed).collect(), listed.difference(&held).collect());
    ensure!(missing.is_empty(), "list({prefix:?}) leaves out {missing:?}");
    // A quorum's slowest members may still show a lock that has ended.
    ensure!(unless_lagging: client.scene, extra.is_empty(), "list({prefix:?}) also shows {extra:?}");
    Ok(())
}
