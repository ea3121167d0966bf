//! A backend that does the least that the trait's contract asks, so that it covers for no table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Drift, Time};
use crate::backend::{
    Action, Claim, HEARTBEAT, Notice, Operation, Outcome, PLACE_LIFETIME, Place, Token, Turn,
};

pub(super) struct Store {
    pub(super) is_fair: bool,
    drift: Drift,
    locks: BTreeMap<Arc<str>, Lock>,
    /// The source of both fences and arrivals.
    counter: u64,
    pub(super) notices: Vec<Notice>,
}

#[derive(Default)]
struct Lock {
    holders: Vec<Holder>,
    /// In order of arrival.
    queue: Vec<Waiter>,
}

pub(super) struct Holder {
    pub(super) token: Token,
    pub(super) standing: Standing,
    /// In true time.
    pub(super) granted: Time,
    fence: i64,
    limit: u32,
    /// On the store's clock.
    expires: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Holding,
    /// It has let go, and waits out its `min_hold`.
    Resting,
    Revoked,
}

struct Waiter {
    claim: Arc<Claim>,
    attempt: u32,
    arrival: u64,
    lapses: Time,
}

impl Store {
    pub(super) fn new(is_fair: bool, drift: Drift) -> Self {
        Self { is_fair, drift, locks: BTreeMap::new(), counter: 0, notices: Vec::new() }
    }

    pub(super) fn holders(&self, name: &str, time: Time) -> impl Iterator<Item = &Holder> {
        let holders = self.locks.get(name).into_iter().flat_map(|lock| &lock.holders);
        holders.filter(move |holder| holder.expires > self.drift.shows(time))
    }

    /// The true time at which a holder's lease ends.
    pub(super) fn expiry(&self, holder: &Holder) -> Time {
        (holder.expires as f64 / self.drift.0) as Time
    }

    /// The tokens that hold a lock or are queued for it.
    pub(super) fn tokens(&self, name: &str, time: Time) -> impl Iterator<Item = Token> {
        let holding = self.holders(name, time).filter(|each| each.standing == Standing::Holding);
        let queue = self.locks.get(name).into_iter().flat_map(|lock| &lock.queue);
        let queued = queue.filter(move |waiter| waiter.lapses > self.drift.shows(time));
        holding.map(|holder| holder.token).chain(queued.map(|waiter| waiter.claim.token))
    }

    pub(super) fn revoke(&mut self, name: &str, time: Time) {
        self.with_lock(&name.into(), time, |store, lock, _| {
            for holder in lock.holders.iter_mut().filter(|each| each.standing == Standing::Holding)
            {
                holder.standing = Standing::Revoked;
                store.notices.push(Notice::Revoked { token: holder.token });
            }
        });
    }

    pub(super) fn apply(
        &mut self,
        Operation { claim, action, .. }: &Operation,
        time: Time,
    ) -> Outcome {
        self.with_lock(&claim.name, time, |store, lock, now| {
            let expires = now + micros(claim.lease);
            match *action {
                Action::Enqueue(place) if store.is_fair => {
                    store.enqueue(lock, claim, place, time).into()
                }
                // A repeat finds its grant, and does not lengthen it.
                Action::TryAcquire | Action::Enqueue(_) => {
                    match lock.holding(claim.token).map(|holder| holder.fence) {
                        Some(fence) => Turn::Granted(fence).into(),
                        None if lock.queue.is_empty() && lock.admits(claim) => {
                            Turn::Granted(store.grant(lock, claim, time)).into()
                        }
                        None => Turn::Busy.into(),
                    }
                }
                Action::Extend => lock.extend(claim.token, expires),
                Action::SwapToken(old) => {
                    if let Some(holder) = lock.holding(old) {
                        holder.token = claim.token;
                    }
                    lock.extend(claim.token, expires)
                }
                Action::HoldOn | Action::Release => {
                    let was_held = lock.holding(claim.token).is_some();
                    if let (Action::HoldOn, Some(holder)) = (action, lock.holding(claim.token)) {
                        (holder.standing, holder.expires) = (Standing::Resting, expires);
                    }
                    lock.holders.retain(|each| {
                        each.token != claim.token || each.standing == Standing::Resting
                    });
                    lock.queue.retain(|waiter| waiter.claim.token != claim.token);
                    was_held.into()
                }
                Action::Restore(_) => unreachable!("only a quorum restores"),
            }
        })
    }

