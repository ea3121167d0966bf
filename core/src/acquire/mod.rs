//! Getting a lock: asking, waiting, asking again, and knowing when to stop.

mod claimant;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use self::claimant::{Ask, Claimant};
use crate::backend::{HEARTBEAT, Place, Token, Turn};
use crate::clock::Clock;
use crate::deadline::{REQUEST_LIMIT, backoff};
use crate::engine::{Answer, Engine, Tries};
use crate::options::Terms;
use crate::{Error, ErrorKind, Guard, Lease, Locks, Result, observe};

/// How often a grant that arrives too old is refreshed before the backend counts as too slow.
const MOST_REFRESHES: u32 = 5;

/// How a caller goes about getting a lock.
#[derive(Clone, Copy)]
pub(crate) enum Approach {
    Try,
    Wait,
    Resume { old: Token, fence: i64 },
}

/// How, and until when.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) approach: Approach,
    pub(crate) deadline: Option<Instant>,
    /// The backend has said "busy" to this caller, so missing the deadline is a timeout.
    pub(crate) was_busy: bool,
}

impl Plan {
    pub(crate) fn new(approach: Approach) -> Self {
        Self { approach, deadline: None, was_busy: false }
    }

    /// A timeout of zero is one try, with the usual time for its request. One too long to count is
    /// none.
    pub(crate) fn wait(clock: Clock, timeout: Option<Duration>) -> Self {
        if timeout == Some(Duration::ZERO) {
            return Self::new(Approach::Try);
        }
        let deadline = timeout.and_then(|timeout| clock.now().checked_add(timeout));
        Self { deadline, ..Self::new(Approach::Wait) }
    }

    /// `moment`, or the deadline if that is sooner.
    fn cap(self, moment: Instant) -> Instant {
        self.deadline.map_or(moment, |deadline| deadline.min(moment))
    }
}

pub(crate) fn timed_out(name: &Arc<str>) -> Error {
    Error::new(ErrorKind::TimedOut, "timed out: someone else holds it or is queued first")
        .on_lock(name)
}

/// Gets the lock, or returns `None` if it is busy: at once for a try, at the deadline for a wait.
pub(crate) async fn acquire(
    locks: &Locks,
    name: &Arc<str>,
    terms: &Terms,
    plan: Plan,
) -> Result<Option<Guard>> {
    let engine = locks.engine();
    let started = engine.clock.now();
    let mut pursuit = Pursuit::new(engine, name, terms, plan, started);
    let lease = pin!(pursuit.run()).instrument(observe::wait_span(name)).await;
    let result = match lease {
        Ok(lease) => Ok(lease.map(|lease| Guard::new(locks.clone(), lease))),
        Err(error) => Err(error.on_lock(name)),
    };
    observe::waited(name, || engine.clock.now() - started, &result);
    result
}

/// The state of one call of [`acquire`].
struct Pursuit<'a> {
    engine: &'a Arc<Engine>,
    name: &'a Arc<str>,
    terms: &'a Terms,
    plan: Plan,
    started: Instant,
    claimant: Claimant<'a>,
    place: Place,
    polls: u32,
    refreshes: u32,
    warned: bool,
}

impl<'a> Pursuit<'a> {
    fn new(
        engine: &'a Arc<Engine>,
        name: &'a Arc<str>,
        terms: &'a Terms,
        plan: Plan,
        started: Instant,
    ) -> Self {
        Self {
            engine,
            name,
            terms,
            plan,
            started,
            claimant: Claimant::new(engine, name, terms),
            place: Place::default(),
            polls: 0,
            refreshes: 0,
            warned: false,
        }
    }

