//! Each method against every other and against the end of a lease, on many names at once.
//!
//! A race starts from a random state. Four clients make their calls at nearly the same time, and later
//! calls show what that left. All of them together must keep the [contract](crate::contract).

use std::cell::{Cell, RefCell};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenure_core::backend::{Action, Claim, Force, Operation, Outcome, Place, Turn};

use self::Move::*;
use super::prelude::*;
use crate::contract::{Ask, Log, is_yes};

macro_rules! races {
    ($($method:ident: $moves:expr $(, $capability:ident)?;)*) => {
        pub(super) const CASES: &[Case] = &[
            $(case!($method, Atomic $(, $capability)?),)*
            case!(run_batch, Atomic),
        ];

        $(async fn $method(scene: &Scene) -> Verdict {
            run_races(scene, &$moves, false).await
        })*
    };
}

races! {
    try_acquire: [Acquire, AcquireAgain];
    extend: [Extend];
    release: [Release, Release, Leave];
    enqueue: [Enqueue, AskAgain], Fair;
    hold_on: [HoldOn], MinHold;
    swap_token: [Swap], HandOver;
    restore: [Restore, RestoreOwn], Restore;
    inspect: [Inspect], Inspect;
    force_release: [Revoke, Delete], ForceRelease;
}

async fn run_batch(scene: &Scene) -> Verdict {
    run_races(scene, &[Acquire, Enqueue, Release, Extend, Swap], true).await
}

/// For each case, unless the store is too slow for that many.
const RACES: u64 = 160;
const NAMES_AT_ONCE: usize = 16;

/// A call by the lock's holder, by its waiter, or by a newcomer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Move {
    Acquire,
    AcquireAgain,
    Extend,
    Release,
    Enqueue,
    AskAgain,
    Leave,
    HoldOn,
    Swap,
    Restore,
    RestoreOwn,
    Inspect,
    Revoke,
    Delete,
}

impl Move {
    const ALL: [Self; 14] = [
        Acquire,
        AcquireAgain,
        Extend,
        Release,
        Enqueue,
        AskAgain,
        Leave,
        HoldOn,
        Swap,
        Restore,
        RestoreOwn,
        Inspect,
        Revoke,
        Delete,
    ];

    fn needs(self) -> Option<Capability> {
        Some(match self {
            Acquire | AcquireAgain | Extend | Release => return None,
            Enqueue | AskAgain | Leave => Capability::Fair,
            HoldOn => Capability::MinHold,
            Swap => Capability::HandOver,
            Restore | RestoreOwn => Capability::Restore,
            Inspect => Capability::Inspect,
            Revoke | Delete => Capability::ForceRelease,
        })
    }

    /// `Locks` lets a call that may grant end before it releases that token.
    fn rules_out(self, other: Self) -> bool {
        matches!(
            (self, other),
            (AcquireAgain | RestoreOwn, Release | HoldOn) | (AskAgain, Leave)
        )
    }
}

async fn run_races(scene: &Scene, subjects: &[Move], in_one_batch: bool) -> Verdict {
    let clients: [_; 4] = scene.clients().await?;
    let restores = clients[0].restore(&scene.claim(scene.short), 1).await;
    let is_declared = |each: &Move| match each.needs() {
        // A quorum is in its client's process, so no late copy of an acquire meets the holder's other calls.
        None if *each == AcquireAgain => !scene.may_lag(),
        Some(Capability::Restore) if matches!(restores, Err(Stop::NotRun(_))) => false,
        needs => needs.is_none_or(|needs| scene.capabilities.has(needs)),
    };
    let moves: Vec<_> = Move::ALL.into_iter().filter(is_declared).collect();
    let subjects: Vec<_> = subjects.iter().copied().filter(is_declared).collect();
    if subjects.is_empty() {
        return restores.map(drop);
    }
    // Each subject meets each move in turn.
    let pairs =
        subjects.iter().flat_map(|subject| moves.iter().map(move |other| [*subject, *other]));
    let pairs = pairs.filter(|[a, b]| !a.rules_out(*b) && !b.rules_out(*a));
    let races = RefCell::new((0..RACES).zip(pairs.cycle()));

    let (end, judged, unanswered) =
        (Instant::now() + scene.short * 8, Cell::new(0), RefCell::new(Vec::new()));
    let next = || races.borrow_mut().next().filter(|_| Instant::now() < end);
    let worker = async |_| {
        while let Some((number, pair)) = next() {
            let mut random =
                SmallRng::seed_from_u64(scene.seed() ^ number << 8 ^ subjects[0] as u64);
            let third = *moves.choose(&mut random).expect("some moves need no capability");
            let fits = pair.iter().all(|each| !each.rules_out(third) && !third.rules_out(*each));
            let log = Log::new(scene, scene.name(number));
            let mut race =
                Race { scene, clients: &clients, log, random, claims: RefCell::default() };
            match race
                .run([pair[0], pair[1], if fits { third } else { Acquire }], in_one_batch)
                .await
            {
                Ok(()) => judged.update(|count| count + 1),
                // A store may fail a call that meets another, as `Locks` repeats it.
                Err(stop @ Stop::Suspect(_)) => unanswered.borrow_mut().push(stop),
                Err(stop) => return Err((race.log.name, stop)),
            }
        }
        Ok(())
    };
    if let Err((name, stop)) = try_join_all((0..NAMES_AT_ONCE).map(worker)).await {
        scene.history.keep_only(&name);
        return Err(stop);
    }
    unanswered.take().into_iter().nth(judged.get()).map_or(Ok(()), Err)
}

