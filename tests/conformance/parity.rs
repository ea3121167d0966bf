//! The memory backend and the Lua apply the same rules. This makes the same random calls on both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use tenure::backend::{Claim, Force, PLACE_LIFETIME, Place, Token, Turn};
use tenure::memory::MemoryBackend;
use tenure::{DistributedLock, LockState, Mode, Result};
use tenure_conformance::BoxError;
use tenure_testbed::RedisServer;
use tokio::runtime::Runtime;

use crate::redis_fixture::{Backend, Client, connect};

const ACTORS: usize = 5;
const SEQUENCES: u32 = 150;

/// Leases are multiples of this, and time left is compared to the nearest one.
const UNIT: Duration = Duration::from_secs(100);
/// A lease that is waited out.
const BRIEF: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A new token tries or waits. An actor that holds or waits already asks again as it did.
    Ask {
        actor: usize,
        waits: bool,
        mode: Mode,
        units: u32,
        raises_floor: bool,
    },
    /// A new token quotes the actor's last arrival stamp, as if the queue had forgotten it.
    Rejoin {
        actor: usize,
    },
    Extend {
        actor: usize,
        units: u32,
    },
    Release {
        actor: usize,
    },
    HoldOn {
        actor: usize,
        units: u32,
    },
    /// The actor's hold ends without a release.
    Lapse {
        actor: usize,
    },
    Swap {
        actor: usize,
        from: usize,
        units: u32,
    },
    /// A new token is put back, with a fence above all others.
    Restore {
        actor: usize,
        units: u32,
    },
    ForceRelease(Force),
}

pub(crate) fn memory_and_redis_answer_alike<C: Client>() -> Result<(), BoxError> {
    let (server, runtime) = (RedisServer::start(), Runtime::new()?);
    let redis =
        [runtime.block_on(connect::<C>(&server))?, runtime.block_on(connect::<C>(&server))?];
    let seed = tenure_conformance::seed();
    let config = Config {
        cases: SEQUENCES,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&vec(step(), 1..40), |steps| {
        let memory = Arc::new(MemoryBackend::new());
        let expected = runtime.block_on(play([memory.clone(), memory], &steps))?;
        let actual = runtime.block_on(play(redis.clone(), &steps))?;
        for ((step, memory), redis) in steps.iter().zip(expected).zip(actual) {
            prop_assert!(memory == redis, "after {step:?}\n memory: {memory}\n  redis: {redis}\n");
        }
        Ok(())
    });
    result.map_err(|failure| match failure {
        TestError::Fail(why, steps) => {
            let steps: String = steps.iter().map(|step| format!("\n  {step:?}")).collect();
            format!("{why}\nwith TENURE_SEED={seed}, shrunk to:{steps}").into()
        }
        aborted => aborted.into(),
    })
}

fn step() -> impl Strategy<Value = Step> {
    let (actor, units) = (|| 0..ACTORS, || 1..4_u32);
    let mode =
        prop_oneof![Just(Mode::Exclusive), Just(Mode::Shared), (2..4_u32).prop_map(Mode::Permits)];
    let ask = (actor(), prop::bool::weighted(0.7), mode, units(), prop::bool::weighted(0.1));
    prop_oneof![
        20 => ask.prop_map(|(actor, waits, mode, units, raises_floor)| {
            Step::Ask { actor, waits, mode, units, raises_floor }
        }),
        10 => actor().prop_map(|actor| Step::Release { actor }),
        3 => actor().prop_map(|actor| Step::Rejoin { actor }),
        3 => (actor(), units()).prop_map(|(actor, units)| Step::Extend { actor, units }),
        2 => (actor(), units()).prop_map(|(actor, units)| Step::HoldOn { actor, units }),
        3 => actor().prop_map(|actor| Step::Lapse { actor }),
        3 => (actor(), actor(), units()).prop_map(|(actor, from, units)| Step::Swap { actor, from, units }),
        2 => (actor(), units()).prop_map(|(actor, units)| Step::Restore { actor, units }),
        2 => prop_oneof![Just(Force::Revoke), Just(Force::Delete)].prop_map(Step::ForceRelease),
    ]
}

/// For each step, its answer and what `inspect` shows after it.
async fn play(clients: [Backend; 2], steps: &[Step]) -> Result<Vec<String>, TestCaseError> {
    let (name, start) = (Token::random().to_string(), Instant::now());
    let actors = std::array::from_fn(|_| Actor::new(&name));
    let mut side = Side { clients, name, actors, fences: Vec::new() };
    let mut transcript = Vec::new();
    for step in steps {
        let answer = side.step(*step).await?;
        transcript.push(format!("{answer}, leaving {}", side.inspect().await?));
    }
    prop_assume!(start.elapsed() < PLACE_LIFETIME, "the machine stalled, so places have lapsed");
    Ok(transcript)
}

/// One lock on one store.
struct Side {
    clients: [Backend; 2],
    name: String,
    actors: [Actor; ACTORS],
    /// In order of appearance. The stores draw different numbers, but must order them alike.
    fences: Vec<i64>,
}

