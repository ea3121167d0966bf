//! A pending release. It is sent until it is answered, or the lock has surely expired.

use std::sync::Arc;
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
}

impl Release {
    /// The release of a claim that has no guard and no caller.
    pub(super) fn new(claim: &Arc<Claim>, due: Instant) -> Self {
        Self {
            claim: claim.clone(),
            min_hold_ends: None,
            deadline: due,
            tries: Tries::new(due),
            was_in_background: false,
            depends_on_acquire: false,
            caller_waits_until: None,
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

    pub(super) fn send(&mut self, route: Route, now: Instant) -> Operation {
        self.was_in_background = route == Route::Background;
        self.tries.send(now);
        match whole_millis(self.min_hold_ends.unwrap_or(now) - now) {
            Duration::ZERO => Operation::new(self.claim.clone(), Action::Release),
            rest => Operation::new(self.claim.lasting(rest), Action::HoldOn),
        }
    }

    /// Takes the answer to any of the token's operations. If that ends the release, it gives its result:
    /// whether the backend still had the lock.
    pub(super) fn answer(
        &mut self,
        action: Action,
        answer: &Result<Outcome>,
        now: Instant,
    ) -> Option<Result<bool>> {
        let may_last = || now < self.deadline + self.claim.lease.max(REQUEST_LIMIT);
        match (action, answer) {
            (Action::Extend, _) => {}
            (Action::Release | Action::HoldOn, Ok(outcome)) => {
                // "Not yours" is what a release that took effect hears when it is repeated.
                let is_repeat =
                    self.tries.first_unanswered.is_some_and(|sent| sent < self.deadline);
                return Some(Ok(!outcome.is_no() || is_repeat));
            }
            (Action::Release | Action::HoldOn, Err(error))
                if error.is_transient() && may_last() =>
            {
                self.tries.fail(error, self.claim.token, now);
            }
            (Action::Release | Action::HoldOn, Err(error)) => return Some(Err(error.clone())),
            // The acquire that it was held back for.
            (_, acquired) if self.depends_on_acquire && leaves_nothing(acquired) => {
                return Some(Ok(false));
            }
            _ => self.tries.at = self.tries.at.min(now),
        }
        None
    }
}

/// Whether an acquire with this answer has left neither a grant nor a place on the backend.
pub(super) fn leaves_nothing(answer: &Result<Outcome>) -> bool {
    answer.as_ref().map_or_else(|error| !error.may_have_had_effect(), |outcome| outcome.is_no())
}
