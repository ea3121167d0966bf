//! One lock: its holders and its queue.
//!
//! These are the rules that the Lua of `tenure-redis-common` applies too. A property test runs the
//! same operations on both and compares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tenure_core::backend::{Claim, HEARTBEAT, Notice, PLACE_LIFETIME, Place, Token, Turn};
use tenure_core::{LockInfo, LockState, Mode};
use tokio::time::Instant;

use crate::controls::Controls;
use crate::history::{Event, Log};

/// What the locks of a table share.
pub(crate) struct Environment {
    pub(crate) now: Instant,
    pub(crate) last_fence: i64,
    pub(crate) last_arrival: u64,
    pub(crate) notices: Vec<Notice>,
    pub(crate) controls: Controls,
    pub(crate) history: Log<Event>,
    /// The claim of each attempt, and whether it found the lock busy.
    pub(crate) attempts: Log<(Claim, bool)>,
}

pub(crate) struct Lock {
    name: Arc<str>,
    pub(crate) foreign_holders: usize,
    holders: BTreeMap<Token, Holder>,
    /// The holders by their limit, so that the first is the strictest.
    limits: BTreeSet<(u32, Token)>,
    waiters: BTreeMap<Token, Waiter>,
    /// The waiters by arrival.
    queue: BTreeSet<(u64, Token)>,
    /// When each holder's lease and each waiter's place ends.
    expiries: BTreeSet<(Instant, Token)>,
}

struct Holder {
    standing: Standing,
    fence: i64,
    mode: Mode,
    label: Arc<str>,
    expires: Instant,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Standing {
    Holding,
    /// It has let go, and waits out its `min_hold`.
    Resting,
    Revoked,
}

struct Waiter {
    claim: Claim,
    attempt: u32,
    arrival: u64,
    lapses: Instant,
}

/// Requests.
impl Lock {
    pub(crate) fn try_acquire(&mut self, claim: &Claim, env: &mut Environment) -> Option<i64> {
        if self.standing(claim.token) == Some(Standing::Revoked) {
            self.remove_holder(claim.token);
        }
        if !self.is_held_by(claim.token) {
            self.admit_waiters(env);
        }
        if self.extend(claim, env) {
            let holder = self.holders.get_mut(&claim.token)?;
            holder.fence = holder.fence.max(claim.fence_floor);
            env.last_fence = env.last_fence.max(holder.fence);
            return Some(holder.fence);
        }
        (self.queue.is_empty() && self.admits(claim)).then(|| self.grant(claim, env))
    }

    pub(crate) fn enqueue(&mut self, claim: &Claim, place: Place, env: &mut Environment) -> Turn {
        if let Some(fence) = self.try_acquire(claim, env) {
            return Turn::Granted(fence);
        }
        let known = self.remove_waiter(claim.token).map(|waiter| waiter.arrival).or(place.arrival);
        let arrival = known.unwrap_or(env.last_arrival + 1);
        env.last_arrival = env.last_arrival.max(arrival);
        let is_first = self.queue.first().is_none_or(|first| (arrival, claim.token) < *first);
        if is_first && self.admits(claim) {
            return Turn::Granted(self.grant(claim, env));
        }
        let lapses = env.now + PLACE_LIFETIME;
        let waiter = Waiter { claim: claim.clone(), attempt: place.attempt, arrival, lapses };
        self.waiters.insert(claim.token, waiter);
        self.queue.insert((arrival, claim.token));
        self.expiries.insert((lapses, claim.token));
        let ask_again = self.next_chance(env.now).filter(|_| is_first).unwrap_or(HEARTBEAT);
        Turn::Queued { arrival, ask_again }
    }

    pub(crate) fn extend(&mut self, claim: &Claim, env: &mut Environment) -> bool {
        self.amend(claim.token, |holder| holder.expires = holder.expires.max(env.now + claim.lease))
    }

