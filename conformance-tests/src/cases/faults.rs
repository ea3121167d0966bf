//! Outages, and calls that are lost, late or repeated.

use futures_util::TryStreamExt;
use tenure_core::backend::{Force, Place, REQUEST_LIMIT, Token};
use tokio::time::timeout;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(a_store_that_is_down_gives_no_answers, BusyLostDown).with(Hook::StrandedClient),
    case!(contention_survives_random_faults, OneHolder),
    case!(a_grant_that_arrives_too_late_gives_no_dead_guard, OneHolder),
    case!(an_outage_during_a_wait_is_not_a_timeout, BusyLostDown),
    case!(a_lost_or_repeated_acquire_still_gives_a_guard, Idempotent),
    case!(a_release_whose_reply_is_lost_succeeds, Idempotent),
    case!(a_release_outlasts_an_outage, NothingLeftBehind),
];

async fn a_store_that_is_down_gives_no_answers(scene: &Scene) -> Verdict {
    async fn is_unanswered(
        what: &str,
        call: impl Future<Output = tenure_core::Result<impl std::fmt::Debug>>,
    ) -> Verdict {
        let Ok(answer) = timeout(REQUEST_LIMIT, call).await else { return Ok(()) };
        fails_with(ErrorKind::Unavailable, &format!("with the store down, {what}"), answer)
    }

    let a = scene.stranded_client().await?;
    let (backend, name, claim) = (&a.backend, &scene.lock, || scene.claim(LONG));
    let has = |capability| scene.capabilities.has(capability);
    macro_rules! unanswered {
        ($method:ident($($argument:expr),*) $(if $capability:ident)?) => {
            async {
                $(if !has(Capability::$capability) { return Ok(()); })?
                is_unanswered(stringify!($method), backend.$method($($argument),*)).await
            }
        };
    }
    tokio::try_join!(
        unanswered!(try_acquire(&claim())),
        unanswered!(enqueue(&claim(), Place::new(1, None))),
        unanswered!(extend(&claim())),
        unanswered!(release(&claim())),
        unanswered!(hold_on(&claim()) if MinHold),
        unanswered!(swap_token(&claim(), Token::random()) if HandOver),
        unanswered!(inspect(name) if Inspect),
        async {
            let listing = a.locks.list(name).try_collect::<Vec<_>>();
            if has(Capability::List) { is_unanswered("list", listing).await } else { Ok(()) }
        },
        async {
            let restored = timeout(REQUEST_LIMIT, a.restore(&claim(), 1)).await;
            ensure!(
                !matches!(restored, Ok(Ok(_))),
                "with the store down, restore gave {restored:?}"
            );
            Ok(())
        },
        unanswered!(force_release(name, Force::Revoke) if ForceRelease),
        async {
            let wait = a.lock().timeout(scene.short);
            let result = scene.within_patience("a wait with a timeout ends", wait).await?;
            fails_with(ErrorKind::Unavailable, "with the store down, a wait", result)
        },
    )
    .map(drop)
}

async fn contention_survives_random_faults(scene: &Scene) -> Verdict {
    let clients: [_; 3] = scene.clients().await?;
    for (client, index) in clients.iter().zip(0..) {
        client.backend.inject_at_random(scene.seed() ^ index, 0.3, scene.short / 20);
    }
    Referee::contest(&clients, &[Mode::Exclusive; 2], 6).await?;
    clients[0].backend.inject_at_random(0, 0.0, Duration::ZERO);
    clients[0].sees_freed(&scene.lock).await
}

async fn a_grant_that_arrives_too_late_gives_no_dead_guard(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let mut reply = a.backend.stall_reply(Call::Acquire);
    let late = a.locks.try_lock(&scene.lock).lease(scene.short).into_future();
    let rival = async {
        reply.reached().await;
        let guard = b.hold(b.lock()).await;
        drop(reply);
        guard
    };
    let (late, rival) = tokio::join!(late, scene.within_patience("the rival has the lock", rival));
    let rival = rival??;
    ensure!(late?.is_none(), "a grant that had expired on its way became a guard");
    Ok(rival.release().await?)
}

async fn an_outage_during_a_wait_is_not_a_timeout(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    // Long enough for the waiter to ask again.
    let waiter = b.queue(b.lock().timeout(Duration::from_secs(1) + scene.short)).await?;
    b.backend.set_available(false);
    let result = waiter.result().await?;
    b.backend.set_available(true);
    let is_unavailable = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
    presume!(is_unavailable, "a wait that ended in an outage gave {result:?}");
    guard.release().await?;
    a.sees_freed(&scene.lock).await
}

async fn a_lost_or_repeated_acquire_still_gives_a_guard(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    for fault in [Fault::LoseReply, Fault::LoseRequest, Fault::Repeat] {
        let name = scene.name(format!("{fault:?}"));
        a.backend.inject(Call::Acquire, fault);
        let guard = a.locks.try_lock(&name).await?;
        ensure!(guard.is_some(), "after {fault:?}, a client was refused its own grant");
        b.is_refused(claim(&name, LONG), "a held lock was granted again").await?;

        b.backend.inject(Call::Acquire, fault);
        let waiter = b.queue(b.locks.lock(&name)).await?;
        drop(guard);
        waiter.served().await?.release().await?;
        a.sees_freed(&name).await?;
    }
    Ok(())
}

async fn a_release_whose_reply_is_lost_succeeds(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    a.backend.inject(Call::Release, Fault::LoseReply);
    let repeat = a.backend.stall_request(Call::Release);
    let next = async {
        let guard = b.hold(b.lock()).await;
        drop(repeat);
        guard
    };
    let (released, next) = tokio::join!(guard.release(), next);
    let next = next?;
    released?;
    a.is_refused(scene.claim(LONG), "a repeated release freed the next holder's lock").await?;
    Ok(next.release().await?)
}

async fn a_release_outlasts_an_outage(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let guard = a.hold(a.lock()).await?;
    a.backend.set_available(false);
    drop(guard);
    scene
        .until("the release is tried again", async || Ok(a.backend.calls(Call::Release) > 2))
        .await?;
    a.backend.set_available(true);
    b.sees_freed(&scene.lock).await
}
