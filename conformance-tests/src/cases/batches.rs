//! Operations that are sent together. The other cases go through `Faulty`, which takes batches apart.

use tenure_core::backend::{Action, Operation, Place};

use super::prelude::*;

pub(super) const CASES: &[Case] = &[case!(a_batch_gives_each_operation_its_own_answer, OneHolder)];

/// More than a backend is likely to put into one request.
const NAMES: usize = 150;

async fn a_batch_gives_each_operation_its_own_answer(scene: &Scene) -> Verdict {
    let [a, b] = scene.clients().await?;
    let claims: Vec<_> = (0..NAMES).map(|index| claim(&scene.name(index), LONG)).collect();
    let is_busy = |index: usize| index % 7 == 3;
    let busy = (0..NAMES).filter(|index| is_busy(*index));
    let rivals = try_join_all(busy.map(|index| b.take(claim(&scene.name(index), LONG)))).await?;
    scene.let_stragglers_land().await;

    let rounds = [
        [Action::TryAcquire, Action::Enqueue(Place::new(1, None))],
        [Action::Extend, Action::Release],
        [Action::Release, Action::Extend],
    ];
    for (round, actions) in rounds.into_iter().enumerate() {
        let operations = claims.iter().zip(actions.into_iter().cycle());
        let batch: Vec<_> =
            operations.map(|(claim, action)| Operation::new(claim.clone(), action)).collect();
        let answers = scene.within_patience("a batch ends", a.backend.run_whole(&batch)).await?;
        for (index, answer) in answers.into_iter().enumerate() {
            let (action, outcome) = (actions[index % 2], answer?);
            let holds = !is_busy(index) && (round < 2 || index % 2 == 0);
            ensure!(unless_lagging: scene, outcome.is_yes() == holds,
                "operation {index} of a batch, {action:?}, was told {outcome:?}");
        }
        scene.let_stragglers_land().await;
    }
    try_join_all(rivals.iter().map(|rival| b.give_back(rival))).await.map(drop)
}
