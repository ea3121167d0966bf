//! One table, step by step: the rules that save requests or time, and so break no promise that the
//! simulation checks.

mod acquire;
mod hold;
mod release;
mod schedule;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::{Goal, Key, Route, Table};
use crate::backend::{HEARTBEAT, Notice, Operation, Outcome, Token, Tokens, Turn};
use crate::clock::Clock;
use crate::lease::End;
use crate::options::Terms;
use crate::{Error, Lease, Result};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(12);

/// The timeouts of `try_lock` and of `lock`.
const TRY: Option<Duration> = Some(Duration::ZERO);
const WAIT: Option<Duration> = None;

const GRANTED: Result<Outcome> = Ok(Outcome::Turn(Turn::Granted(1)));
const BUSY: Result<Outcome> = Ok(Outcome::Turn(Turn::Busy));
const QUEUED: Result<Outcome> =
    Ok(Outcome::Turn(Turn::Queued { arrival: 1, ask_again: HEARTBEAT }));
const YES: Result<Outcome> = Ok(Outcome::Bool(true));
const NO: Result<Outcome> = Ok(Outcome::Bool(false));

fn outage() -> Error {
    Error::unavailable("down")
}

/// A table, with the test in the place of its callers, its drivers and its clock.
struct Rig {
    table: Table,
    now: Instant,
    /// The callers' route.
    route: Route,
}

struct Caller {
    name: Arc<str>,
    goal: Goal,
    key: Option<Key>,
}

struct Sent {
    operation: Operation,
    route: Route,
    at: Instant,
}

impl Rig {
    fn new(route: Route) -> Self {
        let table = Table::new(Tokens::new(Token::from_bits(1)), Clock::Tokio);
        Self { table, now: Instant::now(), route }
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.table.handle_timeouts(self.now);
    }

    fn ask(&mut self, name: &str, timeout: Option<Duration>) -> Caller {
        let goal = Goal { route: self.route, ..Goal::new(timeout, self.now) };
        let mut caller = Caller { name: name.into(), goal, key: None };
        assert!(self.poll(&mut caller).is_pending());
        caller
    }

    fn poll(&mut self, Caller { name, goal, key }: &mut Caller) -> Poll<Result<Option<Lease>>> {
        let terms = Terms { lease: LEASE, ..Terms::default() };
        self.table.poll_acquire(key, (name, &terms, goal), Waker::noop(), self.now)
    }

    fn cancel(&mut self, caller: Caller) {
        self.table.cancel(caller.key.unwrap(), self.now);
    }

    fn hold(&mut self, name: &str) -> Lease {
        let mut caller = self.ask(name, TRY);
        self.reply(GRANTED);
        let Poll::Ready(Ok(Some(lease))) = self.poll(&mut caller) else { panic!("no lease") };
        lease
    }

    fn drop_guard(&mut self, lease: &Lease) {
        self.table.let_go(lease.grant().key, End::Released, self.route, self.now);
    }

    fn poll_release(&mut self, lease: &Lease) -> Poll<Result<bool>> {
        self.table.poll_release(lease.grant().key, self.route, Waker::noop(), self.now)
    }

    fn hear(&mut self, notice: Notice) {
        self.table.handle_notice(&notice, self.now);
    }

    fn batch(&mut self, route: Route) -> Vec<Operation> {
        self.table.poll_batch(route, self.now)
    }

    /// The one operation that is due on `route`.
    #[track_caller]
    fn send(&mut self, route: Route) -> Sent {
        let [operation] = self.batch(route).try_into().expect("not exactly one is due");
        Sent { operation, route, at: self.now }
    }

    /// The same, after exactly `time`.
    #[track_caller]
    fn send_after(&mut self, time: Duration, route: Route) -> Sent {
        self.pass(time - MILLISECOND);
        assert!(self.batch(route).is_empty(), "it is due early");
        self.pass(MILLISECOND);
        self.send(route)
    }

    fn answer(&mut self, sent: &Sent, answer: Result<Outcome>) {
        self.table.schedule.queue(sent.route).note_answered();
        self.table.handle_answer(&sent.operation, sent.at, &answer, self.now);
    }

    /// Sends the one operation that is due on the callers' route, and answers it at once.
    #[track_caller]
    fn reply(&mut self, answer: Result<Outcome>) -> Operation {
        let sent = self.send(self.route);
        self.answer(&sent, answer);
        sent.operation
    }
}
