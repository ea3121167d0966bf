//! The rows that belong to one name, and the transactions on them.

use std::time::Duration;

use tenure_core::backend::{Claim, Force, PLACE_LIFETIME, Token, Turn};
use tenure_core::{Holder, LockInfo, LockState, Mode};

use super::Mistake;

/// How often a waiter asks whether it is its turn.
const POLL: Duration = Duration::from_millis(10);

/// How long past its lease a token that is gone for good is kept from `restore`.
const TOMBSTONE_LIFETIME: Duration = Duration::from_secs(60);

/// The time since the database started.
pub(super) type Time = Duration;

#[derive(Clone)]
pub(super) struct HolderRow {
    token: Option<Token>,
    label: String,
    limit: u32,
    fence: i64,
    expires: Time,
    released: bool,
    revoked: bool,
}

struct WaiterRow {
    token: Token,
    arrival: u64,
    expires: Time,
}

/// Expired rows stay until a later transaction or the sweeper deletes them.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) name: String,
    pub(super) last_fence: i64,
    holders: Vec<HolderRow>,
    waiters: Vec<WaiterRow>,
    tombstones: Vec<(Token, Time)>,
}

impl Rows {
    pub(super) fn new(name: &str, last_fence: i64) -> Self {
        Self { name: name.into(), last_fence, ..Self::default() }
    }

    /// Deletes what has expired, and returns whether anything is left.
    pub(super) fn sweep(&mut self, now: Time) -> bool {
        self.holders.retain(|row| row.expires > now);
        self.waiters.retain(|row| row.expires > now);
        self.tombstones.retain(|(_, expires)| *expires > now);
        !(self.holders.is_empty() && self.waiters.is_empty() && self.tombstones.is_empty())
    }

    pub(super) fn live(&self, now: Time) -> impl Iterator<Item = &HolderRow> {
        self.holders.iter().filter(move |row| row.expires > now)
    }

    pub(super) fn info(&self, now: Time) -> Option<LockInfo> {
        let waiters = self.waiters.iter().filter(|row| row.expires > now).count();
        let report = |row: &HolderRow| {
            let mut holder = Holder::new(&row.label, row.fence, row.expires - now);
            (holder.released, holder.revoked) = (row.released, row.revoked);
            holder
        };
        let state = match self.live(now).map(|row| row.limit).min().map(Mode::from_limit) {
            Some(mode) => LockState::Held { mode, holders: self.live(now).map(report).collect() },
            None if waiters > 0 => LockState::Vacant,
            None => return None,
        };
        Some(LockInfo::new(&self.name, state, waiters))
    }
}

pub(super) struct Transaction<'a> {
    pub(super) rows: &'a mut Rows,
    pub(super) last_arrival: &'a mut u64,
    pub(super) now: Time,
    pub(super) mistake: Option<Mistake>,
}

