//! What a client knows of one lock, and the write that some calls on it need. There is no I/O here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenure_core::backend::{Action, Force, HEARTBEAT, Notice, Operation, Outcome, Token, Turn};
use tenure_core::{Error, ErrorKind, LockInfo, Result};
use tenure_rules::{Environment, Lock, Standing, Time};

use crate::clock::micros;
use crate::contents::{Contents, Queue, StoredHolder};
use crate::{ClientId, Record, Write};

/// How long a write is valid at most.
pub(crate) const WINDOW: Duration = Duration::from_secs(3);
/// Waiters that ask again cause a write only when the record's place for them is this far behind.
const PLACE_SLACK: Duration = Duration::from_millis(250);
/// How long a client remembers a write that got no answer, after that write's window.
const DOUBT_LIMIT: Duration = Duration::from_secs(60);
const SLOWEST_POLL: Duration = Duration::from_millis(50);

pub(crate) enum Call {
    Act(Operation),
    Force(Force),
    Inspect,
    /// Another client has written the record, or it has expired.
    Refresh,
}

pub(crate) enum Response {
    Outcome(Outcome),
    Info(Option<LockInfo>),
}

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) listens: bool,
}

pub(crate) struct Slot {
    /// The record's holders, and this client's waiters.
    lock: Lock,
    /// The record as it was last seen, but for its holders. At first that is a guess that there is none.
    version: Option<i64>,
    reserved: Option<(ClientId, Time)>,
    contents: Contents,
    /// The end of the window of a write that got no answer, until a later one has won. It may still land, as
    /// its commit can be slow.
    pub(crate) doubt: Option<Time>,
}

/// What some calls come to, if the record is as it was last seen.
pub(crate) struct Draft {
    lock: Lock,
    contents: Contents,
    /// To the first of the calls, or to all.
    pub(crate) responses: Vec<Result<Response>>,
    pub(crate) notices: Vec<Notice>,
    /// If there is none, the responses are right once a read has shown the record.
    pub(crate) write: Option<Write>,
}

