//! A small store that can do everything, and gets one thing wrong on request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenure_core::backend::{
    Batch, Capabilities, Capability, Claim, Force, HEARTBEAT, PLACE_LIFETIME, Page, Place, Token,
    Turn, async_trait,
};
use tenure_core::{DistributedLock, Error, Holder, LockInfo, LockState, Mode, Result};
use tokio::time::{Instant, sleep};

use crate::Flaw::{self, *};

const FOR_EVER: Duration = Duration::from_secs(1 << 30);

#[derive(Clone)]
pub(crate) struct Store {
    flaw: u8,
    pub(crate) is_down: bool,
    locks: Arc<Mutex<BTreeMap<String, Lock>>>,
    latency: Arc<Mutex<SmallRng>>,
}

#[derive(Default)]
struct Lock {
    holders: Vec<Entry>,
    /// By arrival: who waits, and when the place lapses.
    queue: BTreeMap<u64, (Token, Instant)>,
    last_fence: i64,
    last_arrival: u64,
}

#[derive(Clone)]
struct Entry {
    claim: Claim,
    fence: i64,
    expires: Instant,
    released: bool,
    revoked: bool,
}

impl Store {
    pub(crate) fn new(flaw: u8) -> Self {
        let latency = Arc::new(Mutex::new(SmallRng::seed_from_u64(1)));
        Self { flaw, is_down: false, locks: Arc::default(), latency }
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == flaw as u8
    }

    /// One round trip, with one atomic step in the middle. Some take far longer than others.
    async fn step<T>(&self, name: &str, step: impl FnOnce(&mut Lock) -> T) -> Result<T> {
        if self.is_down {
            return Err(Error::unavailable("connection refused"));
        }
        let is_slow = self.latency.lock().random_ratio(1, 8);
        sleep(Duration::from_millis(if is_slow { 20 } else { 1 })).await;
        let output = {
            let name = if self.has(FoldsCase) { name.to_lowercase() } else { name.to_owned() };
            let mut locks = self.locks.lock();
            let lock = locks.entry(name).or_default();
            self.expire(lock);
            step(lock)
        };
        sleep(Duration::from_millis(1)).await;
        Ok(output)
    }

    fn expire(&self, lock: &mut Lock) {
        let (now, held) = (Instant::now(), lock.holders.len());
        let last = lock.holders.iter().map(|holder| holder.expires).max().unwrap_or(now);
        let shared = self.has(ReadersShareOneExpiry).then_some(last);
        lock.holders.retain(|holder| shared.unwrap_or(holder.expires) > now);
        lock.queue.retain(|_, (_, lapses)| *lapses > now || self.has(KeepsDeadWaiters));
        if self.has(FenceResetsOnExpiry) && lock.holders.len() < held {
            lock.last_fence = 0;
        }
    }

    fn end_of(&self, claim: &Claim) -> Instant {
        let seconds = claim.lease.as_secs_f64();
        Instant::now()
            + match () {
                () if self.has(RoundsLeaseUp) => Duration::from_secs_f64(seconds.ceil()),
                () if self.has(RoundsLeaseDown) => Duration::from_secs_f64(seconds.floor()),
                () if self.has(LeaseOverflows) && claim.lease.as_millis() > i32::MAX as u128 => {
                    Duration::from_millis(50)
                }
                () if self.has(LeaseEndsEarly) => claim.lease.mul_f64(0.9),
                () => claim.lease,
            }
    }

    fn has_room(&self, lock: &Lock, claim: &Claim) -> bool {
        let limit = |claim: &Claim| match claim.mode {
            Mode::Permits(permits) if self.has(OnePermitTooMany) => permits + 1,
            mode => mode.limit(),
        };
        let limits = lock.holders.iter().map(|holder| limit(&holder.claim));
        let limits = limits.filter(|_| !self.has(IgnoresHoldersLimits));
        let is_first = lock.queue.values().next().is_none_or(|(first, _)| *first == claim.token);
        let may_pass = self.has(IgnoresQueue)
            || self.has(TryPassesQueue)
                && !lock.queue.values().any(|(each, _)| *each == claim.token)
            || self.has(ReadersPassQueue) && claim.mode == Mode::Shared;
        lock.holders.len() < limits.fold(limit(claim), u32::min) as usize && (is_first || may_pass)
    }

    fn draw_fence(&self, lock: &mut Lock, claim: &Claim) -> i64 {
        let floor = if self.has(IgnoresFenceFloor) { 0 } else { claim.fence_floor };
        lock.last_fence = floor.max(lock.last_fence + 1);
        lock.last_fence
    }

