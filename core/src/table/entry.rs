//! One token: which state it is in, and how it goes from one to the next.

use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use super::Route;
use super::acquire::{Acquire, Progress};
use super::hold::Hold;
use super::release::Release;
use crate::backend::{Notice, Operation, Outcome, REQUEST_LIMIT};
use crate::lease::{End, OnDrop};
use crate::{Lease, Result};

pub(super) struct Entry {
    /// For everything but renewals.
    pub(super) route: Route,
    pub(super) state: State,
    /// Of the future that waits for the acquire or the release.
    pub(super) waker: Option<Waker>,
    /// Where the schedule has it: in a route's queue, and among the timers.
    pub(super) queued: Option<Route>,
    pub(super) timer: Option<Instant>,
}

pub(super) enum State {
    Acquiring(Box<Acquire>),
    Held(Hold),
    Releasing(Box<Release>),
    Gone,
}

impl Entry {
    /// When it has something to send, and on which route. If both are due, the one that came due later is sent.
    pub(super) fn sends(&self) -> [Option<(Instant, Route)>; 2] {
        let on = |route, moment: Option<Instant>| moment.map(|moment| (moment, route));
        match (&self.state, self.pending_release()) {
            (State::Acquiring(acquire), _) => [on(self.route, acquire.send_at()), None],
            (State::Held(hold), _) => {
                let repeat = hold.repeat_at.filter(|_| self.route == Route::Direct);
                [on(Route::Renewals, hold.renew_at), on(Route::Direct, repeat)]
            }
            (_, Some(release)) => {
                let take_over = release.take_over_at(self.route);
                [on(self.route, release.tries.due()), on(Route::Background, Some(take_over))]
            }
            (_, None) => [None, None],
        }
    }

    pub(super) fn pending_release(&self) -> Option<&Release> {
        let State::Releasing(release) = &self.state else { return None };
        release.result.is_none().then_some(release)
    }

    /// The lock of a pending release that no caller awaits.
    pub(super) fn unawaited(&self) -> Option<&Arc<str>> {
        let release = self.pending_release().filter(|release| release.caller_waits_until.is_none());
        release.map(|release| &release.claim.name)
    }

    /// When a future that is waiting can go on. A time that has passed means at once.
    pub(super) fn wake_at(&self) -> Option<Instant> {
        match (&self.state, &self.waker) {
            (State::Acquiring(acquire), Some(_)) => Some(acquire.wake_at()),
            (State::Releasing(release), Some(_)) => release.caller_waits_until,
            _ => None,
        }
    }

    pub(super) fn lease(&self) -> Option<&Lease> {
        if let State::Held(hold) = &self.state { Some(&hold.lease) } else { None }
    }

    pub(super) fn is_gone(&self) -> bool {
        match &self.state {
            State::Releasing(release) => {
                release.result.is_some() && release.caller_waits_until.is_none()
            }
            state => matches!(state, State::Gone),
        }
    }

    /// `None` if it is not acquiring.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Progress> {
        let State::Acquiring(acquire) = &mut self.state else { return None };
        let progress = acquire.poll(now);
        if let Progress::Ended(Ok(Some(lease))) = &progress {
            self.state = State::Held(Hold::new(lease.clone(), now));
        }
        Some(progress)
    }

    /// Keeps the waker of a future that has to wait, or else goes on without that future.
    pub(super) fn end_poll(&mut self, is_pending: bool, waker: &Waker, now: Instant) {
        if is_pending { self.waker = Some(waker.clone()) } else { self.cancel(now) }
    }

    /// Its time to send on `route` has come.
    pub(super) fn send(&mut self, route: Route, now: Instant) -> Option<Operation> {
        match &mut self.state {
            State::Acquiring(acquire) => acquire.send(now),
            State::Held(hold) => hold.send(route, now),
            State::Releasing(release) => Some(release.send(route, now)),
            State::Gone => None,
        }
    }

    pub(super) fn answer(
        &mut self,
        operation: &Operation,
        sent: Instant,
        answer: &Result<Outcome>,
        now: Instant,
    ) {
        match &mut self.state {
            State::Acquiring(acquire) => acquire.answer(answer, now),
            State::Held(hold) => hold.answer(answer, sent, operation.claim.lease, now),
            State::Releasing(release) => release.answer(operation.action, answer, now),
            State::Gone => {}
        }
    }

    pub(super) fn hear(&mut self, notice: &Notice, now: Instant) {
        match (&mut self.state, notice) {
            (State::Acquiring(acquire), _) => acquire.hear(notice, now),
            (State::Held(hold), Notice::Revoked { .. }) => hold.revoke(now),
            (State::Held(hold), Notice::Reconnected) => hold.renew_at = Some(now),
            _ => {}
        }
    }

    /// Ends the lease, if it is held.
    pub(super) fn let_go(&mut self, why: End, route: Route, is_awaited: bool, now: Instant) {
        let Some(lease) = self.lease() else { return };
        let (grant, (deadline, on_drop)) = (lease.grant(), lease.end(why, now));
        let min_hold_ends = match on_drop {
            OnDrop::Lapse if !is_awaited => return self.state = State::Gone,
            OnDrop::Undo => None,
            OnDrop::Release | OnDrop::Lapse => Some(grant.min_hold_ends),
        };
        let release = Release {
            min_hold_ends,
            deadline,
            caller_waits_until: is_awaited.then(|| now + REQUEST_LIMIT),
            ..Release::new(&grant.claim, now)
        };
        (self.route, self.state) = (route, State::Releasing(Box::new(release)));
    }

    /// Goes on without its future. An acquire gives back whatever it may have got.
    pub(super) fn cancel(&mut self, now: Instant) {
        self.waker = None;
        match &mut self.state {
            State::Acquiring(acquire) => {
                self.state =
                    acquire.undo(now).map_or(State::Gone, |undo| State::Releasing(undo.into()));
            }
            State::Releasing(release) => release.caller_waits_until = None,
            State::Held(_) | State::Gone => {}
        }
    }
}
