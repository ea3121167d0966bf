//! The trait's methods: each goes through the controls to one rule of `lock.rs`.

use tenure_core::backend::{
    Capabilities, Capability, Claim, Force, Listener, Page, Place, Token, Turn, async_trait,
};
use tenure_core::{DistributedLock, Error, LockInfo, Result};
use tokio::time::sleep;

use crate::lock::{Environment, Lock};
use crate::{Call, MemoryBackend};

impl MemoryBackend {
    /// The way to the table and back, with `step` in between.
    async fn round_trip<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.0.table.lock().env.controls.is_instant() {
            return step();
        }
        let one_way = self.0.table.lock().env.controls.latency / 2;
        let travel = async || {
            if !one_way.is_zero() {
                sleep(one_way).await;
            }
        };
        travel().await;
        if self.0.table.lock().env.controls.is_down {
            return Err(
                Error::unavailable("the memory backend is set unavailable").without_effect()
            );
        }
        let answer = step();
        travel().await;
        answer
    }

    /// A request about the claim's lock. If it is part of a `call` of the user's, it can be made to fail.
    async fn request<T>(
        &self,
        call: Option<Call>,
        claim: &Claim,
        change: impl FnOnce(&mut Lock, &mut Environment) -> T,
    ) -> Result<T> {
        let change = |lock: &mut Lock, env: &mut Environment| {
            // A waiter that gives up sends a release too.
            match call.filter(|call| *call == Call::Acquire || lock.is_held_by(claim.token)) {
                Some(call) => env.controls.admit(call, claim.token).map(|()| change(lock, env)),
                None => Ok(change(lock, env)),
            }
        };
        self.round_trip(|| self.change(&claim.name, change)).await
    }
}

#[async_trait]
impl DistributedLock for MemoryBackend {
    async fn try_acquire(&self, claim: &Claim) -> Result<Option<i64>> {
        self.request(Some(Call::Acquire), claim, |lock, env| {
            let fence = lock.try_acquire(claim, env);
            env.attempts.record((claim.clone(), fence.is_none()));
            fence
        })
        .await
    }

    async fn extend(&self, claim: &Claim) -> Result<bool> {
        self.request(Some(Call::Renew), claim, |lock, env| lock.extend(claim, env)).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool> {
        self.request(Some(Call::Release), claim, |lock, env| lock.release(claim.token, env)).await
    }

    fn capabilities(&self) -> Capabilities {
        use Capability::*;
        [Fair, Shared, Permits, MinHold, HandOver, Inspect, List, ForceRelease, TokioClock, Restore]
            .into_iter()
            .collect()
    }

    async fn enqueue(&self, claim: &Claim, place: Place) -> Result<Turn> {
        let is_first = place.arrival.is_none();
        self.request(is_first.then_some(Call::Acquire), claim, |lock, env| {
            let turn = lock.enqueue(claim, place, env);
            if is_first {
                env.attempts.record((claim.clone(), !matches!(turn, Turn::Granted(_))));
            }
            turn
        })
        .await
    }

    fn listen(&self, listener: Listener) {
        self.0.listeners.add(listener);
    }

    async fn hold_on(&self, claim: &Claim) -> Result<bool> {
        self.request(Some(Call::Release), claim, |lock, env| lock.hold_on(claim, env)).await
    }

    async fn swap_token(&self, claim: &Claim, old: Token) -> Result<bool> {
        self.request(Some(Call::Acquire), claim, |lock, env| lock.swap_token(claim, old, env)).await
    }

    async fn restore(&self, claim: &Claim, fence: i64) -> Result<bool> {
        self.request(None, claim, |lock, env| lock.restore(claim, fence, env)).await
    }

    async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        self.round_trip(|| Ok(self.with_table(|table| table.inspect(name)))).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.round_trip(|| Ok(self.with_table(|table| table.list(prefix, cursor)))).await
    }

    async fn force_release(&self, name: &str, force: Force) -> Result<bool> {
        let name = name.into();
        self.round_trip(|| match self.change(&name, |lock, _| lock.foreign_holders > 0) {
            true => Err(Force::refused_for_foreign_holder()),
            false => Ok(self.force(&name, force)),
        })
        .await
    }
}