struct Race<'a> {
    scene: &'a Scene,
    clients: &'a [Client<'a>; 4],
    log: Log<'a>,
    random: SmallRng,
    /// Those that were granted or queued and have not let go, each with whether it was last told to wait.
    claims: RefCell<Vec<(Claim, bool)>>,
}

/// Who is there when a race starts.
struct Start {
    holder: Claim,
    fence: i64,
    waiter: Claim,
    /// When the holder's acquire was sent, and how long it took.
    sent: Instant,
    call_time: Duration,
}

impl Race<'_> {
    async fn run(&mut self, moves: [Move; 3], in_one_batch: bool) -> Verdict {
        let start = self.set_up(moves).await?;
        let asks = moves.map(|each| self.ask_for(each, &start));
        let newcomers = [(); 3].map(|()| self.ask_for(Acquire, &start));

        // The calls are spread over a few calls' time, now or around the end of the holder's lease.
        let spread = (start.call_time * self.pick(&[0, 1, 2, 4])).min(self.brief());
        let at_expiry = start.holder.lease < LONG && self.random.random_ratio(3, 4);
        let first = if at_expiry { start.sent + self.brief() - spread / 2 } else { Instant::now() };
        let times = [(); 4].map(|()| first + spread.mul_f64(self.random.random()));

        let this = &*self;
        let racers = async {
            if in_one_batch {
                sleep_until(times[0]).await;
                return this.batch(&asks).await;
            }
            let racer = async |index: usize| {
                sleep_until(times[index]).await;
                this.ask(index, &asks[index]).await.map(drop)
            };
            join_all((0..asks.len()).map(racer)).await.into_iter().collect()
        };
        let newcomer = async {
            sleep_until(times[3]).await;
            for ask in &newcomers {
                if this.ask(3, ask).await?.is_some_and(is_yes) {
                    break;
                }
            }
            Ok(())
        };
        let (racers, newcomer): (Verdict, Verdict) = tokio::join!(racers, newcomer);
        racers.and(newcomer)?;
        self.look_at_what_is_left().await?;

        let complaint =
            |what| format!("in a race of {moves:?}, no order of the calls explains that {what}");
        self.log.check(self.scene.rules()).map_err(|what| Stop::Broken(complaint(what)))
    }

    async fn set_up(&mut self, moves: [Move; 3]) -> Verdict<Start> {
        let (mode, lease) = (self.mode(), self.lease());
        let (holder, sent) = (self.log.claim(mode, lease), Instant::now());
        let mut fence = 1;
        if self.random.random_ratio(7, 8)
            && let Outcome::Turn(Turn::Granted(granted)) =
                self.act(&holder, Action::TryAcquire).await?
        {
            fence = granted;
        }
        let call_time = sent.elapsed().max(Duration::from_millis(1));
        if mode != Mode::Exclusive && self.random.random() {
            let lease = self.lease();
            self.act(&self.log.claim(mode, lease), Action::TryAcquire).await?;
        }
        let mode = self.mode();
        let waiter = self.log.claim(mode, LONG);
        let is_needed = moves.contains(&AskAgain) || moves.contains(&Leave);
        if self.scene.capabilities.has(Capability::Fair)
            && (is_needed || self.random.random_ratio(1, 4))
        {
            self.act(&waiter, WAIT).await?;
        }
        Ok(Start { holder, fence, waiter, sent, call_time })
    }

    fn ask_for(&mut self, what: Move, start: &Start) -> Ask {
        let (mode, lease) = (self.mode(), self.lease());
        let mut holder = start.holder.clone();
        holder.lease = lease;
        let (claim, action) = match what {
            Acquire => (self.log.claim(mode, lease), Action::TryAcquire),
            AcquireAgain => (holder, Action::TryAcquire),
            Extend => (holder, Action::Extend),
            Release => (holder, Action::Release),
            Enqueue => (self.log.claim(mode, LONG), WAIT),
            AskAgain => (start.waiter.clone(), WAIT),
            Leave => (start.waiter.clone(), Action::Release),
            HoldOn => (holder, Action::HoldOn),
            Swap => (self.log.claim(holder.mode, lease), Action::SwapToken(holder.token)),
            Restore => (self.log.claim(mode, lease), Action::Restore(start.fence + 5)),
            RestoreOwn => (holder, Action::Restore(start.fence)),
            Inspect => return Ask::Inspect,
            Revoke => return Ask::Force(Force::Revoke),
            Delete => return Ask::Force(Force::Delete),
        };
        Ask::Act(Operation::new(claim, action))
    }

    /// Once the brief leases have ended, each token in turn learns where it stands.
    async fn look_at_what_is_left(&mut self) -> Verdict {
        if self.scene.capabilities.has(Capability::Inspect) {
            self.ask(0, &Ask::Inspect).await?;
        }
        self.log.outlast_leases_up_to(self.brief()).await;
        let mode = self.mode();
        self.act(&self.log.claim(mode, LONG), Action::TryAcquire).await?;

        let (waiters, holders): (Vec<_>, _) =
            self.claims.take().into_iter().partition(|(_, waits)| *waits);
        for (claim, _) in &holders {
            self.act(claim, Action::Release).await?;
        }
        // The last one first, so that it gets in if the queue lets it.
        for action in [WAIT, Action::Release] {
            for (claim, _) in waiters.iter().rev() {
                self.act(claim, action).await?;
            }
        }
        self.act(&self.log.claim(Mode::Exclusive, self.brief()), Action::TryAcquire).await.map(drop)
    }
}

