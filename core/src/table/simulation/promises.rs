//! The promises of `docs/guarantees.md`, as checks on a world. Each failure names the one it breaks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::callers::{Doing, Request};
use super::store::micros;
use super::{Faults, MILLISECOND, ROUTES, Time, World};
use crate::backend::{Action, Operation, Outcome, REQUEST_LIMIT, Token, Turn};
use crate::lease::End;
use crate::table::Route;
use crate::{Lease, Mode, Result};

#[derive(Default)]
pub(super) struct Promises {
    pub(super) grants: u64,
    /// The tokens of detached guards, and of releases that met a long outage.
    pub(super) left_to_lapse: Vec<Token>,
    /// When each token's release first failed, while it is pending.
    failing_since: BTreeMap<Token, Time>,
    locks: BTreeMap<&'static str, History>,
}

#[derive(Default)]
struct History {
    /// The highest fence of any guard, and of an exclusive one.
    fence: i64,
    exclusive_fence: i64,
    /// No other guard may be granted before this, for an exclusive one's `min_hold`.
    rests_until: Time,
}

impl World {
    /// What must hold of a lock at any moment.
    pub(super) fn check_lock(&self, name: &str) {
        let mut limits = Vec::new();
        for caller in &self.callers {
            let Doing::Holding(request, lease) = &caller.doing else { continue };
            let process = &self.processes[caller.process];
            if let (true, Ok(deadline)) =
                (request.name == name, lease.held_at(process.clock(self.now)))
            {
                let token = lease.grant().claim.token;
                let holder = self.store.holders(name, self.now).find(|each| each.token == token);
                let is_backed =
                    holder.is_some_and(|each| process.time_of(deadline) <= self.store.expiry(each));
                assert!(is_backed, "Told first: a guard outlasts its lock in the store");
                limits.push(request.terms.mode.limit() as usize);
            }
        }
        assert!(limits.iter().all(|limit| limits.len() <= *limit), "One holder: {limits:?}");

        for token in self.store.tokens(name, self.now) {
            let is_kept = self.has_entry(token) || self.promises.left_to_lapse.contains(&token);
            let failed = self.promises.failing_since.get(&token);
            let is_given_up =
                failed.is_some_and(|since| self.now > since + micros(REQUEST_LIMIT) / 2);
            assert!(
                is_kept || is_given_up,
                "Nothing left behind: no table knows a token in the store"
            );
        }
    }

    /// A guard was dropped a while ago. Whether its runtime has run since makes no difference.
    pub(super) fn check_freed(&self, name: &str, token: Token) {
        let is_freed = self.store.tokens(name, self.now).all(|each| each != token);
        assert!(is_freed || self.faults == Faults::All, "Nothing left behind: a release is late");
    }

    pub(super) fn check_sending(&mut self, process: usize, route: Route, operation: &Operation) {
        let (token, now) = (operation.claim.token, self.processes[process].clock(self.now));
        let guard = self.callers.iter().find_map(|caller| match &caller.doing {
            Doing::Holding(_, lease) if lease.grant().claim.token == token => Some(lease),
            _ => None,
        });
        let guard = guard.filter(|lease| lease.held_at(now).is_ok());
        match operation.action {
            Action::Extend if route == Route::Renewals || guard.is_some() => {
                let grant = guard.expect("Expiry: a lock with no live guard is renewed").grant();
                let end = grant.renewal.max_hold_ends.unwrap_or(now + operation.claim.lease);
                let is_within = now + operation.claim.lease <= end + Duration::from_millis(1);
                assert!(is_within, "Expiry: a renewal reaches past max_hold");
            }
            Action::Release | Action::HoldOn => {
                assert!(guard.is_none(), "Token-safe: the lock of a live guard is released");
            }
            action => {
                let request = self.request_of(token).expect("a cancelled acquire is sent");
                assert!(request.goal.deadline.is_none_or(|end| now < end), "a dead call is sent");
                let keeps_place = !matches!(action, Action::Enqueue(place) if request.arrival.is_some() && place.arrival.is_none());
                assert!(keeps_place, "Fair: a waiter does not quote its place");
            }
        }
    }

    pub(super) fn note_answer(&mut self, operation: &Operation, answer: &Result<Outcome>) {
        let token = operation.claim.token;
        if let (Action::Release | Action::HoldOn, Err(_)) = (operation.action, answer) {
            self.promises.failing_since.entry(token).or_insert(self.now);
        }
        let is_calm = self.faults == Faults::None;
        let Some(request) = self.request_of(token) else { return };
        request.has_heard_busy |= matches!(
            answer,
            Ok(Outcome::Bool(false) | Outcome::Turn(Turn::Busy | Turn::Queued { .. }))
        );
        if let Ok(Outcome::Turn(Turn::Queued { arrival, .. })) = *answer {
            let first = *request.arrival.get_or_insert(arrival);
            assert!(first == arrival || !is_calm, "Fair: a waiter has lost its place");
        }
    }

