//! Every mutant of every step of every method.

use tenure_conformance::{Case, Promise};

use crate::flaws::Flaw;
use crate::row::Mutation::Split;
use crate::row::{MUTANTS, Mutant};
use crate::{Fault, Subject, step};

/// Why no caller can tell this mutant from the sound store.
fn excuse(mutant: Mutant) -> Option<&'static str> {
    let for_a_waiter = "a token is a holder or a waiter, so only one half does anything";
    let excuses = [
        (step(Split, "release", "leave the queue"), for_a_waiter),
        (step(Split, "hold_on", "leave the queue"), for_a_waiter),
        (
            step(Split, "hold_on", "remove the entry"),
            "a token that does not hold cannot come to, as it lets go",
        ),
        (
            step(Split, "swap_token", "find the holder"),
            "both halves only read, and the second decides",
        ),
    ];
    excuses.into_iter().find_map(|(each, why)| (each == mutant).then_some(why))
}

/// A split must fail a race. Any other mutant must fail a case of the promise that its step keeps, or one
/// that checks each answer against the contract, or one on its method.
fn is_rejected(subject: Subject, mutant: Mutant, promise: Promise) -> bool {
    let is_on_method = |case: &Case| case.name().contains(mutant.method);
    let fits = |case: &Case| {
        case.promise() == promise
            || promise != Promise::Atomic
                && (case.promise() == Promise::Contract || is_on_method(case))
    };
    let mut cases: Vec<_> = Case::all().filter(fits).collect();
    cases.sort_by_key(|case| (case.promise() != promise, !is_on_method(case)));
    let mut failures = Subject { fault: mutant.into(), ..subject }.failures(cases.into_iter());
    failures
        .any(|(_, failure)| !failure.what.contains("panicked") && !failure.what.contains("hung"))
}

/// Returns the mutants that are judged wrongly, of those that `matter`.
fn misjudged(sound: Subject, matters: impl Fn(Mutant, Promise) -> bool) -> Vec<Mutant> {
    // So each mutant fails for its change alone. This also finds the steps.
    sound.passes();
    let mutants: Vec<_> =
        MUTANTS.take().into_iter().filter(|(it, promise)| matters(*it, *promise)).collect();
    assert!(mutants.len() > 5, "{mutants:?}");
    let is_wrong = |(it, promise): &(Mutant, Promise)| {
        is_rejected(sound, *it, *promise) == excuse(*it).is_some()
    };
    mutants.into_iter().filter(is_wrong).map(|(mutant, _)| mutant).collect()
}

#[test]
fn every_mutant_that_can_be_told_from_the_sound_store_is_rejected() {
    assert_eq!(misjudged(Subject::new(Fault::None), |_, _| true), []);
}

#[test]
fn with_only_three_methods_each_split_of_them_is_rejected() {
    // Only `inspect` shows the fence that a holder's entry has.
    let matters =
        |it: Mutant, promise| promise == Promise::Atomic && it.step != "give the holder that fence";
    assert_eq!(misjudged(Subject::new(Fault::None).basic(), matters), []);
    Subject::new(Flaw::ChecksThenDeletes).basic().failure("races::release");
}

/// A refusal of a free lock could be a quorum's lag, and a lost lock could be a late renewal. Neither is here.
#[test]
fn a_flaw_that_shows_in_few_runs_fails_each_run_in_which_it_shows() {
    let cases = [
        (
            Flaw::SometimesBusy,
            "tokens::a_lapsed_lock_is_never_revived",
            "should be free was refused",
        ),
        (Flaw::SometimesLost, "renewal::a_guard_outlives_its_lease", "no call was slow"),
    ];
    for (flaw, case, words) in cases {
        let run = |seed| {
            Subject { seed, ..Subject::new(flaw).basic() }.failures(Case::named(case).into_iter())
        };
        let failures: Vec<_> = (0..200).flat_map(run).collect();
        assert!((10..60).contains(&failures.len()), "{case} failed {} times", failures.len());
        assert!(failures.iter().all(|(_, failure)| failure.what.contains(words)), "{failures:?}");
    }
}
