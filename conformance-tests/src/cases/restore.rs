//! Putting a quorum's lock back on a member that lacks it.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(a_restored_lock_is_held_with_its_own_fence, Fenced, Restore, Inspect),
    case!(restore_leaves_another_holder_alone, OneHolder, Restore),
    case!(restore_does_not_undo_a_revocation, ToldFirst, Restore, ForceRelease),
];

async fn a_restored_lock_is_held_with_its_own_fence(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let earlier = b.take(scene.claim(LONG)).await?;
    b.give_back(&earlier).await?;
    // The other members' fences may be behind this one's, or ahead of them.
    for fence in [earlier.fence, earlier.fence + 10_000_000] {
        let claim = scene.claim(LONG);
        for _ in 0..2 {
            ensure!(a.restore(&claim, fence).await?, "the lock was not restored");
        }
        b.is_refused(scene.claim(LONG), "a restored lock was free").await?;
        let info = b.backend.inspect(&scene.lock).await?;
        let fences: Vec<_> =
            info.iter().flat_map(|info| info.holders()).map(|it| it.fence).collect();
        ensure!(fences == [fence], "fence {fence} was restored as {fences:?}");
        ensure!(a.backend.release(&claim).await?, "a restored lock was not its token's");

        let next = b.take(scene.claim(LONG)).await?;
        ensure!(next.fence > fence, "fence {} was granted after {fence}", next.fence);
        b.give_back(&next).await?;
    }
    Ok(())
}

async fn restore_leaves_another_holder_alone(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let grant = b.take(scene.claim(LONG)).await?;
    let restored = a.restore(&scene.claim(LONG), grant.fence).await?;
    ensure!(!restored, "a lock was restored over another holder");
    b.give_back(&grant).await
}

async fn restore_does_not_undo_a_revocation(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let grant = a.take(scene.claim(LONG)).await?;
    b.locks.force_release(&scene.lock).await?;
    let restored = a.restore(&grant.claim, grant.fence).await?;
    ensure!(!restored && !a.backend.extend(&grant.claim).await?, "a revoked lock was restored");
    Ok(a.backend.release(&grant.claim).await.map(drop)?)
}