    pub(crate) fn release(&mut self, token: Token, env: &mut Environment) -> bool {
        let standing = self.standing(token);
        if standing != Some(Standing::Resting) {
            self.remove_holder(token);
        }
        self.remove_waiter(token);
        let was_held = standing == Some(Standing::Holding);
        if was_held {
            env.history.record(Event::Released(self.name.clone()));
        }
        self.pass_on(env);
        was_held
    }

    pub(crate) fn hold_on(&mut self, claim: &Claim, env: &mut Environment) -> bool {
        let was_held = self.amend(claim.token, |holder| {
            holder.standing = Standing::Resting;
            holder.expires = env.now + claim.lease;
        });
        if was_held {
            env.history.record(Event::Released(self.name.clone()));
        }
        self.release(claim.token, env);
        was_held
    }

    pub(crate) fn swap_token(&mut self, claim: &Claim, old: Token, env: &mut Environment) -> bool {
        if self.is_held_by(old)
            && let Some(holder) = self.remove_holder(old)
        {
            self.insert_holder(claim.token, Holder { label: claim.label.clone(), ..holder });
            env.notices.push(Notice::Revoked { token: old });
        }
        self.extend(claim, env)
    }

    pub(crate) fn restore(&mut self, claim: &Claim, fence: i64, env: &mut Environment) -> bool {
        if self.admits(claim) {
            self.grant_with(claim, fence, env);
        }
        self.extend(claim, env)
    }

    pub(crate) fn revoke_holders(&mut self, env: &mut Environment) -> bool {
        let was_held = !self.holders.is_empty();
        self.remove_holders(Standing::Resting);
        for (token, holder) in &mut self.holders {
            if holder.standing == Standing::Holding {
                holder.standing = Standing::Revoked;
                env.history.record(Event::Lost(self.name.clone()));
            }
            env.notices.push(Notice::Revoked { token: *token });
        }
        self.pass_on(env);
        was_held
    }

    pub(crate) fn remove_revoked(&mut self, env: &mut Environment) {
        self.remove_holders(Standing::Revoked);
        self.pass_on(env);
    }

    pub(crate) fn info(&self, now: Instant) -> LockInfo {
        let state = match self.limits.first() {
            _ if self.foreign_holders > 0 => LockState::Foreign { remaining: None },
            None => LockState::Vacant,
            Some((limit, _)) => {
                let mut holders: Vec<_> =
                    self.holders.values().map(|each| each.info(now)).collect();
                holders.sort_by_key(|holder| holder.fence);
                LockState::Held { mode: Mode::from_limit(*limit), holders }
            }
        };
        LockInfo::new(&*self.name, state, self.waiters.len())
    }
}

/// The passing of time, and of the lock.
impl Lock {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            foreign_holders: 0,
            holders: BTreeMap::new(),
            limits: BTreeSet::new(),
            waiters: BTreeMap::new(),
            queue: BTreeSet::new(),
            expiries: BTreeSet::new(),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.foreign_holders == 0 && self.expiries.is_empty()
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|(due, _)| *due)
    }

    /// As on Redis, this grants nothing: the first waiter knows when to ask again.
    pub(crate) fn expire(&mut self, env: &mut Environment) {
        while let Some(&(due, token)) = self.expiries.first()
            && due <= env.now
        {
            self.expiries.pop_first();
            if self.waiters.get(&token).is_some_and(|waiter| waiter.lapses == due) {
                self.remove_waiter(token);
            } else if self
                .remove_holder(token)
                .is_some_and(|gone| gone.standing == Standing::Holding)
            {
                env.history.record(Event::Lost(self.name.clone()));
            }
        }
    }

    /// Hands the lock to those whose turn it is, and tells the next one if its own may come before
    /// its heartbeat.
    pub(crate) fn pass_on(&mut self, env: &mut Environment) {
        self.admit_waiters(env);
        self.alert_first(env);
    }

    fn admit_waiters(&mut self, env: &mut Environment) {
        let queued = self.queue.len();
        while let Some(&(_, token)) = self.queue.first()
            && self.waiters.get(&token).is_some_and(|first| self.admits(&first.claim))
            && let Some(Waiter { claim, attempt, .. }) = self.remove_waiter(token)
        {
            let fence = self.grant(&claim, env);
            env.notices.push(Notice::Granted { name: claim.name, token, attempt, fence });
        }
        if self.queue.len() < queued {
            self.alert_first(env);
        }
    }

    fn alert_first(&self, env: &mut Environment) {
        if let Some((&(_, token), after)) = self.queue.first().zip(self.next_chance(env.now)) {
            env.notices.push(Notice::AskAgain { token, after });
        }
    }

    /// How long until something here expires, if that is within a heartbeat.
    fn next_chance(&self, now: Instant) -> Option<Duration> {
        self.next_expiry().map(|due| due - now).filter(|after| *after < HEARTBEAT)
    }

    fn admits(&self, claim: &Claim) -> bool {
        let strictest = self.limits.first().map_or(u32::MAX, |(limit, _)| *limit);
        self.foreign_holders == 0
            && self.holders.len() < strictest.min(claim.mode.limit()) as usize
            && !self.holders.contains_key(&claim.token)
    }

    fn grant(&mut self, claim: &Claim, env: &mut Environment) -> i64 {
        let fence = claim.fence_floor.max(env.last_fence + 1);
        self.grant_with(claim, fence, env);
        fence
    }

    fn grant_with(&mut self, claim: &Claim, fence: i64, env: &mut Environment) {
        env.last_fence = env.last_fence.max(fence);
        let holder = Holder {
            standing: Standing::Holding,
            fence,
            mode: claim.mode,
            label: claim.label.clone(),
            expires: env.now + claim.lease,
        };
        self.insert_holder(claim.token, holder);
        env.history.record(Event::Acquired(self.name.clone()));
    }
}