impl Slot {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let (version, reserved, contents, doubt) = Default::default();
        Self { lock: Lock::new(name), version, reserved, contents, doubt }
    }

    /// Whether the client is likely to come back to it.
    pub(crate) fn is_of_use(&self, client: Client, now: Time) -> bool {
        let mut own = self.lock.holders().values().filter(|it| it.client == client.id);
        own.any(|it| it.standing == Standing::Holding && it.expires > now)
            || self.lock.end_of_places().max(self.doubt.map(|end| end + DOUBT_LIMIT)) > Some(now)
    }

    /// How much longer only another client may write it.
    pub(crate) fn reserved_for(&self, client: Client, now: Time) -> Duration {
        let until = self.reserved.filter(|(other, _)| *other != client.id).map(|(_, until)| until);
        until.unwrap_or_default().saturating_sub(now)
    }

    /// So that the next write is sent, and finds out.
    pub(crate) fn forget_reservation(&mut self) {
        self.reserved = None;
    }

    /// Takes in the record, and returns a notice for each of the client's holders that another has forced out.
    pub(crate) fn see(
        &mut self,
        record: Option<Record>,
        client: Client,
        now: Time,
    ) -> Result<Vec<Notice>> {
        let own =
            self.lock.holders().iter().filter(|(_, it)| it.client == client.id && it.expires > now);
        let own: Vec<_> =
            own.map(|(token, _)| *token).filter(|it| self.lock.is_held_by(*it)).collect();
        self.reserved = record.as_ref().and_then(|it| it.reserved);
        match record {
            Some(record) => {
                self.adopt(Contents::decode(&record)?, Some(record.version), record.written)
            }
            None => self.adopt(Contents::default(), None, Time::ZERO),
        }
        // After a write that got no answer, the client may have let go itself.
        let lost = own.into_iter().filter(|it| !self.lock.is_held_by(*it) && self.doubt.is_none());
        Ok(lost.map(|token| Notice::Revoked { token }).collect())
    }

    /// Takes in a draft that needed no write.
    pub(crate) fn accept(&mut self, draft: &mut Draft) {
        std::mem::swap(&mut self.lock, &mut draft.lock);
    }

    /// Takes in a draft whose write has won.
    pub(crate) fn commit(&mut self, draft: &mut Draft, version: i64, client: Client, time: Time) {
        self.accept(draft);
        (self.doubt, self.reserved) = (None, None);
        if draft.contents.holders.iter().any(|it| it.fence.is_none()) {
            draft.responses.pop();
            draft.responses.push(Ok(Response::Outcome(Turn::Granted(version).into())));
        }
        let is_kept = draft.write.as_ref().is_some_and(|write| write.data.is_some());
        self.adopt(std::mem::take(&mut draft.contents), is_kept.then_some(version), time);
        // The draft only guessed the time, and a report says how much is left.
        for response in &mut draft.responses {
            if let Ok(Response::Info(report)) = response {
                *report = info(
                    &self.lock,
                    self.contents.queues.iter().filter(|it| it.client != client.id),
                    time,
                );
            }
        }
    }

    fn adopt(&mut self, mut contents: Contents, version: Option<i64>, written: Time) {
        self.lock.set_holders(
            contents.holders.drain(..).map(|it| it.resolve(version.unwrap_or(0), written)),
        );
        (self.contents, self.version) = (contents, version);
    }

    pub(crate) fn draft<'a>(
        &self,
        calls: impl Iterator<Item = &'a Call>,
        client: Client,
        now: Time,
    ) -> Draft {
        // Fences and stamps follow the clock, so that they also rise across records and backends.
        let last_fence = self.version.unwrap_or(0).max(micros(now) as i64);
        let last_arrival = self.contents.last_arrival.max(micros(now));
        let mut env =
            Environment { now, client: client.id, last_fence, last_arrival, ..Default::default() };
        let (mut lock, mut contents) = (self.lock.clone(), self.contents.clone());
        contents.queues.retain(|it| it.client != client.id && it.lapses > micros(now));
        lock.first_elsewhere = contents.queues.iter().map(|it| it.first_arrival).min();
        lock.expire(&mut env);

        // The one fence of a new record is its version. Waiters could be granted more, so they get a record first.
        let is_new = self.version.is_none();
        let calls = calls.take(if is_new && lock.waiters().len() > 0 { 0 } else { usize::MAX });
        let (mut responses, mut ends, mut has_new_fence) = (Vec::new(), now + WINDOW, false);
        let mut lets_go = false;
        for call in calls {
            let response = respond(call, &mut lock, &mut env, &contents.queues);
            ends = ends.min(self.end_of(call, &response, now).unwrap_or(ends));
            lets_go |= matches!(call, Call::Act(it) if matches!(it.action, Action::Release | Action::HoldOn));
            let is_grant = matches!(response, Ok(Response::Outcome(it)) if it.fence().is_some());
            responses.push(response);
            if is_new && !lock.holders().is_empty() {
                has_new_fence = is_grant;
                break;
            }
        }

        // That a lease has ended is written too, or a renewal on its way could undo what has been answered.
        let holders_differ = lock.holders() != self.lock.holders() || env.last_fence != last_fence;
        if holders_differ {
            contents.holders_changed = micros(now);
        }
        let (queue, before) = (
            own_queue(&lock, client),
            self.contents.queues.iter().find(|it| it.client == client.id),
        );
        let queue_differs = env.last_arrival != last_arrival || !is_current(before, queue);
        contents.queues.extend(queue);
        contents.last_arrival = env.last_arrival;
        if let Some(end) = self.doubt {
            contents.kept_until = contents.kept_until.max(micros(end.max(now + HEARTBEAT)));
        }
        let is_empty = lock.holders().is_empty()
            && contents.queues.is_empty()
            && contents.kept_until <= micros(now);
        // A release that finds nothing must still beat the acquire that got no answer.
        let must_write = holders_differ
            || queue_differs
            || is_empty && !is_new
            || lets_go && self.doubt.is_some();

        let mut draft = Draft { lock, contents, responses, notices: env.notices, write: None };
        if !client.listens {
            draft.have_first_waiter_poll(self.lock.waiters().next().map(|it| it.claim.token), now);
        }
        if must_write {
            draft.contents.holders = draft.lock.holders().iter().map(StoredHolder::new).collect();
            draft
                .contents
                .holders
                .iter_mut()
                .filter(|_| has_new_fence)
                .for_each(|it| it.fence = None);
            // A deletion's version is kept low, as every new record must go above it.
            let fence = if is_empty && env.last_fence == last_fence { 0 } else { env.last_fence };
            draft.write = Some(Write {
                client: client.id,
                expected: self.version,
                window: Time::from_micros(micros(now))..ends,
                version: fence.max(self.version.unwrap_or(0) + 1),
                data: (!is_empty).then(|| draft.contents.encode()),
                expires: draft.expires(),
                reserve: None,
                wake: self.whom_to_wake(&draft, holders_differ, client, now),
            });
        }
        draft
    }

    /// When a lease ends that the response takes to be running. A yes rests only on the token's own.
    fn end_of(&self, call: &Call, response: &Result<Response>, now: Time) -> Option<Time> {
        let holders = self.lock.holders();
        match (call, response) {
            (Call::Act(it), Ok(Response::Outcome(outcome))) if outcome.is_yes() => {
                let old =
                    if let Action::SwapToken(old) = it.action { holders.get(&old) } else { None };
                old.or(holders.get(&it.claim.token)).map(|it| it.expires).filter(|end| *end > now)
            }
            _ => holders.values().map(|it| it.expires).filter(|end| *end > now).min(),
        }
    }

    /// The clients whose holders are forced out, and the one whose turn may come before its next heartbeat.
    fn whom_to_wake(
        &self,
        draft: &Draft,
        holders_differ: bool,
        client: Client,
        now: Time,
    ) -> Vec<ClientId> {
        let first =
            |contents: &Contents| contents.queues.iter().min_by_key(|it| it.first_arrival).copied();
        let is_news = |it: &Queue| holders_differ || first(&self.contents) != Some(*it);
        let ends_soon = || draft.lock.holders().values().any(|it| it.expires < now + HEARTBEAT);
        let next = first(&draft.contents).filter(|it| {
            it.listens && is_news(it) && (draft.lock.has_room(it.first_limit) || ends_soon())
        });
        let forced = draft.notices.iter().filter_map(|notice| match notice {
            Notice::Revoked { token } => Some(self.lock.holders().get(token)?.client),
            _ => None,
        });
        let others = forced.chain(next.map(|it| it.client)).filter(|it| *it != client.id);
        BTreeSet::from_iter(others).into_iter().collect()
    }
}

