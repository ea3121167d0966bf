//! What some calls on a lock come to, if its record is as it was last seen, and the write that makes it so.

use std::collections::BTreeSet;
use std::time::Duration;

use tenure_core::Result;
use tenure_core::backend::{Action, HEARTBEAT, Notice, Outcome, Turn};
use tenure_rules::{Environment, Lock, Time};

use crate::call::{Call, Response};
use crate::clock::micros;
use crate::contents::{Contents, Queue, StoredHolder};
use crate::slot::{Client, Slot};
use crate::{ClientId, Write};

/// How long a write is valid at most.
pub(crate) const WINDOW: Duration = Duration::from_secs(3);
/// Waiters that ask again cause a write only when the record's place for them is this far behind.
const PLACE_SLACK: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_millis(50);

pub(crate) struct Draft {
    pub(crate) lock: Lock,
    pub(crate) contents: Contents,
    /// To the first of the calls, or to all.
    pub(crate) responses: Vec<Result<Response>>,
    pub(crate) notices: Vec<Notice>,
    /// If there is none, the responses are right once a read has shown the record.
    pub(crate) write: Option<Write>,
}

impl Draft {
    pub(crate) fn new<'a>(
        slot: &Slot,
        calls: impl Iterator<Item = &'a Call>,
        client: Client,
        now: Time,
    ) -> Self {
        let mut drafter = Drafter::new(slot, client, now);
        let mut responses = drafter.respond(calls);
        if !client.listens {
            drafter.have_first_waiter_poll(&mut responses);
        }
        let write = drafter.write(&responses);
        let Drafter { lock, contents, env, .. } = drafter;
        Self { lock, contents, responses, notices: env.notices, write }
    }
}

/// A copy of the slot's lock, as the calls change it.
struct Drafter<'a> {
    slot: &'a Slot,
    client: Client,
    lock: Lock,
    /// With only the other clients' queues, until the write is made.
    contents: Contents,
    env: Environment,
    /// The last fence and arrival before the calls.
    counters: (i64, u64),
    valid_until: Time,
    lets_go: bool,
}

impl<'a> Drafter<'a> {
    fn new(slot: &'a Slot, client: Client, now: Time) -> Self {
        // Fences and stamps follow the clock, so that they also rise across records and backends.
        let last_fence = slot.version.unwrap_or(0).max(micros(now) as i64);
        let last_arrival = slot.contents.last_arrival.max(micros(now));
        let mut env =
            Environment { now, client: client.id, last_fence, last_arrival, ..Default::default() };
        let (mut lock, mut contents) = (slot.lock.clone(), slot.contents.clone());
        contents.queues.retain(|it| it.client != client.id && it.lapses > micros(now));
        lock.first_elsewhere = contents.queues.iter().map(|it| it.first_arrival).min();
        lock.expire(&mut env);
        let counters = (last_fence, last_arrival);
        Self {
            slot,
            client,
            lock,
            contents,
            env,
            counters,
            valid_until: now + WINDOW,
            lets_go: false,
        }
    }

