//! One lock as the trait describes it, with every freedom that the trait leaves to a store.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use tenure_core::backend::{Action, Claim, Force, Outcome, PLACE_LIFETIME, Token, Turn};
use tenure_core::{Holder, LockInfo, LockState, Mode};

use super::{Event, Exchange};
use crate::scene::{LONG, Window};

/// What a backend is held to.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Rules {
    /// Each call is one step.
    Atomic,
    /// A quorum whose members have all finished each call before the next. Their fences and expiries differ.
    IdleQuorum,
    /// A quorum at any time. Its members may split, so only an answer that lets a token hold is checked.
    Quorum,
}

#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub(super) struct Lock {
    holders: Vec<Entry>,
    queue: Vec<Entry>,
    highest_fence: i64,
    /// The tokens that have held it or let go. A store may remember them, and refuse them.
    spent: BTreeSet<Token>,
}

#[derive(Clone, Eq, Hash, PartialEq)]
struct Entry {
    token: Token,
    label: Arc<str>,
    limit: u32,
    standing: Standing,
    fence: Fence,
    /// Of its lease, or of its place.
    ends: Window,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Standing {
    Holding,
    /// It has let go, and waits out its `min_hold`.
    Resting,
    Revoked,
    Waiting,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Fence {
    Known(i64),
    /// The token has not been told yet.
    Above(i64),
}

/// What may happen between calls.
impl Lock {
    /// Every lock that this one can be after `event`. There is none if its answer is wrong.
    pub(super) fn after(&self, event: &Event, rules: Rules) -> impl Iterator<Item = Self> {
        let (mut found, mut open) = (HashSet::new(), vec![self.when_sent(event, rules)]);
        while let Some(lock) = open.pop() {
            if found.insert(lock.clone()) {
                open.extend(lock.without_one_that_may_end(event).chain(lock.handed_over()));
            }
        }
        found.into_iter().filter_map(move |mut lock| {
            let is_allowed = lock.allows(event, rules);
            lock.spent.extend(lock.holders.iter().map(|it| it.token));
            is_allowed.then_some(lock)
        })
    }

    /// Without the holders whose leases had ended by then. A quorum may have put theirs back.
    pub(super) fn when_sent(&self, event: &Event, rules: Rules) -> Self {
        let mut lock = self.clone();
        lock.holders.retain(|it| event.time.start < it.ends.latest || rules == Rules::Quorum);
        lock
    }

    fn without_one_that_may_end(&self, event: &Event) -> impl Iterator<Item = Self> {
        let may_end = |entry: &&Entry| {
            // A revoked token that asks again has no guard yet, so there is nobody to wait for.
            let asks_again = matches!(&event.exchange, Exchange::Act(it, Outcome::Turn(_), _)
                if it.claim.token == entry.token && entry.standing == Standing::Revoked);
            event.time.end >= entry.ends.earliest || asks_again
        };
        self.entries().filter(may_end).map(|gone| {
            let mut lock = self.clone();
            lock.holders.retain(|entry| entry != gone);
            lock.queue.retain(|entry| entry != gone);
            lock
        })
    }

    /// A store may grant the lock to the first waiter at any time, or wait for it to ask.
    fn handed_over(&self) -> Option<Self> {
        self.queue.first().filter(|first| self.has_room(first.limit))?;
        let mut lock = self.clone();
        let (standing, fence) = (Standing::Holding, Fence::Above(self.highest_fence));
        let first = lock.queue.remove(0);
        lock.holders.push(Entry { standing, fence, ..first });
        Some(lock)
    }
}

/// The calls. Each returns whether the answer is right, and has its effect if so.
impl Lock {
    fn allows(&mut self, event: &Event, rules: Rules) -> bool {
        if rules == Rules::Quorum && self.excuses(event) {
            return true;
        }
        match event.exchange {
            Exchange::Act(ref it, Outcome::Turn(turn), ends) => match turn {
                Turn::Granted(fence) => self.grant(&it.claim, fence, ends, event, rules),
                _ => self.refuse(&it.claim, turn, ends, event),
            },
            Exchange::Act(ref it, outcome, ends) => {
                self.act(&it.claim, it.action, outcome.is_yes(), ends, rules)
            }
            Exchange::Force(force, answer) => {
                let was_held = !self.holders.is_empty();
                self.holders
                    .retain(|it| force == Force::Revoke && it.standing != Standing::Resting);
                self.holders.iter_mut().for_each(|it| it.standing = Standing::Revoked);
                answer == was_held
            }
            Exchange::Inspect(ref info) => self.is_shown_by(info.as_ref(), event, rules),
        }
    }

    /// Takes a quorum's answer on trust, unless it lets a token hold. Whom it concerns may be gone from now on.
    fn excuses(&mut self, event: &Event) -> bool {
        let tokens = match &event.exchange {
            Exchange::Inspect(_) => return true,
            Exchange::Force(..) => self.holders.iter().map(|it| it.token).collect(),
            Exchange::Act(it, outcome, _) => match it.action {
                Action::Release | Action::HoldOn => {
                    self.leave(it.claim.token);
                    return true;
                }
                _ if outcome.is_yes() => return false,
                Action::SwapToken(old) => vec![old],
                _ => vec![it.claim.token],
            },
        };
        for holder in self.holders.iter_mut().filter(|it| tokens.contains(&it.token)) {
            holder.ends.earliest = event.time.start;
        }
        true
    }

    fn grant(
        &mut self,
        claim: &Claim,
        fence: i64,
        ends: Window,
        event: &Event,
        rules: Rules,
    ) -> bool {
        // A quorum gives back a grant that took longer than its lease, as its fence may be stale.
        let is_void = rules != Rules::Atomic && event.time.end >= ends.earliest;
        // Its readers may be given one fence.
        let is_ordered = rules == Rules::Atomic || claim.mode == Mode::Exclusive && !is_void;
        let highest = if is_ordered { self.highest_fence } else { 0 };
        if !is_void {
            self.highest_fence = self.highest_fence.max(fence);
        }
        let Some(holder) = self.holder(claim.token) else {
            let is_admitted = self.is_next(claim);
            self.queue.retain(|it| it.token != claim.token);
            self.holders.push(Entry::new(claim, Standing::Holding, Fence::Known(fence), ends));
            return is_admitted && fence > highest;
        };
        match std::mem::replace(&mut holder.fence, Fence::Known(fence)) {
            Fence::Known(before) => {
                holder.lengthen(ends, false);
                fence >= before
            }
            Fence::Above(before) => {
                holder.ends.earliest = ends.earliest;
                holder.lengthen(ends, true);
                fence > before
            }
        }
    }

    fn refuse(&mut self, claim: &Claim, turn: Turn, lease: Window, event: &Event) -> bool {
        let is_right = self.holder(claim.token).is_none() && self.may_refuse(claim);
        if turn != Turn::Busy {
            // A grant to a waiter may be held for only as long as its place, or for a lease from any time on.
            let place = event.time.start + PLACE_LIFETIME * 9 / 10;
            let ends = Window { earliest: lease.earliest.min(place), latest: lease.latest + LONG };
            match self.queue.iter_mut().find(|it| it.token == claim.token) {
                Some(waiter) => waiter.ends = ends,
                None => {
                    self.queue.push(Entry::new(claim, Standing::Waiting, Fence::Above(0), ends))
                }
            }
        }
        is_right
    }

    fn act(
        &mut self,
        claim: &Claim,
        action: Action,
        yes: bool,
        ends: Window,
        rules: Rules,
    ) -> bool {
        let mut lengthens = !matches!(action, Action::SwapToken(_));
        if let Action::SwapToken(old) = action
            && let Some(holder) = self.holder(old)
        {
            (holder.token, holder.label) = (claim.token, claim.label.clone());
            lengthens = true;
            if rules == Rules::Quorum {
                holder.ends.earliest = ends.earliest;
            }
        }
        let holder = self.holder(claim.token);
        let holds = holder.is_some();
        match (action, holder) {
            (Action::HoldOn, Some(holder)) => {
                (holder.standing, holder.ends) = (Standing::Resting, ends)
            }
            (Action::HoldOn | Action::Release, _) => self.leave(claim.token),
            (_, Some(holder)) => holder.lengthen(ends, lengthens),
            (Action::Restore(fence), None) if yes => {
                let has_entry = self.holders.iter().any(|it| it.token == claim.token);
                let fits = self.has_room(claim.mode.limit()) && !has_entry;
                self.highest_fence = self.highest_fence.max(fence);
                self.holders.push(Entry::new(claim, Standing::Holding, Fence::Known(fence), ends));
                return fits;
            }
            (Action::Restore(_), None) => return self.may_refuse(claim),
            (_, None) => {}
        }
        yes == holds
    }

    fn is_shown_by(&self, info: Option<&LockInfo>, event: &Event, rules: Rules) -> bool {
        let Some(info) = info else { return self.size() == 0 };
        let shows = |shown: &Holder, entry: &Entry| {
            let has_fence = match entry.fence {
                Fence::Known(fence) => shown.fence == fence,
                Fence::Above(fence) => shown.fence > fence,
            };
            let ends = event.time.start + shown.remaining..event.time.end + shown.remaining;
            let has_time = ends.start <= entry.ends.latest && ends.end >= entry.ends.earliest;
            *shown.label == *entry.label
                && shown.released == (entry.standing == Standing::Resting)
                && shown.revoked == (entry.standing == Standing::Revoked)
                && (has_fence && has_time || rules != Rules::Atomic)
        };
        let limit = match info.state {
            LockState::Held { mode, .. } => Some(mode.limit()),
            _ => None,
        };
        self.size() > 0
            && (info.holders().len(), info.waiters) == (self.holders.len(), self.queue.len())
            && limit == self.holders.iter().map(|it| it.limit).min()
            && self
                .holders
                .iter()
                .all(|entry| info.holders().iter().any(|shown| shows(shown, entry)))
    }
}

impl Lock {
    pub(super) fn size(&self) -> usize {
        self.entries().count()
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.holders.iter().chain(&self.queue)
    }

    fn holder(&mut self, token: Token) -> Option<&mut Entry> {
        self.holders.iter_mut().find(|it| it.token == token && it.standing == Standing::Holding)
    }

    fn has_room(&self, limit: u32) -> bool {
        self.holders.len() < self.holders.iter().map(|it| it.limit).fold(limit, u32::min) as usize
    }

    fn is_next(&self, claim: &Claim) -> bool {
        self.has_room(claim.mode.limit())
            && self.queue.first().is_none_or(|first| first.token == claim.token)
    }

    fn may_refuse(&self, claim: &Claim) -> bool {
        !self.is_next(claim) || self.spent.contains(&claim.token)
    }

    fn leave(&mut self, token: Token) {
        self.spent.insert(token);
        self.holders.retain(|it| it.token != token || it.standing == Standing::Resting);
        self.queue.retain(|it| it.token != token);
    }
}

impl Entry {
    /// A call that is repeated may lengthen the lease, and need not.
    fn lengthen(&mut self, to: Window, is_certain: bool) {
        self.ends.latest = self.ends.latest.max(to.latest);
        if is_certain {
            self.ends.earliest = self.ends.earliest.max(to.earliest);
        }
    }

    fn new(claim: &Claim, standing: Standing, fence: Fence, ends: Window) -> Self {
        let (token, label, limit) = (claim.token, claim.label.clone(), claim.mode.limit());
        Self { token, label, limit, standing, fence, ends }
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { label, standing, .. } in self.entries() {
            write!(f, "{label} was {}, ", format!("{standing:?}").to_lowercase())?;
        }
        let start = if self.size() == 0 { "the lock was free " } else { "" };
        write!(f, "{start}and the highest fence was {}", self.highest_fence)
    }
}