    /// An acquire has ended.
    pub(super) fn check_result(
        &mut self,
        process: usize,
        request: &Request,
        result: &Result<Option<Lease>>,
    ) {
        let (now, is_calm) = (self.processes[process].clock(self.now), self.faults == Faults::None);
        let is_prompt =
            request.goal.deadline.is_none_or(|end| now < end + Duration::from_millis(1));
        assert!(is_prompt || !is_calm, "a timeout is late");
        let lease = match result {
            Ok(Some(lease)) => lease,
            Ok(None) => {
                assert!(request.has_heard_busy, "Busy, lost and down differ: nobody said busy");
                let is_early =
                    request.goal.waits() && request.goal.deadline.is_none_or(|end| now < end);
                return assert!(!is_early, "a wait ends before its timeout");
            }
            Err(error) => return assert!(!is_calm, "Busy, lost and down differ: {error}"),
        };
        let left = lease.held_at(now).expect("a guard is born lost") - now;
        assert!(left >= request.terms.lease * 2 / 3, "a guard is handed out nearly expired");
        self.promises.grants += 1;

        let (token, is_exclusive) =
            (lease.grant().claim.token, request.terms.mode == Mode::Exclusive);
        let holder = self.store.holders(request.name, self.now).find(|each| each.token == token);
        let granted = holder.expect("Told first: a guard is born without its lock").granted;
        let history = self.promises.locks.entry(request.name).or_default();
        // A ticket keeps its fence.
        let least = if is_exclusive { history.fence } else { history.exclusive_fence };
        assert!(lease.fence() > least || lease.fence() == request.goal.fence, "Fenced");
        history.fence = history.fence.max(lease.fence());
        assert!(
            granted >= history.rests_until || self.faults == Faults::All,
            "min_hold is cut short"
        );
        if is_exclusive {
            history.exclusive_fence = lease.fence();
            let min_hold = micros(request.terms.min_hold) * 98 / 100;
            history.rests_until = (granted + min_hold).saturating_sub(MILLISECOND);
        }
    }

    /// A guard is about to be let go. Only a fault may have cost it its lock.
    pub(super) fn check_hold(&self, process: usize, request: &Request, lease: &Lease) {
        let is_held = lease.held_at(self.processes[process].clock(self.now)).is_ok();
        let may_end = request.terms.no_renewal || request.terms.max_hold.is_some();
        assert!(
            is_held || may_end || self.faults == Faults::All,
            "a live holder has lost its lock"
        );
    }

    pub(super) fn check_release(&self, caller: usize, result: Result<bool>) {
        let Doing::Releasing(lease) = &self.callers[caller].doing else { return };
        // On a clock that is slower than the store's, a release can be a moment too late.
        let is_safe =
            !lease.grant().renewal.no_renewal && lease.grant().renewal.max_hold_ends.is_none();
        let must_succeed = self.faults == Faults::None && is_safe;
        assert!(matches!(result, Ok(true)) || !must_succeed, "a release says {result:?}");
        assert!(lease.end_reason() == Some(End::Released) || !must_succeed);
    }

    /// Nothing is left to happen.
    pub(super) fn check_end(&mut self) {
        let is_idle = self.callers.iter().all(|caller| matches!(caller.doing, Doing::Nothing));
        assert!(is_idle, "a caller is never woken");
        for table in self.processes.iter_mut().map(|process| &mut process.table) {
            assert!(table.entries.is_empty(), "Nothing left behind: an entry is never removed");
            assert!(table.unawaited.is_empty());
            assert!(ROUTES.iter().all(|route| table.schedule.queue(*route).in_flight == 0));
        }
    }

    fn has_entry(&self, token: Token) -> bool {
        let mut tables = self.processes.iter().map(|process| &process.table);
        tables.any(|table| {
            table.tokens.key(token).is_some_and(|key| table.entries.contains_key(&key))
        })
    }

    fn request_of(&mut self, token: Token) -> Option<&mut Request> {
        self.callers.iter_mut().find_map(|caller| {
            let Doing::Acquiring(request) = &mut caller.doing else { return None };
            (self.processes[caller.process].table.tokens.token(request.key?) == token)
                .then_some(request)
        })
    }
}
