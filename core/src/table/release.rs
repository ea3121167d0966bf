//! A pending release. It is sent until it is answered, or the lock has surely expired.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::Route;
use super::tries::{ABANDONED, Tries};
use crate::Result;
use crate::backend::{Action, Claim, Operation, Outcome, REQUEST_LIMIT};
use crate::deadline::whole_millis;

/// How long the direct route has for a release, before the background route sends it too: the
/// runtime may be blocked or idle. That is less likely while a caller on it awaits the answer.
pub(super) const TAKE_OVER: Duration = Duration::from_millis(100);
const TAKE_OVER_AWAITED: Duration = Duration::from_secs(1);

pub(super) struct Release {
    pub(super) claim: Arc<Claim>,
    pub(super) min_hold_ends: Option<Instant>,
    /// The holder's deadline. One more lease after it, the lock has surely expired.
    pub(super) deadline: Instant,
    pub(super) tries: Tries,
    /// Its latest try.
    pub(super) was_in_background: bool,
    /// There is nothing to release, unless an acquire that is in flight leaves something.
    pub(super) depends_on_acquire: bool,
    pub(super) caller_waits_until: Option<Instant>,
    /// Once it has ended: whether the backend still had the lock.
    pub(super) result: Option<Result<bool>>,
}

impl Release {
    /// The release of a claim that has no guard and no caller.
    pub(super) fn new(claim: &Arc<Claim>, due: Instant) -> Self {
        let (min_hold_ends, was_in_background, depends_on_acquire, caller_waits_until, result) =
            Default::default();
        let (claim, deadline, tries) = (claim.clone(), due, Tries::new(due));
        Self {
            claim,
            min_hold_ends,
            deadline,
            tries,
            was_in_background,
            depends_on_acquire,
            caller_waits_until,
            result,
        }
    }

    /// When the background route is to send it, unless `route` has finished with it. After a failure
    /// there it is `route`'s turn again, since either connection may be the one that works.
    pub(super) fn take_over_at(&self, route: Route) -> Instant {
        let is_direct =
            route == Route::Direct && !(self.tries.is_in_flight && self.was_in_background);
        let patience = self.caller_waits_until.map_or(TAKE_OVER, |_| TAKE_OVER_AWAITED);
        self.tries.at + if is_direct { patience } else { ABANDONED }
    }

    pub(super) fn poll(&self, now: Instant) -> Poll<Result<bool>> {
        match &self.result {
            Some(result) => Poll::Ready(result.clone()),
            None if self.caller_waits_until.is_some_and(|limit| now < limit) => Poll::Pending,
            None => Poll::Ready(Err(self.tries.error())),
        }
    }

    pub(super) fn send(&mut self, route: Route, now: Instant) -> Operation {
        self.was_in_background = route == Route::Background;
        self.tries.send(now);
        match whole_millis(self.min_hold_ends.unwrap_or(now) - now) {
            Duration::ZERO => Operation::new(self.claim.clone(), Action::Release),
            rest => Operation::new(self.claim.lasting(rest), Action::HoldOn),
        }
    }

    /// Takes the answer to any of the token's operations.
    pub(super) fn answer(&mut self, action: Action, answer: &Result<Outcome>, now: Instant) {
        let has_expired = now >= self.deadline + self.claim.lease.max(REQUEST_LIMIT);
        let result = match (action, answer) {
            (Action::Extend, _) => return,
            (Action::Release | Action::HoldOn, Ok(outcome)) => {
                // "Not yours" is what a release that took effect hears when it is repeated.
                let is_repeat =
                    self.tries.first_unanswered.is_some_and(|sent| sent < self.deadline);
                Ok(*outcome == Outcome::Yes || is_repeat)
            }
            (Action::Release | Action::HoldOn, Err(error))
                if error.is_transient() && !has_expired =>
            {
                return self.tries.fail(error, self.claim.token, now);
            }
            (Action::Release | Action::HoldOn, Err(error)) => Err(error.clone()),
            // The acquire that it was held back for.
            (_, acquired) if self.depends_on_acquire && leaves_nothing(acquired) => Ok(false),
            _ => return self.tries.at = self.tries.at.min(now),
        };
        self.result.get_or_insert(result);
        // That wakes the caller.
        self.caller_waits_until = self.caller_waits_until.map(|_| now);
    }
}

/// Whether an acquire with this answer has left neither a grant nor a place on the backend.
pub(super) fn leaves_nothing(answer: &Result<Outcome>) -> bool {
    answer.as_ref().map_or_else(|error| !error.may_have_had_effect(), |no| *no == Outcome::No)
}
