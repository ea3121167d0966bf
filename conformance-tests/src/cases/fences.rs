//! The numbers that let a resource refuse a former holder.

use std::cell::Cell;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(fences_rise_after_a_release_and_after_an_expiry, Fenced),
    case!(fences_rise_after_a_name_was_idle, Fenced),
    case!(fences_rise_in_the_order_of_racing_grants, Fenced),
    case!(a_fence_is_never_below_the_floor, Fenced),
];

async fn fences_rise_after_a_release_and_after_an_expiry(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let mut last = 0;
    for (client, lapses) in [(&a, false), (&a, false), (&b, true), (&a, true), (&b, false)] {
        let grant = client.take(scene.claim(if lapses { scene.short / 4 } else { LONG })).await?;
        ensure!((1..1 << 53).contains(&grant.fence), "fence {} is out of range", grant.fence);
        ensure!(grant.fence > last, "fence {} was granted after {last}", grant.fence);
        last = grant.fence;
        if lapses { grant.lapse().await } else { client.give_back(&grant).await? }
    }
    Ok(())
}

/// A store that sweeps idle names away must not forget their fences. Only on a paused clock is there time
/// to wait for a sweep that is rare.
async fn fences_rise_after_a_name_was_idle(scene: &Scene) -> Verdict {
    let [a] = scene.clients().await?;
    let is_paused = scene.capabilities.has(Capability::TokioClock);
    let first = a.take(scene.claim(scene.short / 4)).await?;
    sleep_until(first.ends.latest + Duration::from_secs(if is_paused { 120 } else { 3 })).await;
    let next = a.take(scene.claim(LONG)).await?;
    ensure!(next.fence > first.fence, "fence {} was granted after {}", next.fence, first.fence);
    a.give_back(&next).await
}

/// A fence that is drawn before the name is held goes stale if a whole hold fits in between. So
/// holds are as brief as can be, and nobody waits.
async fn fences_rise_in_the_order_of_racing_grants(scene: &Scene) -> Verdict {
    let clients: [_; 4] = scene.clients().await?;
    let (last, end) = (Cell::new(0), Instant::now() + scene.short * 4);
    let race = async |client: &Client<'_>| {
        for _ in 0..150 {
            if let Some(grant) = client.ask(scene.claim(LONG)).await? {
                let (fence, last) = (grant.fence, last.replace(grant.fence));
                ensure!(fence > last, "fence {fence} was granted after {last}");
                client.give_back(&grant).await?;
            }
            if Instant::now() >= end {
                break;
            }
        }
        Ok(())
    };
    try_join_all(clients.iter().map(race)).await?;
    ensure!(unless_lagging: scene, last.get() > 0, "none of the racing claims was ever granted");
    Ok(())
}

/// A quorum relies on this to bring its members into step.
async fn a_fence_is_never_below_the_floor(scene: &Scene) -> Verdict {
    /// Ten seconds, where fences count microseconds.
    const STEP: i64 = 10_000_000;
    let [a, b] = scene.clients().await?;
    let first = a.take(scene.claim(LONG)).await?;
    let mut repeat = first.claim.clone();
    repeat.fence_floor = first.fence + STEP;
    let raised = a.backend.try_acquire(&repeat).await?.unwrap_or_default();
    ensure!(raised >= repeat.fence_floor, "a repeat's fence {raised} is below its floor");
    a.give_back(&first).await?;

    let mut last = raised;
    for floor in [0, raised + STEP, 0] {
        let mut claim = scene.claim(LONG);
        claim.fence_floor = floor;
        let grant = b.take(claim).await?;
        ensure!(grant.fence >= floor, "fence {} is below its floor {floor}", grant.fence);
        ensure!(grant.fence > last, "fence {} was granted after {last}", grant.fence);
        last = grant.fence;
        b.give_back(&grant).await?;
    }
    Ok(())
}