impl Draft {
    /// More slowly the longer the holders have stayed.
    fn have_first_waiter_poll(&mut self, first_before: Option<Token>, now: Time) {
        let Some(first) = self.lock.waiters().next() else { return };
        let unchanged = now.saturating_sub(Time::from_micros(self.contents.holders_changed));
        let after = (Duration::from_millis(1) + unchanged / 8).min(SLOWEST_POLL);
        for response in &mut self.responses {
            if let Ok(Response::Outcome(Outcome::Turn(Turn::Queued { arrival, ask_again }))) =
                response
                && *arrival == first.arrival
            {
                return *ask_again = after.min(*ask_again);
            }
        }
        if first_before != Some(first.claim.token) {
            self.notices.push(Notice::AskAgain { token: first.claim.token, after });
        }
    }

    fn expires(&self) -> Time {
        let places =
            self.contents.queues.iter().map(|it| it.lapses).chain([self.contents.kept_until]);
        let leases = self.lock.holders().values().map(|it| it.expires);
        places.map(Time::from_micros).chain(leases).max().unwrap_or_default()
    }
}

fn respond(
    call: &Call,
    lock: &mut Lock,
    env: &mut Environment,
    others: &[Queue],
) -> Result<Response> {
    Ok(match *call {
        Call::Act(ref it) => {
            let unknown =
                || Error::new(ErrorKind::Unsupported, format!("{:?} has no rule", it.action));
            Response::Outcome(lock.apply(&it.claim, it.action, env).ok_or_else(unknown)?)
        }
        Call::Force(force) => {
            let was_held = lock.revoke_holders(env);
            if force == Force::Delete {
                lock.remove_revoked(env);
            }
            Response::Outcome(was_held.into())
        }
        Call::Inspect => Response::Info(info(lock, others.iter(), env.now)),
        Call::Refresh => {
            lock.pass_on(env);
            Response::Info(None)
        }
    })
}

fn info<'a>(lock: &Lock, others: impl Iterator<Item = &'a Queue>, now: Time) -> Option<LockInfo> {
    let mut info = lock.info(now);
    info.waiters += others.map(|it| it.count as usize).sum::<usize>();
    (!lock.is_idle() || info.waiters > 0).then_some(info)
}

fn own_queue(lock: &Lock, client: Client) -> Option<Queue> {
    let first = lock.waiters().next()?;
    Some(Queue {
        client: client.id,
        listens: client.listens,
        count: lock.waiters().len() as u32,
        first_arrival: first.arrival,
        first_limit: first.claim.mode.limit(),
        lapses: micros(lock.end_of_places()?),
    })
}

fn is_current(stored: Option<&Queue>, queue: Option<Queue>) -> bool {
    match (stored, queue) {
        (Some(stored), Some(queue)) => {
            Queue { lapses: queue.lapses, ..*stored } == queue
                && queue.lapses.saturating_sub(stored.lapses) <= micros(PLACE_SLACK)
        }
        (stored, queue) => stored.is_none() && queue.is_none(),
    }
}