struct Actor {
    claim: Claim,
    /// Whether it waits, if it may ask again. A token that was refused or has let go never does.
    asks: Option<bool>,
    place: Place,
}

impl Actor {
    fn new(name: &str) -> Self {
        Self { claim: Claim::new(name, Token::random(), UNIT), asks: None, place: Place::default() }
    }

    fn lasting(&self, lease: Duration) -> Claim {
        let mut claim = self.claim.clone();
        claim.lease = lease;
        claim
    }
}

impl Side {
    async fn step(&mut self, step: Step) -> Result<String> {
        let answer = match step {
            Step::Ask { actor, waits, mode, units, raises_floor } => {
                if self.actors[actor].asks.is_none() {
                    self.renew_token(actor, mode).asks = Some(waits);
                    self.actors[actor].place = Place::default();
                }
                let highest = self.fences.iter().max().filter(|_| raises_floor);
                let claim = &mut self.actors[actor].claim;
                (claim.lease, claim.fence_floor) = (UNIT * units, highest.map_or(0, |it| it + 1));
                return self.ask(actor).await;
            }
            Step::Rejoin { actor } => {
                if self.actors[actor].asks.is_none() {
                    self.renew_token(actor, self.actors[actor].claim.mode).asks = Some(true);
                }
                return self.ask(actor).await;
            }
            Step::Extend { actor, units } => {
                self.client(actor).extend(&self.actors[actor].lasting(UNIT * units)).await?
            }
            Step::Release { actor } => {
                self.actors[actor].asks = None;
                self.client(actor).release(&self.actors[actor].claim).await?
            }
            Step::HoldOn { actor, units } => self.hold_on(actor, UNIT * units).await?,
            Step::Lapse { actor } => {
                let was_held = self.hold_on(actor, BRIEF).await?;
                if was_held {
                    tokio::time::sleep(BRIEF + Duration::from_millis(2)).await;
                }
                was_held
            }
            Step::Swap { actor, from, units } => {
                let old = self.actors[from].claim.clone();
                let mut claim = self.renew_token(actor, old.mode).lasting(UNIT * units);
                (claim.fence_floor, self.actors[actor].asks) = (0, None);
                self.actors[actor].place = Place::default();
                self.client(actor).swap_token(&claim, old.token).await?
            }
            Step::Restore { actor, units } => {
                let claim =
                    self.renew_token(actor, self.actors[actor].claim.mode).lasting(UNIT * units);
                (self.actors[actor].asks, self.actors[actor].place) = (None, Place::default());
                let fence = self.fences.iter().max().map_or(1, |highest| highest + 1);
                self.client(actor).restore(&claim, fence).await?
            }
            Step::ForceRelease(force) => self.client(0).force_release(&self.name, force).await?,
        };
        Ok(answer.to_string())
    }

    async fn ask(&mut self, index: usize) -> Result<String> {
        let (client, actor) = (self.client(index).clone(), &mut self.actors[index]);
        actor.place.attempt += 1;
        let turn = match actor.asks {
            Some(true) => client.enqueue(&actor.claim, actor.place).await?,
            _ => client.try_acquire(&actor.claim).await?.map_or(Turn::Busy, Turn::Granted),
        };
        Ok(match turn {
            Turn::Granted(fence) => format!("granted {}", self.rank(fence)),
            Turn::Queued { arrival, .. } => {
                actor.place.arrival = Some(arrival);
                "queued".into()
            }
            Turn::Busy => {
                actor.asks = None;
                "busy".into()
            }
        })
    }

    async fn hold_on(&mut self, actor: usize, lease: Duration) -> Result<bool> {
        self.actors[actor].asks = None;
        self.client(actor).hold_on(&self.actors[actor].lasting(lease)).await
    }

    async fn inspect(&mut self) -> Result<String> {
        let Some(info) = self.client(1).inspect(&self.name).await? else {
            return Ok("nothing".into());
        };
        let holders = info.holders().iter().map(|holder| {
            let units = holder.remaining.div_duration_f32(UNIT).round();
            let flags = [(holder.released, " released"), (holder.revoked, " revoked")];
            let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|it| it.1).collect();
            format!("{} with {} for {units}{flags}", holder.label, self.rank(holder.fence))
        });
        let state = match &info.state {
            LockState::Held { mode, .. } => format!("{mode} {:?}", holders.collect::<Vec<_>>()),
            other => format!("{other:?}"),
        };
        Ok(format!("{state} and {} waiting", info.waiters))
    }

    fn renew_token(&mut self, index: usize, mode: Mode) -> &mut Actor {
        let actor = &mut self.actors[index];
        (actor.claim.token, actor.claim.mode) = (Token::random(), mode);
        actor.claim.label = format!("actor {index}").into();
        actor
    }

    fn rank(&mut self, fence: i64) -> String {
        if !self.fences.contains(&fence) {
            self.fences.push(fence);
        }
        format!("fence #{}", self.fences.iter().filter(|each| **each <= fence).count())
    }

    fn client(&self, actor: usize) -> &Backend {
        &self.clients[actor % 2]
    }
}