    async fn run(&mut self) -> Result<Option<Lease>> {
        self.engine.start_keeper()?;
        // A backend may answer without yielding, and a loop of tries must not starve the holder.
        tokio::task::coop::consume_budget().await;
        let mut owes_release = self.engine.ledger.lock().owes(Some(self.name), u64::MAX);
        if owes_release {
            self.engine.start_chores();
        }
        let mut now = self.started;
        loop {
            let Some(answer) = self.ask(None, now).await? else { return Ok(None) };
            let turn = answer.value;
            self.plan.was_busy |= !matches!(turn, Turn::Granted(_));
            let fence = match turn {
                Turn::Granted(fence) => Some(fence),
                Turn::Queued { arrival, ask_again } => {
                    self.place.arrival = Some(arrival);
                    self.wait(ask_again.min(HEARTBEAT)).await?
                }
                Turn::Busy => {
                    if std::mem::take(&mut owes_release) {
                        // What is in the way may be our own dropped guard. This is rare, and boxed
                        // so that it does not enlarge every acquire.
                        let released = Box::pin(self.engine.await_debts(Some(self.name)));
                        self.engine.clock.before(self.plan.deadline, released).await;
                    } else if let Approach::Wait = self.plan.approach {
                        self.polls += 1;
                        self.wait(backoff(self.polls, fastrand::f64())).await?;
                    } else {
                        return Ok(None);
                    }
                    // A quorum may still be giving back what the refused token got.
                    self.claimant = Claimant::new(self.engine, self.name, self.terms);
                    None
                }
            };
            // A repeated acquire may only have found the grant that an earlier one made.
            let since = answer.first_unanswered.filter(|_| matches!(turn, Turn::Granted(_)));
            if let Some(fence) = fence
                && let Some(lease) = self.secure(fence, since.unwrap_or(answer.sent)).await?
            {
                return Ok(Some(lease));
            }
            now = self.engine.clock.now();
            if self.plan.was_busy && self.plan.deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(None);
            }
        }
    }

    /// Asks for the lock, or refreshes the grant with the given fence, until there is an answer.
    /// `None` means that the timeout passed, and that the last word was "busy".
    async fn ask(&mut self, refresh: Option<i64>, now: Instant) -> Result<Option<Answer<Turn>>> {
        let longest_outage = match self.plan.approach {
            Approach::Wait => self.terms.lease.max(REQUEST_LIMIT),
            Approach::Try | Approach::Resume { .. } => REQUEST_LIMIT,
        };
        let patience = self.plan.cap(now + longest_outage) - now;
        let mut tries = Tries::new(now, patience);
        loop {
            let ask = self.next_ask(refresh);
            let error = match self.claimant.send(ask, tries.time_limit()).await.transpose() {
                Ok(Some(turn)) => return Ok(Some(tries.answered(turn))),
                outcome => outcome.err(),
            };
            if matches!(self.plan.approach, Approach::Wait)
                && error.as_ref().is_some_and(Error::is_pause)
            {
                tries.go_on_until(self.plan.cap(self.engine.clock.now() + longest_outage));
            }
            if let Err(error) = tries.failed(error, self.engine.clock).await {
                // A request that the timeout cut short is no sign of an outage.
                let was_cut_short = !tries.has_seen_error() && patience < HEARTBEAT;
                return if was_cut_short && self.plan.was_busy { Ok(None) } else { Err(error) };
            }
        }
    }

    fn next_ask(&mut self, refresh: Option<i64>) -> Ask {
        match (refresh, self.plan.approach) {
            (Some(fence), _) => Ask::Refresh { fence },
            (None, Approach::Try) => Ask::Try,
            (None, Approach::Resume { old, fence }) => Ask::Swap { old, fence },
            (None, Approach::Wait) => {
                self.place.attempt = self.place.attempt.wrapping_add(1);
                Ask::Enqueue(self.place)
            }
        }
    }

    /// Waits for at most `pause`, and returns the fence if the lock is handed over meanwhile.
    async fn wait(&mut self, pause: Duration) -> Result<Option<i64>> {
        let now = self.engine.clock.now();
        if !self.warned && now >= self.started + observe::LONG_WAIT {
            self.warned = true;
            observe::long_wait(self.engine, self.name, self.started);
        }
        self.claimant.await_grant(self.place.attempt, self.plan.cap(now + pause)).await
    }

    /// Makes a lease of a grant, refreshing it as needed. `None` means that it is gone.
    async fn secure(&mut self, fence: i64, mut since: Instant) -> Result<Option<Lease>> {
        loop {
            if let Some(lease) = self.claimant.accept(fence, since, self.terms)? {
                return Ok(Some(lease));
            }
            self.refreshes += 1;
            if self.refreshes > MOST_REFRESHES {
                let lease = self.terms.lease;
                let message = format!("the backend answers too slowly for a lease of {lease:?}");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            match self.ask(Some(fence), self.engine.clock.now()).await? {
                Some(Answer { value: Turn::Granted(_), sent, .. }) => since = sent,
                _ => return Ok(None),
            }
        }
    }
}