    fn grant(&self, lock: &mut Lock, claim: &Claim, fence: Option<i64>) -> i64 {
        let fence = fence.unwrap_or_else(|| self.draw_fence(lock, claim));
        let expires =
            if self.has(SetsThenExpires) { Instant::now() + FOR_EVER } else { self.end_of(claim) };
        lock.queue.retain(|_, (token, _)| *token != claim.token);
        lock.holders.push(Entry {
            claim: claim.clone(),
            fence,
            expires,
            released: false,
            revoked: false,
        });
        fence
    }

    fn acquire(&self, lock: &mut Lock, claim: &Claim, drawn: Option<i64>) -> Option<i64> {
        if lock.holder(claim.token).is_some() && !self.has(RepeatIsBusy) {
            let fence = self.draw_fence(lock, claim);
            lock.holder(claim.token)?.fence = fence;
            return Some(fence);
        }
        if self.has_room(lock, claim) {
            return Some(self.grant(lock, claim, drawn));
        }
        if self.has(RefusalResetsExpiry) {
            lock.holders.iter_mut().for_each(|holder| holder.expires = self.end_of(claim));
        }
        None
    }
}

impl Lock {
    fn holder(&mut self, token: Token) -> Option<&mut Entry> {
        let mut holders = self.holders.iter_mut();
        holders.find(|each| each.claim.token == token && !each.released && !each.revoked)
    }

    fn info(&self, name: &str, waiters: usize) -> Option<LockInfo> {
        let holders = self.holders.iter().map(|entry| {
            let left = entry.expires.saturating_duration_since(Instant::now());
            let mut holder = Holder::new(&*entry.claim.label, entry.fence, left);
            (holder.released, holder.revoked) = (entry.released, entry.revoked);
            holder
        });
        let limit = self.holders.iter().map(|holder| holder.claim.mode.limit()).min()?;
        let state = LockState::Held { mode: Mode::from_limit(limit), holders: holders.collect() };
        Some(LockInfo::new(name, state, waiters))
    }
}

#[async_trait]
impl DistributedLock for Store {
    async fn run_batch(&self, batch: &Batch) {
        let (operations, answered) = (batch.operations(), &Mutex::new(0..));
        let runs = operations.iter().enumerate().map(|(index, operation)| async move {
            let answer = operation.run(self).await;
            let position = answered.lock().next().unwrap();
            batch.answer(if self.has(AnswersBatchAsItEnds) { position } else { index }, answer);
        });
        join_all(runs.collect::<Vec<_>>()).await;
    }

    async fn try_acquire(&self, claim: &Claim) -> Result<Option<i64>> {
        let name = &claim.name;
        if self.has(OutageIsBusy) && self.is_down {
            return Ok(None);
        }
        if self.has(ChecksThenSets) && self.step(name, |lock| self.has_room(lock, claim)).await? {
            return self.step(name, |lock| Some(self.grant(lock, claim, None))).await;
        }
        let mut drawn = None;
        if self.has(DrawsFenceFirst) {
            drawn = Some(self.step(name, |lock| self.draw_fence(lock, claim)).await?);
        }
        let fence = self.step(name, |lock| self.acquire(lock, claim, drawn)).await?;
        if self.has(SetsThenExpires) {
            let end = self.end_of(claim);
            self.step(name, |lock| lock.holder(claim.token).map(|it| it.expires = end)).await?;
        }
        Ok(fence)
    }

    async fn extend(&self, claim: &Claim) -> Result<bool> {
        if self.has(OutageIsLost) && self.is_down {
            return Ok(false);
        }
        self.step(&claim.name, |lock| {
            if self.has(ExtendRevives) && lock.holders.is_empty() {
                self.grant(lock, claim, None);
            }
            let is_mine = |each: &Entry| {
                (each.claim.token == claim.token || self.has(ExtendIgnoresToken))
                    && (!each.released || self.has(RenewalStretchesMinHold))
                    && (!each.revoked || self.has(RevokedHolderRenews))
            };
            let Some(holder) = lock.holders.iter_mut().find(|each| is_mine(each)) else {
                return false;
            };
            holder.expires = match () {
                () if self.has(ExtendShortens) => self.end_of(claim),
                () if self.has(ExtendAdds) => holder.expires + claim.lease,
                () if self.has(ExtendDoesNothing) => holder.expires,
                () => holder.expires.max(self.end_of(claim)),
            };
            true
        })
        .await
    }

