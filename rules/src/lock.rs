//! One lock: its holders and its queue.
//!
//! These are the rules that the Lua of `tenure-redis-common` applies too. A property test runs the
//! same operations on both and compares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tenure_core::backend::{
    Action, Claim, HEARTBEAT, Notice, Outcome, PLACE_LIFETIME, Place, Token, Turn,
};
use tenure_core::{LockInfo, LockState, Mode};

use crate::Event;

/// A moment, as the time since any origin.
pub type Time = Duration;

/// What a rule reads and changes besides its lock.
#[derive(Default)]
pub struct Environment {
    /// When the operation happens.
    pub now: Time,
    /// Who makes it: the [`Holder::client`] of what it grants.
    pub client: u64,
    /// The next fence is higher.
    pub last_fence: i64,
    /// The next waiter's stamp is higher.
    pub last_arrival: u64,
    /// For the caller to send.
    pub notices: Vec<Notice>,
    /// For the caller to record.
    pub events: Vec<Event>,
}

/// One lock.
#[derive(Clone)]
pub struct Lock {
    name: Arc<str>,
    /// While there are any, nobody is admitted.
    pub foreign_holders: usize,
    /// The earliest arrival of the waiters that other clients keep. Only their client can admit them.
    pub first_elsewhere: Option<u64>,
    holders: BTreeMap<Token, Holder>,
    /// The holders by their limit, so that the first is the strictest.
    limits: BTreeSet<(u32, Token)>,
    waiters: BTreeMap<Token, Waiter>,
    /// The waiters by arrival.
    queue: BTreeSet<(u64, Token)>,
    /// When each holder's lease and each waiter's place ends.
    expiries: BTreeSet<(Time, Token)>,
}

/// A token that takes up room in a lock.
#[derive(Clone, PartialEq)]
#[expect(missing_docs, reason = "the rest are as in its claim")]
pub struct Holder {
    pub standing: Standing,
    pub fence: i64,
    pub mode: Mode,
    pub label: Arc<str>,
    pub expires: Time,
    /// The longest lease that has begun since this was zero. A store counts it from when the write lands.
    pub new_lease: Duration,
    /// Whom to tell if it is forced out.
    pub client: u64,
}

/// Whether a holder may still act.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Standing {
    /// It may.
    Holding,
    /// It has let go, and waits out its `min_hold`.
    Resting,
    /// It was forced out, and has not let go yet.
    Revoked,
}

/// A token with a place in the queue.
#[derive(Clone)]
pub struct Waiter {
    /// What it asks for.
    pub claim: Arc<Claim>,
    attempt: u32,
    /// Its stamp.
    pub arrival: u64,
    /// When its place ends, unless it asks again.
    pub lapses: Time,
}

/// Requests.
impl Lock {
    /// Does what the trait's method for `action` does. It gives `None` for an action that it does not know.
    pub fn apply(
        &mut self,
        claim: &Claim,
        action: Action,
        env: &mut Environment,
    ) -> Option<Outcome> {
        Some(match action {
            Action::TryAcquire => {
                self.try_acquire(claim, env).map_or(Turn::Busy, Turn::Granted).into()
            }
            Action::Enqueue(place) => self.enqueue(claim, place, env).into(),
            Action::Extend => self.extend(claim, env).into(),
            Action::Release => self.release(claim.token, env).into(),
            Action::HoldOn => self.hold_on(claim, env).into(),
            Action::SwapToken(old) => self.swap_token(claim, old, env).into(),
            Action::Restore(fence) => self.restore(claim, fence, env).into(),
            _ => return None,
        })
    }

    fn try_acquire(&mut self, claim: &Claim, env: &mut Environment) -> Option<i64> {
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
        (self.queue.is_empty() && self.first_elsewhere.is_none() && self.admits(claim))
            .then(|| self.grant(claim, env))
    }