    fn enqueue(&mut self, lock: &mut Lock, claim: &Arc<Claim>, place: Place, time: Time) -> Turn {
        let now = self.drift.shows(time);
        if let Some(holder) = lock.holding(claim.token) {
            holder.expires = holder.expires.max(now + micros(claim.lease));
            return Turn::Granted(holder.fence);
        }
        lock.holders.retain(|holder| holder.token != claim.token);
        let own = lock.queue.extract_if(.., |waiter| waiter.claim.token == claim.token).last();
        self.counter += 1;
        let arrival = own.map(|own| own.arrival).or(place.arrival).unwrap_or(self.counter);
        let position = lock.queue.partition_point(|waiter| waiter.arrival < arrival);
        if position == 0 && lock.admits(claim) {
            return Turn::Granted(self.grant(lock, claim, time));
        }
        let (claim, lapses) = (claim.clone(), now + micros(PLACE_LIFETIME));
        lock.queue.insert(position, Waiter { claim, attempt: place.attempt, arrival, lapses });
        let first_expiry = lock.holders.iter().map(|holder| holder.expires - now).min();
        Turn::Queued { arrival, ask_again: first_expiry.map_or(HEARTBEAT, Duration::from_micros) }
    }

    fn grant(&mut self, lock: &mut Lock, claim: &Claim, time: Time) -> i64 {
        self.counter += 1;
        lock.holders.push(Holder {
            token: claim.token,
            standing: Standing::Holding,
            granted: time,
            fence: self.counter as i64,
            limit: claim.mode.limit(),
            expires: self.drift.shows(time) + micros(claim.lease),
        });
        self.counter as i64
    }

    /// Hands the lock to those whose turn it is, before and after `step`.
    fn with_lock<T>(
        &mut self,
        name: &Arc<str>,
        time: Time,
        step: impl FnOnce(&mut Self, &mut Lock, Time) -> T,
    ) -> T {
        let (mut lock, now) = (self.locks.remove(name).unwrap_or_default(), self.drift.shows(time));
        lock.holders.retain(|holder| holder.expires > now);
        lock.queue.retain(|waiter| waiter.lapses > now);
        self.hand_over(&mut lock, time);
        let output = step(self, &mut lock, now);
        self.hand_over(&mut lock, time);
        self.locks.insert(name.clone(), lock);
        output
    }

    fn hand_over(&mut self, lock: &mut Lock, time: Time) {
        while lock.queue.first().is_some_and(|first| lock.admits(&first.claim)) {
            let Waiter { claim, attempt, .. } = lock.queue.remove(0);
            let (name, token, fence) =
                (claim.name.clone(), claim.token, self.grant(lock, &claim, time));
            self.notices.push(Notice::Granted { name, token, attempt, fence });
        }
    }
}

impl Lock {
    fn holding(&mut self, token: Token) -> Option<&mut Holder> {
        self.holders
            .iter_mut()
            .find(|each| each.token == token && each.standing == Standing::Holding)
    }

    fn extend(&mut self, token: Token, expires: Time) -> Outcome {
        self.holding(token)
            .map(|holder| holder.expires = holder.expires.max(expires))
            .is_some()
            .into()
    }

    fn admits(&self, claim: &Claim) -> bool {
        let limit =
            self.holders.iter().fold(claim.mode.limit(), |limit, each| limit.min(each.limit));
        self.holders.len() < limit as usize
            && self.holders.iter().all(|each| each.token != claim.token)
    }
}

pub(super) fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}
