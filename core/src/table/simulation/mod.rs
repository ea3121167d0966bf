//! Several tables against a simulated store and network, on a seeded schedule.
//!
//! A run has no threads, no runtime and no real time, so it replays exactly. A failure prints its seed.
//!
//! ```sh
//! TENURE_SEED=123 cargo test -p tenure-core --lib simulation                       # one run again
//! TENURE_GRANTS=10000000 cargo test --release -p tenure-core --lib simulation      # a long one
//! ```
//!
//! This file is the world and its network, `callers.rs` stands in for users' code, `store.rs` is the
//! backend, and `promises.rs` has the checks.

mod callers;
mod promises;
mod store;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{env, mem};

use fastrand::Rng;
use tokio::time::Instant;

use self::callers::Caller;
use self::promises::Promises;
use self::store::Store;
use super::{Event, Route, Table};
use crate::backend::{Action, Notice, Operation, Outcome, Token, Tokens};
use crate::clock::Clock;
use crate::{Error, Result};

/// True time, in µs from the start of the run.
type Time = u64;

const MILLISECOND: Time = 1000;
const SECOND: Time = 1000 * MILLISECOND;
/// Callers start nothing new after this, and faults end.
const CLOSING_TIME: Time = 120 * SECOND;
const NAMES: [&str; 3] = ["a", "b", "c"];
const ROUTES: [Route; 3] = [Route::Background, Route::Renewals, Route::Direct];

#[test]
fn tables_keep_every_promise_on_any_schedule() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (only, wanted) = (number("TENURE_SEED"), number("TENURE_GRANTS").unwrap_or(30_000));
    let (mut seed, mut grants) = (only.unwrap_or(0), 0);
    while grants < wanted {
        let run = catch_unwind(AssertUnwindSafe(|| World::new(seed).run()));
        grants += run.unwrap_or_else(|_| panic!("TENURE_SEED={seed} replays this"));
        seed += 1;
        if only.is_some() {
            break;
        }
    }
    println!("{grants} grants, up to seed {seed}");
}

#[test]
fn a_run_replays_from_its_seed() {
    let end = |seed| {
        let mut world = World::new(seed);
        (world.run(), world.now, world.rng.get_seed())
    };
    assert!((0..4).all(|seed| end(seed) == end(seed) && end(seed) != end(seed + 1)));
}

/// What goes wrong in a run. The fewer the faults, the more is promised.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Faults {
    None,
    /// Runtimes are blocked for seconds, while the library's thread goes on.
    BlockedRuntimes,
    /// Also delays, losses, repeats, outages, paused processes, parked futures and forced releases.
    All,
}

/// A clock that runs up to 0.9% fast or slow, so that any two differ by less than the 2% allowed.
#[derive(Clone, Copy)]
struct Drift(f64);

impl Drift {
    fn random(rng: &mut Rng) -> Self {
        Self(rng.choice([0.991, 1.0, 1.009]).unwrap())
    }

    fn shows(self, time: Time) -> Time {
        (time as f64 * self.0) as Time
    }
}

struct Process {
    table: Table,
    origin: Instant,
    drift: Drift,
    /// Until then, nothing in it runs.
    paused_until: Time,
    /// Until then, its callers and its direct route do not.
    blocked_until: Time,
    /// Until then, the store is out of its reach.
    cut_off_until: Time,
}

impl Process {
    fn clock(&self, time: Time) -> Instant {
        self.origin + Duration::from_micros(self.drift.shows(time))
    }

    /// The true time at which its clock has reached `moment`.
    fn time_of(&self, moment: Instant) -> Time {
        ((moment - self.origin).as_nanos().div_ceil(1000) as f64 / self.drift.0) as Time + 2
    }

    fn runs_from(&self, route: Route) -> Time {
        self.paused_until.max(if route == Route::Direct { self.blocked_until } else { 0 })
    }
}

/// An operation on its way to the store or back.
#[derive(Clone)]
struct Call {
    process: usize,
    route: Route,
    operation: Operation,
    sent: Instant,
}