    fn enqueue(&mut self, claim: &Claim, place: Place, env: &mut Environment) -> Turn {
        if let Some(fence) = self.try_acquire(claim, env) {
            return Turn::Granted(fence);
        }
        let known = self.remove_waiter(claim.token).map(|waiter| waiter.arrival).or(place.arrival);
        let arrival = known.unwrap_or(env.last_arrival + 1);
        env.last_arrival = env.last_arrival.max(arrival);
        let is_first = self.queue.first().is_none_or(|first| (arrival, claim.token) < *first);
        if is_first && self.is_before_the_others(arrival) && self.admits(claim) {
            return Turn::Granted(self.grant(claim, env));
        }
        let lapses = env.now + PLACE_LIFETIME;
        let waiter =
            Waiter { claim: claim.clone().into(), attempt: place.attempt, arrival, lapses };
        self.waiters.insert(claim.token, waiter);
        self.queue.insert((arrival, claim.token));
        self.expiries.insert((lapses, claim.token));
        let ask_again = self.next_chance(env.now).filter(|_| is_first).unwrap_or(HEARTBEAT);
        Turn::Queued { arrival, ask_again }
    }

    fn extend(&mut self, claim: &Claim, env: &mut Environment) -> bool {
        self.amend(claim.token, |holder| {
            holder.expires = holder.expires.max(env.now + claim.lease);
            holder.new_lease = holder.new_lease.max(claim.lease);
        })
    }

    fn release(&mut self, token: Token, env: &mut Environment) -> bool {
        let standing = self.standing(token);
        if standing != Some(Standing::Resting) {
            self.remove_holder(token);
        }
        self.remove_waiter(token);
        let was_held = standing == Some(Standing::Holding);
        if was_held {
            env.events.push(Event::Released(self.name.clone()));
        }
        self.pass_on(env);
        was_held
    }

    fn hold_on(&mut self, claim: &Claim, env: &mut Environment) -> bool {
        let was_held = self.amend(claim.token, |holder| {
            holder.standing = Standing::Resting;
            (holder.expires, holder.new_lease) = (env.now + claim.lease, claim.lease);
        });
        if was_held {
            env.events.push(Event::Released(self.name.clone()));
        }
        self.release(claim.token, env);
        was_held
    }

    fn swap_token(&mut self, claim: &Claim, old: Token, env: &mut Environment) -> bool {
        if self.is_held_by(old)
            && let Some(holder) = self.remove_holder(old)
        {
            let (label, client) = (claim.label.clone(), env.client);
            self.insert_holder(claim.token, Holder { label, client, ..holder });
            env.notices.push(Notice::Revoked { token: old });
        }
        self.extend(claim, env)
    }

    fn restore(&mut self, claim: &Claim, fence: i64, env: &mut Environment) -> bool {
        if self.admits(claim) {
            self.grant_with(claim, fence, env);
        }
        self.extend(claim, env)
    }

    /// The first half of `force_release`. Returns whether there was a holder.
    pub fn revoke_holders(&mut self, env: &mut Environment) -> bool {
        let was_held = !self.holders.is_empty();
        self.remove_holders(Standing::Resting);
        for (token, holder) in &mut self.holders {
            if holder.standing == Standing::Holding {
                holder.standing = Standing::Revoked;
                env.events.push(Event::Lost(self.name.clone()));
            }
            env.notices.push(Notice::Revoked { token: *token });
        }
        self.pass_on(env);
        was_held
    }

    /// The second half, if it is to delete.
    pub fn remove_revoked(&mut self, env: &mut Environment) {
        self.remove_holders(Standing::Revoked);
        self.pass_on(env);
    }