impl Transaction<'_> {
    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    fn expiry(&self, claim: &Claim) -> Time {
        let exact = self.now + claim.lease;
        match self.mistake {
            Some(Mistake::LeaseInInt32) => exact.min(self.now + Time::from_millis(i32::MAX as u64)),
            Some(Mistake::ExpiryInWholeSeconds) => Time::from_secs_f64(exact.as_secs_f64().round()),
            _ => exact,
        }
    }

    fn held_by(&mut self, token: Token) -> Option<&mut HolderRow> {
        let mut rows = self.rows.holders.iter_mut();
        rows.find(|row| row.token == Some(token) && !row.revoked && row.expires > self.now)
    }

    /// Returns the fence, if the claim's token holds the lock.
    fn prolong(&mut self, claim: &Claim) -> Option<i64> {
        let expires = self.expiry(claim);
        let row = self.held_by(claim.token)?;
        row.expires = row.expires.max(expires);
        Some(row.fence)
    }

    fn grant_again(&mut self, claim: &Claim) -> Option<i64> {
        let fence = self.prolong(claim)?.max(claim.fence_floor);
        self.held_by(claim.token)?.fence = fence;
        if !self.makes(Mistake::FloorNotStored) {
            self.rows.last_fence = self.rows.last_fence.max(fence);
        }
        Some(fence)
    }

    fn has_room(&self, claim: &Claim) -> bool {
        let live = || self.rows.live(self.now);
        let mut limit = claim.mode.limit();
        if !self.makes(Mistake::OwnLimitOnly) {
            limit = live().map(|row| row.limit).fold(limit, u32::min);
        }
        live().count() < limit as usize && live().all(|row| row.token != Some(claim.token))
    }

    pub(super) fn draw_fence(&mut self, claim: &Claim) -> i64 {
        self.rows.last_fence += 1;
        let fence = self.rows.last_fence.max(claim.fence_floor);
        if !self.makes(Mistake::FloorNotStored) {
            self.rows.last_fence = fence;
        }
        fence
    }

    /// Adds a holder, with a new fence unless it is given one.
    pub(super) fn grant(&mut self, claim: &Claim, fence: Option<i64>) -> i64 {
        let fence = fence.unwrap_or_else(|| self.draw_fence(claim));
        let expired = self.rows.holders.iter().find(|row| row.expires <= self.now);
        let row = HolderRow {
            token: Some(claim.token),
            label: claim.label.to_string(),
            limit: claim.mode.limit(),
            fence,
            expires: self.expiry(claim),
            released: false,
            revoked: self.makes(Mistake::UpsertKeepsRevoked)
                && expired.is_some_and(|row| row.revoked),
        };
        self.rows.holders.retain(|row| row.expires > self.now);
        self.rows.holders.push(row);
        self.rows.waiters.retain(|row| row.token != claim.token);
        fence
    }

    pub(super) fn try_acquire(&mut self, claim: &Claim, fence: Option<i64>) -> Option<i64> {
        self.grant_again(claim).or_else(|| {
            let nobody_waits = self.rows.waiters.iter().all(|row| row.expires <= self.now);
            (nobody_waits && self.has_room(claim)).then(|| self.grant(claim, fence))
        })
    }

    pub(super) fn enqueue(&mut self, claim: &Claim, at: Option<u64>, fence: Option<i64>) -> Turn {
        if let Some(fence) = self.grant_again(claim) {
            return Turn::Granted(fence);
        }
        let quoted = at.filter(|_| !self.makes(Mistake::ArrivalIgnored));
        let waiters = &mut self.rows.waiters;
        waiters.retain(|row| row.expires > self.now);
        let kept = waiters.iter().position(|row| row.token == claim.token);
        let kept = kept.map(|index| waiters.swap_remove(index).arrival);
        let arrival = kept.or(quoted).unwrap_or(*self.last_arrival + 1);
        *self.last_arrival = arrival.max(*self.last_arrival);
        if waiters.iter().all(|row| row.arrival >= arrival) && self.has_room(claim) {
            return Turn::Granted(self.grant(claim, fence));
        }
        let expires = self.now + PLACE_LIFETIME;
        self.rows.waiters.push(WaiterRow { token: claim.token, arrival, expires });
        Turn::Queued { arrival, ask_again: POLL }
    }

    pub(super) fn extend(&mut self, claim: &Claim) -> bool {
        let (now, expires) = (self.now, self.expiry(claim));
        let revives = self.makes(Mistake::ExtendRevives);
        let mut rows = self.rows.holders.iter_mut();
        let own = rows.find(|row| row.token == Some(claim.token) && !row.revoked);
        let Some(row) = own.filter(|row| row.expires > now || revives) else { return false };
        let changed = row.expires < expires;
        row.expires = row.expires.max(expires);
        if self.makes(Mistake::ExtendRenewsAllHolders) {
            let live = self.rows.holders.iter_mut().filter(|row| row.expires > now);
            live.for_each(|row| row.expires = row.expires.max(expires));
        }
        changed || !self.makes(Mistake::ExtendCountsChangedRows)
    }

    pub(super) fn load(&mut self, claim: &Claim) -> Option<HolderRow> {
        self.held_by(claim.token).cloned()
    }

    /// Writes back a row from `load` with a new expiry. The fence is the row's key.
    pub(super) fn save(&mut self, claim: &Claim, loaded: HolderRow) -> bool {
        let expires = loaded.expires.max(self.expiry(claim));
        let mut rows = self.rows.holders.iter_mut();
        let row = rows.find(|row| row.fence == loaded.fence && row.expires > self.now);
        row.map(|row| *row = HolderRow { expires, ..loaded }).is_some()
    }

    fn bury(&mut self, token: Token, lease_end: Time) {
        self.rows.tombstones.push((token, lease_end + TOMBSTONE_LIFETIME));
    }

    pub(super) fn release(&mut self, claim: &Claim) -> bool {
        let held = self.held_by(claim.token).is_some();
        self.rows.holders.retain(|row| row.token != Some(claim.token));
        self.rows.waiters.retain(|row| row.token != claim.token);
        self.bury(claim.token, self.now + claim.lease);
        held
    }

    pub(super) fn hold_on(&mut self, claim: &Claim) -> bool {
        let expires = self.expiry(claim);
        let token = self.makes(Mistake::HoldOnKeepsToken).then_some(claim.token);
        let Some(row) = self.held_by(claim.token) else { return self.release(claim) };
        (row.token, row.expires, row.released) = (token, expires, true);
        self.bury(claim.token, expires);
        true
    }

    pub(super) fn swap_token(&mut self, claim: &Claim, old: Token) -> bool {
        if let Some(row) = self.held_by(old) {
            (row.token, row.label) = (Some(claim.token), claim.label.to_string());
            let lease_end = row.expires;
            self.bury(old, lease_end);
        } else if self.makes(Mistake::SwapNotIdempotent) {
            return false;
        }
        self.prolong(claim).is_some()
    }

    pub(super) fn restore(&mut self, claim: &Claim, fence: i64) -> bool {
        if self.prolong(claim).is_none() {
            let is_gone = self.rows.tombstones.iter().any(|(token, _)| *token == claim.token);
            if is_gone || !self.has_room(claim) {
                return false;
            }
            self.grant(claim, Some(fence));
        }
        self.rows.last_fence = self.rows.last_fence.max(fence);
        true
    }

    pub(super) fn force_release(&mut self, force: Force) -> bool {
        let live: Vec<_> = self.rows.live(self.now).map(|row| (row.token, row.expires)).collect();
        for &(token, lease_end) in &live {
            token.into_iter().for_each(|token| self.bury(token, lease_end));
        }
        self.rows
            .holders
            .retain(|row| force == Force::Revoke && !row.released && row.expires > self.now);
        self.rows.holders.iter_mut().for_each(|row| row.revoked = true);
        !live.is_empty()
    }
}