/// Keeping the indexes in step.
impl Lock {
    pub(crate) fn is_held_by(&self, token: Token) -> bool {
        self.standing(token) == Some(Standing::Holding)
    }

    fn standing(&self, token: Token) -> Option<Standing> {
        self.holders.get(&token).map(|holder| holder.standing)
    }

    /// Changes the token's holder and returns `true`, if it holds the lock.
    fn amend(&mut self, token: Token, change: impl FnOnce(&mut Holder)) -> bool {
        let Some(holder @ Holder { standing: Standing::Holding, .. }) =
            self.holders.get_mut(&token)
        else {
            return false;
        };
        self.expiries.remove(&(holder.expires, token));
        change(holder);
        self.expiries.insert((holder.expires, token));
        true
    }

    fn insert_holder(&mut self, token: Token, holder: Holder) {
        self.limits.insert((holder.mode.limit(), token));
        self.expiries.insert((holder.expires, token));
        self.holders.insert(token, holder);
    }

    fn remove_holder(&mut self, token: Token) -> Option<Holder> {
        let holder = self.holders.remove(&token)?;
        self.limits.remove(&(holder.mode.limit(), token));
        self.expiries.remove(&(holder.expires, token));
        Some(holder)
    }

    fn remove_holders(&mut self, standing: Standing) {
        let tokens = self.holders.iter().filter(|(_, holder)| holder.standing == standing);
        for token in tokens.map(|(token, _)| *token).collect::<Vec<_>>() {
            self.remove_holder(token);
        }
    }

    fn remove_waiter(&mut self, token: Token) -> Option<Waiter> {
        let waiter = self.waiters.remove(&token)?;
        self.queue.remove(&(waiter.arrival, token));
        self.expiries.remove(&(waiter.lapses, token));
        Some(waiter)
    }
}

impl Holder {
    fn info(&self, now: Instant) -> tenure_core::Holder {
        let mut info = tenure_core::Holder::new(&*self.label, self.fence, self.expires - now);
        info.released = self.standing == Standing::Resting;
        info.revoked = self.standing == Standing::Revoked;
        info
    }
}