    /// What `inspect` shows.
    pub fn info(&self, now: Time) -> LockInfo {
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
    /// A free lock.
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            foreign_holders: 0,
            first_elsewhere: None,
            holders: BTreeMap::new(),
            limits: BTreeSet::new(),
            waiters: BTreeMap::new(),
            queue: BTreeSet::new(),
            expiries: BTreeSet::new(),
        }
    }

    /// Whether it can be forgotten.
    pub fn is_idle(&self) -> bool {
        self.foreign_holders == 0 && self.expiries.is_empty()
    }

    /// When a lease or a place next ends.
    pub fn next_expiry(&self) -> Option<Time> {
        self.expiries.first().map(|(due, _)| *due)
    }

    /// Drops what has ended. As on Redis, this grants nothing: the first waiter knows when to ask again.
    pub fn expire(&mut self, env: &mut Environment) {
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
                env.events.push(Event::Lost(self.name.clone()));
            }
        }
    }

    /// Hands the lock to those whose turn it is, and tells the next one if its own may come before
    /// its heartbeat.
    pub fn pass_on(&mut self, env: &mut Environment) {
        self.admit_waiters(env);
        self.alert_first(env);
    }

    fn admit_waiters(&mut self, env: &mut Environment) {
        let queued = self.queue.len();
        while let Some(&(arrival, token)) = self.queue.first()
            && self.is_before_the_others(arrival)
            && self.waiters.get(&token).is_some_and(|first| self.admits(&first.claim))
            && let Some(Waiter { claim, attempt, .. }) = self.remove_waiter(token)
        {
            let fence = self.grant(&claim, env);
            env.notices.push(Notice::Granted { name: claim.name.clone(), token, attempt, fence });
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
    fn next_chance(&self, now: Time) -> Option<Duration> {
        self.next_expiry().map(|due| due - now).filter(|after| *after < HEARTBEAT)
    }

    /// Whether the holders leave room for a claim with this limit.
    pub fn has_room(&self, limit: u32) -> bool {
        let strictest = self.limits.first().map_or(u32::MAX, |(limit, _)| *limit);
        self.foreign_holders == 0 && self.holders.len() < strictest.min(limit) as usize
    }

    fn admits(&self, claim: &Claim) -> bool {
        self.has_room(claim.mode.limit()) && !self.holders.contains_key(&claim.token)
    }

    fn is_before_the_others(&self, arrival: u64) -> bool {
        self.first_elsewhere.is_none_or(|first| arrival <= first)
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
            new_lease: claim.lease,
            client: env.client,
        };
        self.insert_holder(claim.token, holder);
        env.events.push(Event::Acquired(self.name.clone()));
    }
}

/// Keeping the indexes in step.
impl Lock {
    /// In the order of their tokens.
    pub fn holders(&self) -> &BTreeMap<Token, Holder> {
        &self.holders
    }

    /// In order of arrival.
    pub fn waiters(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.queue.iter().map(|(_, token)| &self.waiters[token])
    }

    /// When the last of the waiters' places ends.
    pub fn end_of_places(&self) -> Option<Time> {
        let mut places = self.expiries.iter().filter(|(_, token)| self.waiters.contains_key(token));
        places.next_back().map(|(due, _)| *due)
    }

    /// Replaces the holders. A waiter that holds the lock waits no more.
    pub fn set_holders(&mut self, holders: impl IntoIterator<Item = (Token, Holder)>) {
        for token in self.holders.keys().copied().collect::<Vec<_>>() {
            self.remove_holder(token);
        }
        for (token, holder) in holders {
            if holder.standing == Standing::Holding {
                self.remove_waiter(token);
            }
            self.insert_holder(token, holder);
        }
    }

    /// Whether the token holds it, and has neither let go nor been forced out.
    pub fn is_held_by(&self, token: Token) -> bool {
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
    fn info(&self, now: Time) -> tenure_core::Holder {
        let mut info =
            tenure_core::Holder::new(&*self.label, self.fence, self.expires.saturating_sub(now));
        info.released = self.standing == Standing::Resting;
        info.revoked = self.standing == Standing::Revoked;
        info
    }
}
