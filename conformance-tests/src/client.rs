//! One party to a case, and the steps that many cases share.

use std::time::Duration;

use tenure_core::backend::{Claim, Token};
use tenure_core::request::{Request, Wait};
use tenure_core::{DistributedLock, ErrorKind, Guard, LockInfo, Locks};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Faulty;
use crate::scene::{LONG, Scene, Window, claim};
use crate::verdict::{Stop, Verdict, ensure, presume};

/// Stands for one process.
pub(crate) struct Client<'a> {
    pub(crate) scene: &'a Scene,
    pub(crate) backend: Faulty,
    pub(crate) locks: Locks,
}

/// A grant that came straight from the backend, so nothing renews or releases it.
pub(crate) struct Grant {
    pub(crate) claim: Claim,
    pub(crate) fence: i64,
    pub(crate) ends: Window,
}

impl Grant {
    /// The holder's claim, with another lease.
    pub(crate) fn lasting(&self, lease: Duration) -> Claim {
        let mut claim = self.claim.clone();
        claim.lease = lease;
        claim
    }

    pub(crate) async fn lapse(&self) {
        sleep_until(self.ends.latest).await;
    }
}

/// Calls straight to the backend.
impl Client<'_> {
    /// Asks once, with a new token.
    pub(crate) async fn ask(&self, mut claim: Claim) -> Verdict<Option<Grant>> {
        claim.token = Token::random();
        let (fence, ends) = self.scene.timed(claim.lease, self.backend.try_acquire(&claim)).await?;
        Ok(fence.map(|fence| Grant { claim, fence, ends }))
    }

    /// Takes a lock that must be free.
    pub(crate) async fn take(&self, claim: Claim) -> Verdict<Grant> {
        self.take_as("a lock that should be free was refused", claim).await
    }

    pub(crate) async fn take_as(&self, complaint: &str, claim: Claim) -> Verdict<Grant> {
        for pause in self.scene.tries() {
            pause.await;
            if let Some(grant) = self.ask(claim.clone()).await? {
                return Ok(grant);
            }
        }
        Err(self.scene.broken_unless_lagging(complaint.into()))
    }

    /// Requires a claim to be refused, by holders whose leases outlast the case.
    pub(crate) async fn is_refused(&self, claim: Claim, complaint: &str) -> Verdict {
        ensure!(self.ask(claim).await?.is_none(), "{complaint}");
        Ok(())
    }

    pub(crate) async fn give_back(&self, grant: &Grant) -> Verdict {
        let was_held = self.backend.release(&grant.claim).await?;
        ensure!(before: grant.ends.earliest, was_held, "the holder's release was told: not yours");
        Ok(())
    }

    /// A wrapper may pass its backend's capabilities on without this method. A quorum then does without.
    pub(crate) async fn restore(&self, claim: &Claim, fence: i64) -> Verdict<bool> {
        self.backend.restore(claim, fence).await.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => Stop::NotRun(error.to_string()),
            _ => error.into(),
        })
    }

    /// Requires `claim` to be refused until `ends` and granted after it.
    pub(crate) async fn outwaits(&self, ends: Window, claim: Claim) -> Verdict<Grant> {
        let mut was_refused = false;
        // Each try halves the time left, so a few of them get close to the end.
        while let left = ends.earliest.saturating_duration_since(Instant::now())
            && left > Duration::from_millis(2)
        {
            if let Some(grant) = self.ask(claim.clone()).await? {
                let early = ends.earliest.saturating_duration_since(Instant::now());
                ensure!(early.is_zero(), "the lock was free at least {early:.1?} too early");
                presume!(was_refused, "the lease was over before it could be checked");
                return Ok(grant);
            }
            was_refused = true;
            sleep(ends.earliest.saturating_duration_since(Instant::now()) / 2).await;
        }
        presume!(was_refused, "the lease was over before it could be checked");
        sleep_until(ends.latest).await;
        self.take_as("the lock was still taken after it should have ended", claim).await
    }

    /// Waits until a lock that is being given back is free, and leaves it so.
    pub(crate) async fn sees_freed(&self, name: &str) -> Verdict {
        let is_free = async || match self.ask(claim(name, LONG)).await? {
            Some(grant) => self.give_back(&grant).await.map(|()| true),
            None => Ok(false),
        };
        self.scene.until(&format!("{name:?} is free again"), is_free).await
    }

    /// Waits until `inspect` shows what is expected, which a quorum's slowest members do late.
    pub(crate) async fn sees(
        &self,
        name: &str,
        what: &str,
        is_expected: impl Fn(Option<&LockInfo>) -> bool,
    ) -> Verdict {
        let shows = async || Ok(is_expected(self.backend.inspect(name).await?.as_ref()));
        match self.scene.until(&format!("inspect shows {what}"), shows).await {
            // Calls that passed each other can leave a member wrong for a whole lease.
            Err(Stop::Broken(what)) => Err(self.scene.broken_unless_lagging(what)),
            verdict => verdict,
        }
    }

    pub(crate) async fn falls_quiet(&self) -> Verdict {
        self.scene.until("every call is answered", async || Ok(self.backend.in_flight() == 0)).await
    }
}

/// Calls through `Locks`.
impl Client<'_> {
    /// A request for the scene's lock.
    pub(crate) fn lock(&self) -> Request<Locks, Wait> {
        self.locks.lock(&self.scene.lock)
    }

    /// Waits for a lock that is free, or soon will be.
    pub(crate) async fn hold(&self, request: Request<Locks, Wait>) -> Verdict<Guard> {
        Ok(self.scene.within_patience("a free lock is granted", request).await??)
    }

    /// Starts to wait for a busy lock, and returns once the backend has said so.
    pub(crate) async fn queue(&self, request: Request<Locks, Wait>) -> Verdict<Waiter<'_>> {
        let before = self.backend.waiters_so_far();
        let waiter = Waiter { scene: self.scene, task: tokio::spawn(request.into_future()) };
        let was_told = || self.backend.waiters_so_far() > before;
        let is_answered = async || Ok(waiter.is_done() || was_told());
        self.scene.until("a waiter is answered", is_answered).await?;
        presume!(was_told(), "a waiter was not made to wait for a lock that should be busy");
        Ok(waiter)
    }
}

/// A pending `lock()`. Dropping it cancels that.
pub(crate) struct Waiter<'a> {
    scene: &'a Scene,
    task: JoinHandle<tenure_core::Result<Guard>>,
}

impl Waiter<'_> {
    pub(crate) fn is_done(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) async fn result(mut self) -> Verdict<tenure_core::Result<Guard>> {
        let result = self.scene.within_patience("the waiter gets its turn", &mut self.task).await?;
        result.map_err(|panic| Stop::Broken(panic.to_string()))
    }

    pub(crate) async fn served(self) -> Verdict<Guard> {
        Ok(self.result().await??)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