    async fn release(&self, claim: &Claim) -> Result<bool> {
        self.step(&claim.name, |lock| {
            let was_held = lock.holder(claim.token).is_some();
            if self.has(ReleaseDoesNothing) {
                return was_held;
            }
            if self.has(ReleaseCountsDown) && !was_held {
                lock.holders.pop();
            }
            let is_mine = |token| token == claim.token || self.has(ReleaseIgnoresToken);
            lock.holders.retain(|each| each.released || !is_mine(each.claim.token));
            lock.queue.retain(|_, (token, _)| *token != claim.token || self.has(KeepsQuitters));
            if self.has(FenceResetsOnRelease) {
                lock.last_fence = 0;
            }
            was_held
        })
        .await
    }

    fn capabilities(&self) -> Capabilities {
        use Capability::*;
        [Fair, Shared, Permits, MinHold, HandOver, Inspect, List, ForceRelease, TokioClock, Restore]
            .into_iter()
            .collect()
    }

    /// It sends no notices, so waiters ask often.
    async fn enqueue(&self, claim: &Claim, place: Place) -> Result<Turn> {
        self.step(&claim.name, |lock| {
            let known = lock.queue.iter().find(|(_, (token, _))| *token == claim.token);
            let stamp = place.arrival.filter(|_| !self.has(IgnoresArrivalStamp));
            let arrival =
                known.map(|(arrival, _)| *arrival).or(stamp).unwrap_or(lock.last_arrival + 1);
            lock.last_arrival = lock.last_arrival.max(arrival);
            lock.queue.insert(arrival, (claim.token, Instant::now() + PLACE_LIFETIME));
            if let Some(fence) = self.acquire(lock, claim, None) {
                lock.queue.remove(&arrival);
                return Turn::Granted(fence);
            }
            let ask_again = if self.has(WakesNobody) { HEARTBEAT } else { HEARTBEAT / 40 };
            Turn::Queued { arrival, ask_again }
        })
        .await
    }

    async fn hold_on(&self, claim: &Claim) -> Result<bool> {
        if !self.has(HoldOnReleases) {
            let rest =
                |holder: &mut Entry| (holder.released, holder.expires) = (true, self.end_of(claim));
            if self.step(&claim.name, |lock| lock.holder(claim.token).map(rest)).await?.is_some() {
                return Ok(true);
            }
        }
        self.release(claim).await
    }

    async fn swap_token(&self, claim: &Claim, old: Token) -> Result<bool> {
        self.step(&claim.name, |lock| {
            if let Some(holder) = lock.holder(old) {
                let before = holder.clone();
                holder.claim = claim.clone();
                holder.expires = holder.expires.max(self.end_of(claim));
                if self.has(SwapKeepsOldToken) {
                    lock.holders.push(before);
                }
                return true;
            }
            lock.holder(claim.token).is_some() && !self.has(RepeatedSwapFails)
        })
        .await
    }

    async fn restore(&self, claim: &Claim, fence: i64) -> Result<bool> {
        self.step(&claim.name, |lock| {
            let is_mine = |each: &Entry| each.claim.token == claim.token;
            if self.has(RestoreUndoesRevocation) {
                lock.holders.retain(|each| !(is_mine(each) && each.revoked));
            }
            let has_room = self.has_room(lock, claim) || self.has(RestoreIgnoresHolders);
            if has_room && !lock.holders.iter().any(is_mine) {
                lock.last_fence = lock.last_fence.max(fence);
                self.grant(lock, claim, Some(fence).filter(|_| !self.has(RestoreDrawsFence)));
            }
            lock.holder(claim.token).is_some()
        })
        .await
    }

    async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        let waiters =
            |lock: &Lock| if self.has(InspectHidesWaiters) { 0 } else { lock.queue.len() };
        self.step(name, |lock| lock.info(name, waiters(lock))).await
    }

    async fn list(&self, prefix: &str, _: Option<&str>) -> Result<Page> {
        let prefix =
            if self.has(ListTakesAPattern) { prefix.trim_end_matches('*') } else { prefix };
        let mut locks = self.locks.lock();
        let listed = locks.iter_mut().filter(|(name, _)| name.starts_with(prefix));
        let listed = listed.filter_map(|(name, lock)| {
            self.expire(lock);
            lock.info(name, lock.queue.len())
        });
        let most = if self.has(ListStopsAtOnePage) { 100 } else { usize::MAX };
        Ok(Page { locks: listed.take(most).collect(), next: None })
    }

    async fn force_release(&self, name: &str, force: Force) -> Result<bool> {
        self.step(name, |lock| {
            let was_held = !lock.holders.is_empty();
            let deletes = force == Force::Delete || self.has(RevokeDeletes);
            lock.holders.retain(|holder| !deletes && !holder.released);
            lock.holders.iter_mut().for_each(|holder| holder.revoked = true);
            was_held
        })
        .await
    }
}
