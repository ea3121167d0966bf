//! One chaos run: worker processes take locks while faults strike, and their history is judged.

mod check;
mod history;
mod report;
mod worker;
mod workload;

use std::collections::HashSet;
use std::fmt::Debug;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use tempfile::TempDir;
use tenure::backend::PLACE_LIFETIME;
use tenure_testbed::wait_until;

use self::check::Demand;
use self::history::{History, Moment, now};
use self::worker::Worker;
use self::workload::{BRISK_LOCKS, Orders};
pub(crate) use self::workload::{LOCKS, Load, lock_name};
use crate::clients::CLIENTS;

/// They take turns at the two clients.
pub(crate) const WORKERS: usize = 4;
/// The longest time between faults, unless more grants are due.
const CALM: Duration = Duration::from_millis(600);
/// What a busy machine may add to the time for which a lock stands idle.
const SLACK: Duration = Duration::from_secs(3);

pub(crate) struct Run {
    pub(crate) rng: Rng,
    pub(crate) workers: Vec<Worker>,
    /// Each worker's servers.
    urls: Vec<Vec<String>>,
    load: Load,
    history: History,
    faults: report::Faults,
    outages: Vec<Range<Moment>>,
    started: Moment,
    hired: usize,
    directory: TempDir,
}

/// Whether a fault leaves any worker able to get a lock.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Partial,
    Outage,
    /// An outage, and then a server may grant nothing for this long.
    Loss {
        pause: Duration,
    },
}

impl Run {
    /// Starts the workers, each on the servers that `urls` gives for its number.
    pub(crate) fn start(load: Load, urls: impl Fn(usize) -> Vec<String>) -> Self {
        let seed = setting("TENURE_SEED", fastrand::u64(..));
        println!("TENURE_SEED={seed}");
        let mut run = Self {
            rng: Rng::with_seed(seed),
            workers: Vec::new(),
            urls: (0..WORKERS).map(urls).collect(),
            load,
            history: History::default(),
            faults: report::Faults::new(),
            outages: Vec::new(),
            started: now(),
            hired: 0,
            directory: TempDir::with_prefix("tenure-chaos-").unwrap(),
        };
        run.workers = (0..WORKERS).map(|number| run.hire(number)).collect();
        run.await_grants();
        run.started = now();
        run
    }

    /// Strikes with every kind of fault, in random order, spread evenly over the grants that the
    /// environment asks for. `strike` mends what it broke, and then grants must flow again.
    pub(crate) fn suffer<Kind: Copy + Debug>(
        &mut self,
        kinds: &[Kind],
        mut strike: impl FnMut(&mut Self, Kind) -> Reach,
    ) {
        let rounds = setting("TENURE_CHAOS_FAULTS", 1);
        let grants = setting("TENURE_CHAOS_GRANTS", 100);
        let only = setting("TENURE_CHAOS_KIND", String::new());
        let mut schedule = kinds.repeat(rounds);
        schedule.retain(|kind| only.is_empty() || format!("{kind:?}") == only);
        assert!(!schedule.is_empty(), "this run's faults are {kinds:?}");
        self.rng.shuffle(&mut schedule);
        for (done, &kind) in schedule.iter().enumerate() {
            self.let_pass(CALM);
            let start = now();
            match strike(self, kind) {
                Reach::Partial => {}
                Reach::Outage => self.outages.push(start..now()),
                Reach::Loss { pause } => self.outages.push(start..now() + pause),
            }
            self.await_grants();
            self.workers.drain(WORKERS..).for_each(Worker::dismiss);
            self.faults.entry(format!("{kind:?}")).or_default().push(start..now());
            while self.fewest_grants() < grants * (done + 1) / schedule.len() {
                self.let_pass(CALM);
                self.await_grants();
            }
        }
    }

    /// Lets the workers be for a random time.
    pub(crate) fn let_pass(&mut self, most: Duration) {
        thread::sleep(most.mul_f64(self.rng.f64()));
    }

    /// Kills a worker with `SIGKILL`, and starts another in its place.
    pub(crate) fn kill(&mut self, number: usize) {
        self.workers[number].assert_alive();
        self.workers[number] = self.hire(number);
    }

    /// Starts one more process, which reaches the servers as worker `number` does. It stays until
    /// the present fault is over.
    pub(crate) fn add_newcomer(&mut self, number: usize) {
        let newcomer = self.hire(number);
        self.workers.push(newcomer);
    }

    /// Ends the run, fails on any violation, and gives the number of holds that ended in `Lost`.
    pub(crate) fn judge(mut self) -> usize {
        let span = self.started..now();
        self.workers.drain(..).for_each(Worker::dismiss);
        self.history.catch_up();
        let holds = &self.history.holds;
        report::print(holds, &self.faults);

        let mut count = 0;
        for lock in 0..LOCKS {
            // A waiter that is frozen or cut off can be handed the lock until its place lapses.
            let patience = self.load.lease(lock) + PLACE_LIFETIME + SLACK;
            let demand = Demand { span: span.clone(), outages: &self.outages, patience };
            let own = holds.iter().filter(|hold| hold.lock == lock).collect();
            let violations = check::violations(own, &demand);
            count += violations.len();
            violations.iter().take(2).for_each(|each| println!("{}: {each}", lock_name(lock)));
        }
        println!("{count} violations in {:.0?}", span.end - span.start);
        assert_eq!(count, 0, "the faults were {:?}", self.faults);
        holds.iter().filter(|hold| hold.lost).count()
    }

    fn hire(&mut self, number: usize) -> Worker {
        self.hired += 1;
        let orders = Orders {
            urls: self.urls[number].clone(),
            client: CLIENTS[number % CLIENTS.len()],
            load: self.load,
            seed: self.rng.u64(..),
            history: self.directory.path().join(format!("{}.history", self.hired)),
        };
        let worker = Worker::start(&orders);
        self.history.follow(orders.client, worker.pid(), &orders.history);
        worker
    }

    /// Waits for every worker, so that one that never recovers cannot hide behind the others.
    pub(crate) fn await_grants(&mut self) {
        let (since, known) = (now(), self.history.holds.len());
        wait_until("every worker has been granted every brisk lock again", || {
            self.workers.iter_mut().for_each(Worker::assert_alive);
            self.history.catch_up();
            let fresh = self.history.holds[known..].iter().filter(|hold| hold.span.start > since);
            let served: HashSet<_> = fresh.map(|hold| (hold.pid, hold.lock)).collect();
            let is_served = |pid| (0..BRISK_LOCKS).all(|lock| served.contains(&(pid, lock)));
            self.workers.iter().map(Worker::pid).all(is_served)
        });
    }

    fn fewest_grants(&self) -> usize {
        let grants =
            |client| self.history.holds.iter().filter(|hold| hold.client == client).count();
        CLIENTS.map(grants).into_iter().min().unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if thread::panicking() {
            self.directory.disable_cleanup(true);
            println!("The histories and logs are in {}", self.directory.path().display());
        }
    }
}

fn setting<T: FromStr>(variable: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} is no number"));
    env::var(variable).map_or(default, parse)
}
