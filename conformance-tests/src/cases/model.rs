//! Random calls from several clients, one at a time, against the [contract](crate::contract).

use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::{Union, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tenure_core::backend::{Action, Force};

use super::prelude::*;
use crate::contract::{Log, Rules};

pub(super) const CASES: &[Case] = &[case!(random_calls_match_a_model, Contract)];

const CLIENTS: usize = 3;
const SEQUENCES: usize = 32;
const LONGEST_SEQUENCE: usize = 24;
const SHRINK_LIMIT: Duration = Duration::from_secs(60);

/// One call on one lock. The number is the client, which calls with the last token that it got a
/// grant for.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// With a new token, unless the client has yet to let go of its last.
    Acquire(usize, Mode),
    /// With a new token and a brief lease, which is then waited out.
    AcquireAndLapse(usize, Mode),
    Extend(usize),
    LetGo(usize, Action),
    Resume {
        by: usize,
        from: usize,
    },
    ForceRelease(Force),
    Inspect,
}

async fn random_calls_match_a_model(scene: &Scene) -> Verdict {
    let clients: [_; CLIENTS] = scene.clients().await?;
    let config = Config { rng_seed: RngSeed::Fixed(scene.seed()), ..Config::default() };
    let (mut random, sequences) = (TestRunner::new(config), sequences(scene));
    let trees =
        (0..SEQUENCES).map(|_| sequences.new_tree(&mut random).expect("nothing is filtered"));
    let trees: Vec<_> = trees.collect();

    let names = (0..).map(|number| scene.name(number));
    let runs = trees.iter().zip(names).map(|(tree, name)| play(&clients, name, tree.current()));
    let verdicts = join_all(runs).await;
    let failed = trees.into_iter().zip(verdicts).filter_map(|(tree, end)| Some((tree, end.err()?)));
    match failed.min_by_key(|(_, stop)| !matches!(stop, Stop::Broken(_))) {
        Some((tree, stop @ Stop::Broken(_))) => Err(shrink(scene, &clients, tree, stop).await),
        Some((tree, stop)) => {
            Err(stop.map(|what| format!("{what}, in the sequence {:?}", tree.current())))
        }
        None => Ok(()),
    }
}

/// Finds the simplest sequence that still fails, and leaves only its calls in the history.
async fn shrink(
    scene: &Scene,
    clients: &[Client<'_>],
    mut tree: impl ValueTree<Value = Vec<Step>>,
    mut stop: Stop,
) -> Stop {
    let mut names = (0..).map(|number| scene.name(format!("shrunk {number}")));
    let mut replay = async |steps| play(clients, names.next().unwrap_or_default(), steps).await;
    let (mut simplest, end) = (tree.current(), Instant::now() + SHRINK_LIMIT);
    // A failure that depends on timing does not shrink.
    let mut goes_on = replay(simplest.clone()).await.is_err() && tree.simplify();
    let is_repeatable = goes_on;
    while goes_on && Instant::now() < end {
        goes_on = match replay(tree.current()).await {
            Ok(()) => tree.complicate(),
            Err(simpler) => {
                (simplest, stop) = (tree.current(), simpler);
                tree.simplify()
            }
        };
    }
    // proptest drops steps before it simplifies the rest, which can make more of them needless.
    let mut next = 0;
    while is_repeatable && next < simplest.len() && Instant::now() < end {
        let shorter = [&simplest[..next], &simplest[next + 1..]].concat();
        match replay(shorter.clone()).await {
            Ok(()) => next += 1,
            Err(simpler) => (simplest, stop, next) = (shorter, simpler, 0),
        }
    }
    if is_repeatable {
        scene.history.clear();
        stop = replay(simplest.clone()).await.err().unwrap_or(stop);
    }
    stop.map(|what| format!("{what}, in the sequence {simplest:?}"))
}

fn sequences(scene: &Scene) -> impl Strategy<Value = Vec<Step>> + use<> {
    let declared =
        |needs: Option<Capability>| needs.is_none_or(|needs| scene.capabilities.has(needs));
    let claim = (0..CLIENTS, Union::new(scene.modes().into_iter().map(Just)));
    let client = || 0..CLIENTS;
    let force = prop_oneof![Just(Force::Revoke), Just(Force::Delete)];
    let resume = (client(), client()).prop_map(|(by, from)| Step::Resume { by, from });
    let steps = [
        (None, 8, claim.clone().prop_map(|(by, mode)| Step::Acquire(by, mode)).boxed()),
        (None, 5, client().prop_map(|by| Step::LetGo(by, Action::Release)).boxed()),
        (None, 3, client().prop_map(Step::Extend).boxed()),
        (None, 1, claim.prop_map(|(by, mode)| Step::AcquireAndLapse(by, mode)).boxed()),
        (Some(Capability::Inspect), 2, Just(Step::Inspect).boxed()),
        (
            Some(Capability::MinHold),
            1,
            client().prop_map(|by| Step::LetGo(by, Action::HoldOn)).boxed(),
        ),
        (Some(Capability::HandOver), 2, resume.boxed()),
        (Some(Capability::ForceRelease), 2, force.prop_map(Step::ForceRelease).boxed()),
    ];
    let steps = steps.into_iter().filter(|(needs, ..)| declared(*needs));
    vec(
        Union::new_weighted(steps.map(|(_, weight, step)| (weight, step)).collect()),
        1..=LONGEST_SEQUENCE,
    )
}

async fn play(clients: &[Client<'_>], name: String, steps: Vec<Step>) -> Verdict {
    let (scene, log) = (clients[0].scene, Log::new(clients[0].scene, name));
    // Each client's latest claim that was granted, with whether it has yet to let go.
    let mut claims: [_; CLIENTS] =
        std::array::from_fn(|_| (log.claim(Mode::Exclusive, LONG), false));
    for (step, number) in steps.into_iter().zip(1..) {
        let act = |by: usize, claim, action| log.act(&clients[by], claim, action);
        match step {
            Step::Acquire(by, mode) => {
                let claim = if claims[by].1 { claims[by].0.clone() } else { log.claim(mode, LONG) };
                claims[by].1 = act(by, &claim, Action::TryAcquire).await?.is_yes();
                if claims[by].1 {
                    claims[by].0 = claim;
                }
            }
            Step::AcquireAndLapse(by, mode) => {
                let mut claim = log.claim(mode, scene.short / 6);
                if log.act(&clients[by], &claim, Action::TryAcquire).await?.is_yes() {
                    log.outlast_leases_up_to(claim.lease).await;
                    claim.lease = LONG;
                    claims[by] = (claim, false);
                }
            }
            Step::Extend(by) => _ = act(by, &claims[by].0, Action::Extend).await?,
            Step::LetGo(by, action) => {
                act(by, &claims[by].0, action).await?;
                claims[by].1 = false;
            }
            Step::Resume { by, from } => {
                let claim = log.claim(claims[from].0.mode, LONG);
                if act(by, &claim, Action::SwapToken(claims[from].0.token)).await?.is_yes() {
                    claims[from].1 = false;
                    claims[by] = (claim, true);
                }
            }
            Step::ForceRelease(force) => log.oversee(&clients[0], Some(force)).await?,
            Step::Inspect => log.oversee(&clients[0], None).await?,
        }
        let located = |what| format!("at step {number}, {what}");
        log.check(scene.rules()).map_err(located).map_err(Stop::Broken)?;
        if scene.may_lag() {
            log.check(Rules::IdleQuorum).map_err(located).map_err(Stop::Suspect)?;
            sleep(scene.short / 24).await;
            scene.let_stragglers_land().await;
        }
    }
    Ok(())
}