const WAIT: Action = Action::Enqueue(Place::new(1, None));

/// Calls.
impl Race<'_> {
    async fn act(&self, claim: &Claim, action: Action) -> Verdict<Outcome> {
        let outcome = self.log.act(&self.clients[0], claim, action).await?;
        self.note(claim, action, outcome);
        Ok(outcome)
    }

    async fn ask(&self, client: usize, ask: &Ask) -> Verdict<Option<Outcome>> {
        let outcome = self.log.ask(&self.clients[client], ask).await?;
        if let (Ask::Act(operation), Some(outcome)) = (ask, outcome) {
            self.note(&operation.claim, operation.action, outcome);
        }
        Ok(outcome)
    }

    /// Sends those of `asks` that `Locks` could put into one batch: operations, one for each token.
    async fn batch(&self, asks: &[Ask]) -> Verdict {
        let mut operations: Vec<Operation> = Vec::new();
        for ask in asks {
            if let Ask::Act(it) = ask
                && operations.iter().all(|other| other.claim.token != it.claim.token)
            {
                operations.push(it.clone());
            }
        }
        // Each operation counts as sent before the batch is.
        let batch =
            tokio::task::yield_now().then(|()| self.clients[0].backend.run_whole(&operations));
        let batch = batch.shared();
        let answer = async |(index, operation): (usize, &Operation)| {
            let outcome = batch.clone().map(|answers| answers[index].clone());
            let outcome = self.log.await_outcome(operation, outcome).await?;
            self.note(&operation.claim, operation.action, outcome);
            Ok(())
        };
        join_all(operations.iter().enumerate().map(answer)).await.into_iter().collect()
    }

    fn note(&self, claim: &Claim, action: Action, outcome: Outcome) {
        let lets_go = matches!(action, Action::Release | Action::HoldOn);
        if lets_go || !outcome.is_no() {
            let mut claims = self.claims.borrow_mut();
            claims.retain(|(other, _)| other.token != claim.token);
            claims.extend((!lets_go).then(|| (claim.clone(), !is_yes(outcome))));
        }
    }
}

/// Random choices.
impl Race<'_> {
    fn brief(&self) -> Duration {
        self.scene.short / 6
    }

    fn lease(&mut self) -> Duration {
        self.pick(&[self.brief(), LONG])
    }

    fn mode(&mut self) -> Mode {
        let modes = self.scene.modes();
        if self.random.random() { Mode::Exclusive } else { self.pick(&modes) }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }
}
