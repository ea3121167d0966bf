//! Keeping a lock: renewing its lease, and ending that when the backend says no.

use tokio::time::Instant;

use super::Route;
use crate::backend::{Action, Operation, Outcome};
use crate::lease::{End, Grant};
use crate::{Lease, Result};

pub(super) struct Hold {
    pub(super) lease: Lease,
    /// `None` if the lease has ended, or renewing it would gain nothing.
    pub(super) renew_at: Option<Instant>,
    /// When the direct route is to repeat a renewal that has not succeeded. Its connection may work
    /// where the library's thread cannot open one.
    pub(super) repeat_at: Option<Instant>,
}

impl Hold {
    pub(super) fn new(lease: Lease, deadline: Instant, now: Instant) -> Self {
        Self { renew_at: lease.grant().renewal.renew_at(deadline, now), repeat_at: None, lease }
    }

    /// The renewal, unless the lease has ended. Another is due in case this one goes unanswered.
    pub(super) fn send(&mut self, route: Route, now: Instant) -> Option<Operation> {
        let Grant { claim, renewal, .. } = self.lease.grant();
        (self.renew_at, self.repeat_at) = (None, None);
        if self.lease.has_ended(now) {
            return None;
        }
        let overdue = renewal.overdue_at(now);
        self.renew_at = Some(overdue);
        self.repeat_at = (route == Route::Renewals).then(|| now + (overdue - now) / 2);
        Some(Operation::new(claim.lasting(renewal.length(now)), Action::Extend))
    }

    /// Takes the answer to a renewal that, if it has succeeded, makes the lock last `until` then.
    pub(super) fn answer(&mut self, answer: &Result<Outcome>, until: Instant, now: Instant) {
        let (renewal, repeat_at) = (self.lease.grant().renewal, self.repeat_at.take());
        match answer {
            Ok(Outcome::Bool(true)) => {
                let end = self.lease.prolong(until, now);
                self.renew_at = end.and_then(|end| renewal.renew_at(end, now));
            }
            Ok(_) => self.revoke(now),
            Err(_) => {
                (self.renew_at, self.repeat_at) =
                    (Some(renewal.retry_at(now)), repeat_at.and(Some(now)))
            }
        }
    }

    pub(super) fn revoke(&mut self, now: Instant) {
        self.lease.end(End::Revoked, now);
        (self.renew_at, self.repeat_at) = (None, None);
    }
}
