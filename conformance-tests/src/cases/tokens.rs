//! What a token can do: the holder's, a former holder's and a stranger's.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(a_former_holder_cannot_release, TokenSafe),
    case!(a_former_holder_cannot_extend, TokenSafe),
    case!(a_former_guard_is_lost_and_harmless, TokenSafe),
    case!(a_lapsed_lock_is_never_revived, TokenSafe),
    case!(a_released_lock_is_never_revived, TokenSafe),
    case!(a_repeated_acquire_is_a_grant, Idempotent),
    case!(a_repeated_release_spares_the_next_holder, Idempotent),
];

async fn a_former_holder_cannot_release(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let former = a.take(scene.claim(scene.short / 4)).await?;
    former.lapse().await;
    let present = b.take(scene.claim(LONG)).await?;

    let was_held = a.backend.release(&former.claim).await?;
    a.is_refused(scene.claim(LONG), "a former holder's release freed the lock").await?;
    ensure!(!was_held, "a former holder's release was answered as the holder's");
    b.give_back(&present).await
}

async fn a_former_holder_cannot_extend(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let former = a.take(scene.claim(scene.short / 4)).await?;
    former.lapse().await;
    let present = b.take(scene.claim(scene.short)).await?;

    ensure!(!a.backend.extend(&former.lasting(LONG)).await?, "a former holder could extend");
    a.give_back(&a.outwaits(present.ends, scene.claim(LONG)).await?).await
}

async fn a_former_guard_is_lost_and_harmless(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let released = a.hold(a.lock().lease(scene.short).no_renewal()).await?;
    let dropped = a.hold(a.lock().lease(scene.short).no_renewal()).await?;
    let present = b.hold(b.lock()).await?;

    fails_with(ErrorKind::Lost, "a former holder's extend", released.extend(LONG).await)?;
    fails_with(ErrorKind::Lost, "a former holder's release", released.release().await)?;
    drop(dropped);
    a.locks.close().await?;
    a.is_refused(scene.claim(LONG), "a former holder's release freed the lock").await?;
    Ok(present.release().await?)
}

async fn a_lapsed_lock_is_never_revived(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let lapsed = a.take(scene.claim(scene.short / 4)).await?;
    // Well past it, as a quorum's slowest members started to count after the answer.
    sleep_until(lapsed.ends.latest + scene.short / 4).await;

    ensure!(!a.backend.extend(&lapsed.lasting(LONG)).await?, "extend revived a lapsed lock");
    ensure!(unless_lagging: scene, !a.backend.release(&lapsed.claim).await?, "a lapsed lock was released as if held");
    b.give_back(&b.take(scene.claim(LONG)).await?).await
}

async fn a_released_lock_is_never_revived(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let released = a.take(scene.claim(LONG)).await?;
    a.give_back(&released).await?;

    ensure!(!a.backend.extend(&released.claim).await?, "extend revived a released lock");
    b.give_back(&b.take(scene.claim(LONG)).await?).await
}

async fn a_repeated_acquire_is_a_grant(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let first = a.take(scene.claim(LONG)).await?;
    let Some(fence) = a.backend.try_acquire(&first.claim).await? else {
        return Err(Stop::Broken("the holder's own token was told that the lock is busy".into()));
    };
    ensure!(fence >= first.fence, "the repeat's fence {fence} is below {}", first.fence);

    a.give_back(&first).await?;
    let next = b.take_as("one release did not undo a repeated acquire", scene.claim(LONG)).await?;
    ensure!(next.fence > fence, "fence {} was granted after {fence}", next.fence);
    b.give_back(&next).await
}

async fn a_repeated_release_spares_the_next_holder(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let first = a.take(scene.claim(LONG)).await?;
    a.give_back(&first).await?;
    let next = b.take(scene.claim(LONG)).await?;

    a.backend.release(&first.claim).await?;
    a.is_refused(scene.claim(LONG), "a repeated release freed the next holder's lock").await?;
    b.give_back(&next).await
}
