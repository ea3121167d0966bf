//! Whether this user may do all that locks need, found out by doing it.

use std::process;
use std::time::{Duration, Instant, SystemTime};

use futures_util::TryStreamExt;
use tenure::{Error, Guard, Locks, Result};
use tokio::time::sleep;

use super::{Finding, Grade};
use crate::text;

const LEASE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(5);
/// How long the trial's waiter is left in the queue.
const QUEUED: Duration = Duration::from_millis(50);
/// A waiter that nobody tells finds its grant when it next asks, which it does every second.
const UNANNOUNCED: Duration = Duration::from_millis(400);

/// `remedy` is what to say of any step that goes wrong.
pub(super) async fn check(locks: &Locks, remedy: &'static str) -> Vec<Finding> {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let name = format!("tenure-doctor:{}:{}", process::id(), time.as_nanos());
    let lock = || locks.lock(&name).lease(LEASE).timeout(PATIENCE);

    let needed = |step, outcome| needed(step, outcome, remedy);
    let useful = |step, outcome| useful(step, outcome, remedy);
    let findings = match lock().await {
        Err(error) => vec![needed("acquire", Err(error))],
        Ok(guard) => vec![
            needed("acquire", Ok(())),
            needed("extend", guard.extend(LEASE * 3).await),
            useful("inspect", locks.inspect(&name).await.and_then(|lock| saw(lock.is_some()))),
            useful("list", list(locks, &name).await),
            queue(locks, guard, lock().into_future(), remedy).await,
            useful("shared", share(|| lock().shared().into_future()).await),
        ],
    };
    let _ = locks.close().await;
    findings
}

async fn list(locks: &Locks, name: &str) -> Result<()> {
    saw(locks.list(name).try_next().await?.is_some())
}

/// A waiter that may not join the queue, or be told of its turn, still gets the lock by polling.
/// So it is not enough that this succeeds.
async fn queue(
    locks: &Locks,
    holder: Guard,
    waiter: impl Future<Output = Result<Guard>>,
    remedy: &'static str,
) -> Finding {
    const STEP: &str = "queue";
    let release = async {
        sleep(QUEUED).await;
        let lock = locks.inspect(holder.name()).await;
        holder.release().await?;
        Ok((lock.is_ok_and(|lock| lock.is_some_and(|lock| lock.waiters == 0)), Instant::now()))
    };
    let hand_over = async {
        let (heir, (was_left_out, released)) = tokio::try_join!(waiter, release)?;
        let delay = released.elapsed();
        heir.release().await.map(|()| (was_left_out, delay))
    };
    match hand_over.await {
        Ok((true, _)) => Finding::warn(STEP, "waiters poll, and are not served in order", remedy),
        Ok((_, delay)) if delay > UNANNOUNCED => {
            let fact = format!("a waiter took {} to learn of its turn", text::rounded(delay));
            Finding::warn(STEP, fact, remedy)
        }
        outcome => needed(STEP, outcome.map(drop), remedy),
    }
}

async fn share<Request>(request: impl Fn() -> Request) -> Result<()>
where
    Request: Future<Output = Result<Guard>>,
{
    let (one, other) = tokio::try_join!(request(), request())?;
    tokio::try_join!(one.release(), other.release()).map(drop)
}

fn saw(is_seen: bool) -> Result<()> {
    if is_seen { Ok(()) } else { Err(Error::unavailable("a lock that is held was not reported")) }
}

/// A step that every lock takes.
fn needed(step: &'static str, outcome: Result<()>, remedy: &'static str) -> Finding {
    match outcome {
        Ok(()) => Finding::ok(step, "works"),
        Err(error) => Finding::fail(step, error.to_string(), remedy),
    }
}

/// A step that exclusive locks can do without.
fn useful(step: &'static str, outcome: Result<()>, remedy: &'static str) -> Finding {
    let finding = needed(step, outcome, remedy);
    Finding { grade: finding.grade.min(Grade::Warn), ..finding }
}
