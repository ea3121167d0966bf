//! Checks the calls on one lock against the trait's contract, however they overlapped.
//!
//! They must be linearizable: there is an order of them, in which each comes after all that were
//! answered before it was sent, and in which [`Lock`] allows each answer.

mod lock;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use tenure_core::backend::{Action, Claim, Force, Operation, Outcome};
use tenure_core::{DistributedLock, LockInfo, Mode, Result};
use tokio::time::{Instant, sleep_until};

use self::lock::Lock;
pub(crate) use self::lock::Rules;
use crate::client::Client;
use crate::scene::{Scene, Window, claim};
use crate::verdict::Verdict;

/// A call with its answer.
enum Exchange {
    /// The window is that of the claim's lease.
    Act(Operation, Outcome, Window),
    Force(Force, bool),
    Inspect(Option<LockInfo>),
}

struct Event {
    exchange: Exchange,
    time: Range<Instant>,
    /// The same span in a count of sends and answers, which moves when the clock is paused too.
    order: Range<u32>,
}

/// Makes calls on one lock, 64 at most, and remembers them.
pub(crate) struct Log<'a> {
    scene: &'a Scene,
    pub(crate) name: String,
    events: RefCell<Vec<Event>>,
    ticks: Cell<u32>,
}

impl<'a> Log<'a> {
    pub(crate) fn new(scene: &'a Scene, name: String) -> Self {
        Self { scene, name, events: RefCell::default(), ticks: Cell::default() }
    }

    /// With a new token, which its label names as a report would.
    pub(crate) fn claim(&self, mode: Mode, lease: Duration) -> Claim {
        let mut claim = claim(&self.name, lease);
        claim.mode = mode;
        claim.label = format!("token {}", self.scene.history.alias(claim.token)).into();
        claim
    }

    pub(crate) async fn act(
        &self,
        by: &Client<'_>,
        claim: &Claim,
        action: Action,
    ) -> Verdict<Outcome> {
        let operation = Operation::new(claim.clone(), action);
        self.await_outcome(&operation, operation.run(&by.backend)).await
    }

    /// Calls `force_release`, or else `inspect`.
    pub(crate) async fn oversee(&self, by: &Client<'_>, force: Option<Force>) -> Verdict {
        let sent = self.now();
        let exchange = match force {
            Some(force) => {
                Exchange::Force(force, by.backend.force_release(&self.name, force).await?)
            }
            None => Exchange::Inspect(by.backend.inspect(&self.name).await?),
        };
        self.remember(sent, exchange);
        Ok(())
    }

    /// For an operation that is sent when `outcome` is first polled.
    pub(crate) async fn await_outcome(
        &self,
        operation: &Operation,
        outcome: impl Future<Output = Result<Outcome>>,
    ) -> Verdict<Outcome> {
        let sent = self.now();
        let (outcome, ends) = self.scene.timed(operation.claim.lease, outcome).await?;
        self.remember(sent, Exchange::Act(operation.clone(), outcome, ends));
        Ok(outcome)
    }

    /// Waits until every lease of at most `longest` that was asked for has ended.
    pub(crate) async fn outlast_leases_up_to(&self, longest: Duration) {
        let end = |event: &Event| match &event.exchange {
            Exchange::Act(it, _, ends) if it.claim.lease <= longest => Some(ends.latest),
            _ => None,
        };
        let end = self.events.borrow().iter().filter_map(end).max();
        sleep_until(end.unwrap_or_else(Instant::now)).await;
    }

    /// Searches the orders of the calls, one call deeper at a time. The error names an answer that the
    /// longest order could not go on with.
    pub(crate) fn check(&self, rules: Rules) -> Result<(), String> {
        let events = self.events.borrow();
        let first_left = |done: u64| &events[done.trailing_ones() as usize];
        // Each is the set of the calls that have taken effect, and the lock that they left.
        let mut states = HashSet::from([(0_u64, Lock::default())]);
        for _ in 0..events.len() {
            let mut next = HashSet::new();
            for (done, lock) in &states {
                for (index, event) in events.iter().enumerate() {
                    if done >> index & 1 == 0 && event.order.start < first_left(*done).order.end {
                        next.extend(lock.after(event, rules).map(|lock| (done | 1 << index, lock)));
                    }
                }
            }
            if next.is_empty() {
                let furthest =
                    states.iter().max_by_key(|(done, lock)| (done.trailing_ones(), lock.size()));
                let (done, lock) = furthest.expect("the last round left a state");
                let event = first_left(*done);
                return Err(format!("{} when {}", event.exchange, lock.when_sent(event, rules)));
            }
            states = next;
        }
        Ok(())
    }

    fn now(&self) -> (Instant, u32) {
        (Instant::now(), self.ticks.replace(self.ticks.get() + 1))
    }

    /// So the events are in the order of their answers.
    fn remember(&self, sent: (Instant, u32), exchange: Exchange) {
        let answered = self.now();
        let (time, order) = (sent.0..answered.0, sent.1..answered.1);
        self.events.borrow_mut().push(Event { exchange, time, order });
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operation, outcome) = match self {
            Self::Act(operation, outcome, _) => (operation, outcome),
            Self::Force(_, answer) => return write!(f, "force_release gave {answer}"),
            Self::Inspect(info) => return write!(f, "inspect gave {info:?}"),
        };
        write!(f, "{} gave ", crate::history::method(operation.action))?;
        match outcome {
            Outcome::Turn(turn) => write!(f, "{turn:?}")?,
            _ => write!(f, "{}", outcome.is_yes())?,
        }
        write!(f, " to {}", operation.claim.label)
    }
}