enum Happening {
    /// With `false`, its reply is lost or is not this copy's to give.
    Arrive(Call, bool),
    Reply(Call, Result<Outcome>),
    Notice(usize, Notice),
    /// A caller's own timer, if it is still in the state with this number.
    Timer(usize, u64),
    Fault,
    MustBeFree(&'static str, Token),
}

struct World {
    rng: Rng,
    faults: Faults,
    now: Time,
    /// By time, and then in the order of planning.
    agenda: BTreeMap<(Time, u64), Happening>,
    planned: u64,
    store: Store,
    processes: Vec<Process>,
    callers: Vec<Caller>,
    promises: Promises,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, origin) = (Rng::with_seed(seed), Instant::now());
        let faults = [Faults::All, Faults::All, Faults::BlockedRuntimes, Faults::None];
        let process = |rng: &mut Rng| Process {
            table: Table::new(Tokens::new(Token::from_bits(rng.u128(..))), Clock::Tokio),
            origin,
            drift: Drift::random(rng),
            paused_until: 0,
            blocked_until: 0,
            cut_off_until: 0,
        };
        let processes: Vec<_> = (0..rng.usize(2..=4)).map(|_| process(&mut rng)).collect();
        Self {
            faults: faults[seed as usize % faults.len()],
            now: 0,
            agenda: BTreeMap::new(),
            planned: 0,
            store: Store::new(rng.u8(..4) > 0, Drift::random(&mut rng)),
            callers: (0..rng.usize(3..=10))
                .map(|index| Caller::new(index % processes.len()))
                .collect(),
            processes,
            promises: Promises::default(),
            rng,
        }
    }

    /// Runs until nothing is left to happen, and returns how many guards were handed out.
    fn run(&mut self) -> u64 {
        (0..self.callers.len()).for_each(|caller| self.plan(0, Happening::Timer(caller, 0)));
        self.plan(0, Happening::Fault);
        loop {
            let planned = self.agenda.first_key_value().map(|((time, _), _)| *time);
            let next = [planned, self.next_driver(), self.next_woken()].into_iter().flatten().min();
            let Some(next) = next else { break };
            assert!(next < 10 * CLOSING_TIME, "the run does not end");
            self.now = self.now.max(next);
            if planned.is_some_and(|time| time <= self.now) {
                let (_, happening) = self.agenda.pop_first().unwrap();
                self.happen(happening);
            }
            self.poll_woken();
            (0..self.processes.len()).for_each(|process| self.drive(process));
        }
        self.check_end();
        self.promises.grants
    }

    fn plan(&mut self, delay: Time, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((self.now + delay, self.planned), happening);
    }

    /// Whether a fault with this chance, in percent, strikes now.
    fn strikes(&mut self, percent: u8) -> bool {
        self.faults == Faults::All && self.now < CLOSING_TIME && self.rng.u8(..100) < percent
    }

    /// The time that a message takes. Two together stay under the limit of a request.
    fn latency(&mut self) -> Time {
        let longest = if self.strikes(8) { self.rng.choice([50, 400, 2000]).unwrap() } else { 1 };
        self.rng.u64(20..=longest * MILLISECOND)
    }

    /// Changes a process's table as the engine does, and carries out its events.
    fn update<T>(&mut self, process: usize, step: impl FnOnce(&mut Table, Instant) -> T) -> T {
        let process = &mut self.processes[process];
        let now = process.clock(self.now);
        let output = step(&mut process.table, now);
        for event in mem::take(&mut process.table.events) {
            if let Event::Wake(waker) = event {
                waker.wake();
            }
        }
        output
    }

    fn next_driver(&self) -> Option<Time> {
        let due = |process: &Process, route| {
            let moment = process.table.schedule.next_timeout(route, process.origin)?;
            Some(process.time_of(moment).max(process.runs_from(route)))
        };
        self.processes.iter().flat_map(|each| ROUTES.map(|route| due(each, route))).flatten().min()
    }

    /// Does the work of a process's drivers.
    fn drive(&mut self, process: usize) {
        for route in ROUTES {
            if self.processes[process].runs_from(route) > self.now {
                continue;
            }
            let (batch, sent) = self.update(process, |table, now| {
                if route == Route::Background {
                    table.handle_timeouts(now);
                }
                (table.poll_batch(route, now), now)
            });
            for operation in batch {
                self.check_sending(process, route, &operation);
                self.send(Call { process, route, operation, sent });
            }
        }
    }

    /// As the trait's contract says, an acquire takes no effect after it has been given up on. Other
    /// operations may.
    fn send(&mut self, call: Call) {
        let (there, back) = (self.latency(), self.latency());
        let may_be_late = matches!(call.operation.action, Action::Extend | Action::Release);
        let lost = || Err(Error::unavailable("lost"));
        if self.processes[call.process].cut_off_until > self.now {
            self.plan(back, Happening::Reply(call, lost().map_err(Error::without_effect)));
        } else if self.strikes(3) {
            self.plan(back, Happening::Reply(call, lost()));
        } else if self.strikes(4) {
            self.plan(there, Happening::Arrive(call.clone(), false));
            self.plan(
                if may_be_late { back } else { there + back },
                Happening::Reply(call, lost()),
            );
        } else {
            if call.operation.action != Action::Release && self.strikes(3) {
                self.plan(there / 2, Happening::Arrive(call.clone(), false));
            }
            self.plan(there, Happening::Arrive(call, true));
        }
    }

    fn happen(&mut self, happening: Happening) {
        let runs_from = match &happening {
            Happening::Reply(call, _) => self.processes[call.process].runs_from(call.route),
            Happening::Notice(process, _) => self.processes[*process].runs_from(Route::Direct),
            Happening::Timer(caller, _) => self.caller_runs_from(*caller),
            _ => 0,
        };
        if runs_from > self.now {
            return self.plan(runs_from - self.now, happening);
        }
        match happening {
            Happening::Arrive(call, is_answered) => {
                let outcome = self.store.apply(&call.operation, self.now);
                self.after_store_change(&call.operation.claim.name);
                if is_answered {
                    let latency = self.latency();
                    self.plan(latency, Happening::Reply(call, Ok(outcome)));
                }
            }
            Happening::Reply(Call { process, route, operation, sent }, result) => {
                self.note_answer(&operation, &result);
                self.update(process, |table, now| {
                    table.schedule.queue(route).note_answered();
                    table.handle_answer(&operation, sent, &result, now);
                });
                self.check_lock(&operation.claim.name);
            }
            Happening::Notice(process, notice) => {
                self.update(process, |table, now| table.handle_notice(&notice, now));
            }
            Happening::Timer(caller, number) => self.on_timer(caller, number),
            Happening::Fault => self.fault(),
            Happening::MustBeFree(name, token) => self.check_freed(name, token),
        }
    }

    /// Sends the store's notices to every process, as `Listeners` does.
    fn after_store_change(&mut self, name: &str) {
        for notice in mem::take(&mut self.store.notices) {
            for process in 0..self.processes.len() {
                let copies = 1 + u8::from(self.strikes(5)) - u8::from(self.strikes(10));
                for _ in 0..copies {
                    let latency = self.latency();
                    self.plan(latency, Happening::Notice(process, notice.clone()));
                }
            }
        }
        self.check_lock(name);
    }

    fn fault(&mut self) {
        if self.faults == Faults::None || self.now >= CLOSING_TIME {
            return;
        }
        let index = self.rng.usize(..self.processes.len());
        let until =
            self.now + self.rng.u64(..self.rng.clone().choice([1, 4, 12]).unwrap() * SECOND);
        let process = &mut self.processes[index];
        match if self.faults == Faults::All { self.rng.u8(..5) } else { 0 } {
            0 => process.blocked_until = process.blocked_until.max(until),
            1 => process.paused_until = process.paused_until.max(until),
            2 => process.cut_off_until = until,
            3 => self.plan(0, Happening::Notice(index, Notice::Reconnected)),
            _ => {
                let name = self.rng.choice(NAMES).unwrap();
                self.store.revoke(name, self.now);
                self.after_store_change(name);
            }
        }
        let pause = self.rng.u64(..6 * SECOND);
        self.plan(pause, Happening::Fault);
    }
}