    /// A new record can have only one fence, its version. So it ends with its first holder, and waiters, who
    /// could be granted several, get a record before any call runs.
    fn respond<'b>(&mut self, calls: impl Iterator<Item = &'b Call>) -> Vec<Result<Response>> {
        let mut responses = Vec::new();
        for call in calls {
            if self.slot.version.is_none() && !self.lock.is_idle() {
                break;
            }
            let response = call.run(&mut self.lock, &mut self.env, &self.contents.queues);
            self.valid_until = self
                .end_of_lease_behind(call, &response)
                .unwrap_or(Time::MAX)
                .min(self.valid_until);
            self.lets_go |= matches!(call, Call::Act(it) if matches!(it.action, Action::Release | Action::HoldOn));
            responses.push(response);
        }
        responses
    }

    /// When a lease ends that the response takes to be running. A yes rests only on the token's own.
    fn end_of_lease_behind(&self, call: &Call, response: &Result<Response>) -> Option<Time> {
        let (holders, is_running) = (self.slot.lock.holders(), |end: &Time| *end > self.env.now);
        match (call, response) {
            (Call::Act(it), Ok(Response::Outcome(outcome))) if outcome.is_yes() => {
                let old =
                    if let Action::SwapToken(old) = it.action { holders.get(&old) } else { None };
                old.or(holders.get(&it.claim.token)).map(|it| it.expires).filter(is_running)
            }
            _ => holders.values().map(|it| it.expires).filter(is_running).min(),
        }
    }

    /// More slowly the longer the holders have stayed.
    fn have_first_waiter_poll(&mut self, responses: &mut [Result<Response>]) {
        let Some(first) = self.lock.waiters().next() else { return };
        let changed = Time::from_micros(self.contents.holders_changed);
        let unchanged =
            if self.holders_differ() { Time::ZERO } else { self.env.now.saturating_sub(changed) };
        let after = (Duration::from_millis(1) + unchanged / 8).min(SLOWEST_POLL);
        for response in responses {
            if let Ok(Response::Outcome(Outcome::Turn(Turn::Queued { arrival, ask_again }))) =
                response
                && *arrival == first.arrival
            {
                return *ask_again = after.min(*ask_again);
            }
        }
        if self
            .slot
            .lock
            .waiters()
            .next()
            .is_none_or(|before| before.claim.token != first.claim.token)
        {
            self.env.notices.push(Notice::AskAgain { token: first.claim.token, after });
        }
    }

    /// Also if a lease has ended. Unless that is written, a renewal on its way could undo what has been answered.
    fn holders_differ(&self) -> bool {
        self.lock.holders() != self.slot.lock.holders() || self.env.last_fence != self.counters.0
    }

    fn queue_differs(&self, queue: Option<Queue>) -> bool {
        let stored = self.slot.contents.queues.iter().find(|it| it.client == self.client.id);
        let is_current = match (stored, queue) {
            (Some(stored), Some(queue)) => {
                Queue { lapses: queue.lapses, ..*stored } == queue
                    && queue.lapses.saturating_sub(stored.lapses) <= micros(PLACE_SLACK)
            }
            (stored, queue) => stored.is_none() && queue.is_none(),
        };
        !is_current || self.env.last_arrival != self.counters.1
    }

    fn write(&mut self, responses: &[Result<Response>]) -> Option<Write> {
        let (slot, now, queue) = (self.slot, self.env.now, Queue::of(&self.lock, self.client));
        let holders_differ = self.holders_differ();
        if let Some(end) = slot.doubt {
            self.contents.kept_until =
                self.contents.kept_until.max(micros(end.max(now + HEARTBEAT)));
        }
        self.contents.queues.extend(queue);
        let expires = self.expires();
        let is_empty = expires <= now;
        // A release that finds nothing must still beat the acquire that got no answer.
        let must_beat_doubt = self.lets_go && slot.doubt.is_some();
        if !(holders_differ
            || self.queue_differs(queue)
            || is_empty && slot.version.is_some()
            || must_beat_doubt)
        {
            return None;
        }

        let contents = &mut self.contents;
        contents.holders = self.lock.holders().iter().map(StoredHolder::new).collect();
        if slot.version.is_none()
            && let Some(Ok(Response::Outcome(Outcome::Turn(Turn::Granted(_))))) = responses.last()
        {
            contents.holders.iter_mut().for_each(|it| it.fence = None);
        }
        contents.last_arrival = self.env.last_arrival;
        if holders_differ {
            contents.holders_changed = micros(now);
        }
        // A deletion's version is kept low, as every new record must go above it.
        let fence = if is_empty && self.env.last_fence == self.counters.0 {
            0
        } else {
            self.env.last_fence
        };
        Some(Write {
            client: self.client.id,
            expected: slot.version,
            window: Time::from_micros(micros(now))..self.valid_until,
            version: fence.max(slot.version.unwrap_or(0) + 1),
            data: (!is_empty).then(|| contents.encode()),
            expires,
            reserve: None,
            wake: self.whom_to_wake(holders_differ),
        })
    }

    fn expires(&self) -> Time {
        let places =
            self.contents.queues.iter().map(|it| it.lapses).chain([self.contents.kept_until]);
        let leases = self.lock.holders().values().map(|it| it.expires);
        places.map(Time::from_micros).chain(leases).max().unwrap_or_default()
    }

    /// The clients whose holders are forced out, and the one whose turn may come before its next heartbeat.
    fn whom_to_wake(&self, holders_differ: bool) -> Vec<ClientId> {
        let first =
            |contents: &Contents| contents.queues.iter().min_by_key(|it| it.first_arrival).copied();
        let is_news = |it: &Queue| holders_differ || first(&self.slot.contents) != Some(*it);
        let ends_soon =
            || self.lock.holders().values().any(|it| it.expires < self.env.now + HEARTBEAT);
        let may_get_in = |it: &Queue| self.lock.has_room(it.first_limit) || ends_soon();
        let next = first(&self.contents).filter(|it| it.listens && is_news(it) && may_get_in(it));
        let forced = self.env.notices.iter().filter_map(|notice| match notice {
            Notice::Revoked { token } => Some(self.slot.lock.holders().get(token)?.client),
            _ => None,
        });
        let others = forced.chain(next.map(|it| it.client)).filter(|it| *it != self.client.id);
        BTreeSet::from_iter(others).into_iter().collect()
    }
}
