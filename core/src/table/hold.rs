//! Keeping a lock: renewing its lease, and ending that when the backend says no.

use std::time::Duration;

use tokio::time::Instant;

use super::Route;
use crate::backend::{Action, Operation, Outcome};
use crate::deadline::deadline;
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
    pub(super) fn new(lease: Lease, now: Instant) -> Self {
        let renewal = lease.grant().renewal;
        let renew_at = lease.held_at(now).ok().and_then(|end| renewal.renew_at(end, now));
        Self { lease, renew_at, repeat_at: None }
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

    /// Takes the answer to a renewal for `asked`.
    pub(super) fn answer(
        &mut self,
        answer: &Result<Outcome>,
        sent: Instant,
        asked: Duration,
        now: Instant,
    ) {
        let renewal = self.lease.grant().renewal;
        let wants_repeat = self.repeat_at.take().is_some();
        match answer {
            Ok(Outcome::Yes) => {
                let end = self.lease.prolong(deadline(sent, asked), now);
                self.renew_at = end.and_then(|end| renewal.renew_at(end, now));
            }
            Ok(_) => self.revoke(now),
            Err(_) => {
                (self.renew_at, self.repeat_at) =
                    (Some(renewal.retry_at(now)), wants_repeat.then_some(now))
            }
        }
    }

    pub(super) fn revoke(&mut self, now: Instant) {
        self.lease.end(End::Revoked, now);
        (self.renew_at, self.repeat_at) = (None, None);
    }
}
