//! What is due when, and how much is in flight.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::Key;
use super::entry::Entry;

/// The most operations in flight on a route. More would only queue at the backend, where a renewal
/// ages and a cancelled acquire cannot be taken back.
const WINDOW: usize = 2048;
/// If a full window gets no answer for this long, what is in flight stops counting. So one server that
/// hangs does not stop the operations for the others.
const WINDOW_PATIENCE: Duration = Duration::from_millis(250);

/// A way to the backend. Each has a window of its own, so a crowd of waiters delays no renewal.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Route {
    /// For callers on the runtime that the backend is connected on. It stops when that is blocked.
    Direct,
    /// For all other callers, and for the releases that `Direct` is slow with. It also has the timers.
    Background,
    Renewals,
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// When each entry must be looked at again. That may be too early, and is never too late.
    pub(super) timers: BTreeSet<(Instant, Key)>,
    queues: [Queue; 3],
}

/// What one route has to send, and has sent.
#[derive(Default)]
pub(crate) struct Queue {
    /// Oldest first. An entry may have changed its mind since.
    pub(super) ready: VecDeque<Key>,
    pub(crate) in_flight: usize,
    /// While the window is full: when it starts again.
    full_until: Option<Instant>,
}

impl Schedule {
    pub(crate) fn queue(&mut self, route: Route) -> &mut Queue {
        &mut self.queues[route as usize]
    }

    /// Queues an entry that has something to send now, and makes sure that its timer is not too late.
    pub(super) fn place(&mut self, key: Key, entry: &mut Entry, now: Instant) {
        let (mut due, mut next) = (None::<(Instant, Route)>, entry.wake_at(now));
        for (moment, route) in entry.sends() {
            let Some(moment) = moment else { continue };
            if moment > now {
                next = Some(moment.min(next.unwrap_or(moment)));
            } else if due.is_none_or(|(other, _)| other < moment) {
                due = Some((moment, route));
            }
        }
        let queued = due.map(|(_, route)| route);
        if let Some(route) = queued.filter(|_| entry.queued != queued) {
            self.queue(route).ready.push_back(key);
        }
        entry.queued = queued;
        if let Some(next) = next.filter(|next| entry.timer.is_none_or(|timer| *next < timer)) {
            entry.timer.replace(next).map(|old| self.timers.remove(&(old, key)));
            self.timers.insert((next, key));
        }
    }

    /// When the driver of `route` next has something to do.
    pub(crate) fn next_timeout(&self, route: Route, now: Instant) -> Option<Instant> {
        let Queue { ready, full_until, .. } = &self.queues[route as usize];
        let send = ready.front().map(|_| full_until.unwrap_or(now));
        let timer = self.timers.first().filter(|_| route == Route::Background);
        send.into_iter().chain(timer.map(|(moment, _)| *moment)).min()
    }
}

impl Queue {
    /// The next entry to send, if the window has room.
    pub(super) fn pop(&mut self, now: Instant) -> Option<Key> {
        if self.ready.is_empty() {
            self.ready.shrink_to(WINDOW);
        }
        self.ready.pop_front_if(|_| self.full_until.is_none_or(|until| now >= until))
    }

    pub(super) fn note_sent(&mut self, now: Instant) {
        self.in_flight = self.in_flight % WINDOW + 1;
        self.full_until = (self.in_flight == WINDOW).then(|| now + WINDOW_PATIENCE);
    }

    pub(crate) fn note_answered(&mut self) {
        (self.in_flight, self.full_until) = (self.in_flight.saturating_sub(1), None);
    }
}
