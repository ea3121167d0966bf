//! Proof of the suite: it rejects each of these broken backends, and for the right reason.

#[path = "mutants/store.rs"]
mod store;

use tenure_conformance::{BoxError, Case, Failure, Fixture, Outcome, Promise, Runner};

use self::store::Store;

/// Fixed, since the sequence that a failure shrinks to depends on where it starts.
const SEED: u64 = 1;

/// Defines `Flaw`, and for each flaw a test that the case fails with that promise and those words.
macro_rules! mutants {
    ($($test:ident: $flaw:ident breaks $promise:ident in $case:literal with $words:literal;)*) => {
        enum Flaw {
            Sound,
            $($flaw),*
        }

        $(#[test]
        fn $test() {
            let failure = failure::<{ Flaw::$flaw as u8 }>($case);
            assert_eq!(failure.promise, Promise::$promise, "{failure}");
            assert!(failure.what.contains($words), "{failure}");
        })*
    };
}

mutants! {
    check_then_set: ChecksThenSets breaks OneHolder
        in "exclusion::racing_claims_get_one_grant"
        with "racing claims were granted";
    a_batch_answered_in_the_order_of_its_replies: AnswersBatchAsItEnds breaks OneHolder
        in "batches::a_batch_gives_each_operation_its_own_answer"
        with "of a batch";
    names_folded_by_case: FoldsCase breaks DistinctNames
        in "exclusion::similar_names_are_separate_locks"
        with "is busy, though only others are held";

    set_and_expire_in_two_steps: SetsThenExpires breaks Expiry
        in "cleanup::a_client_that_dies_in_mid_call_leaves_a_lease"
        with "is free again";
    a_refusal_that_resets_the_expiry: RefusalResetsExpiry breaks Expiry
        in "expiry::a_refused_claim_leaves_the_expiry_alone"
        with "still taken";
    a_lease_rounded_up_to_seconds: RoundsLeaseUp breaks Expiry
        in "expiry::a_lease_is_honoured_to_the_millisecond"
        with "still taken";
    a_lease_rounded_down_to_seconds: RoundsLeaseDown breaks Expiry
        in "expiry::a_lease_is_honoured_to_the_millisecond"
        with "too early";
    a_lease_kept_in_32_bits: LeaseOverflows breaks Expiry
        in "expiry::the_shortest_and_longest_leases_work"
        with "30 days ended";
    extend_that_shortens: ExtendShortens breaks Expiry
        in "expiry::a_late_renewal_never_shortens_a_lease"
        with "shortened";
    extend_that_adds_to_the_lease: ExtendAdds breaks Expiry
        in "expiry::extend_counts_from_now"
        with "still taken";
    extend_that_does_nothing: ExtendDoesNothing breaks Renewal
        in "renewal::a_guard_outlives_its_lease"
        with "granted while its guard was held";

    release_without_the_token: ReleaseIgnoresToken breaks TokenSafe
        in "tokens::a_former_holder_cannot_release"
        with "release freed the lock";
    extend_without_the_token: ExtendIgnoresToken breaks TokenSafe
        in "tokens::a_former_holder_cannot_extend"
        with "could extend";
    extend_that_revives: ExtendRevives breaks TokenSafe
        in "tokens::a_lapsed_lock_is_never_revived"
        with "revived";
    a_repeated_acquire_that_is_busy: RepeatIsBusy breaks Idempotent
        in "faults::a_lost_or_repeated_acquire_still_gives_a_guard"
        with "refused its own grant";

    a_fence_that_resets_on_release: FenceResetsOnRelease breaks Fenced
        in "fences::fences_rise_after_a_release_and_after_an_expiry"
        with "fence 1 was granted after 1";
    a_fence_that_resets_on_expiry: FenceResetsOnExpiry breaks Fenced
        in "fences::fences_rise_after_a_release_and_after_an_expiry"
        with "fence 1 was granted after 3";
    a_fence_drawn_before_the_name_is_held: DrawsFenceFirst breaks Fenced
        in "fences::fences_rise_in_the_order_of_racing_grants"
        with "was granted after";
    a_fence_that_ignores_the_floor: IgnoresFenceFloor breaks Fenced
        in "fences::a_fence_is_never_below_the_floor"
        with "below its floor";

    an_outage_reported_as_busy: OutageIsBusy breaks BusyLostDown
        in "faults::a_store_that_is_down_gives_no_answers"
        with "try_acquire gave Ok(None)";
    an_outage_reported_as_lost: OutageIsLost breaks BusyLostDown
        in "faults::a_store_that_is_down_gives_no_answers"
        with "extend gave Ok(false)";

    fairness_declared_and_not_kept: IgnoresQueue breaks Fair
        in "fairness::waiters_are_served_in_order_of_arrival"
        with "was served before";
    try_lock_that_jumps_the_queue: TryPassesQueue breaks Fair
        in "fairness::try_lock_does_not_pass_a_waiter"
        with "passed a waiter";
    a_queue_that_keeps_dead_waiters: KeepsDeadWaiters breaks Fair
        in "fairness::dead_waiters_stop_delaying_the_rest"
        with "until the waiter gets its turn";
    a_queue_that_keeps_those_who_gave_up: KeepsQuitters breaks Fair
        in "fairness::waiters_that_give_up_delay_nobody"
        with "got a released lock after";
    a_queue_that_wakes_nobody: WakesNobody breaks Fair
        in "fairness::waiters_are_served_in_order_of_arrival"
        with "got a released lock after";
    a_queue_that_ignores_arrival_stamps: IgnoresArrivalStamp breaks Fair
        in "fairness::an_arrival_stamp_restores_a_place"
        with "the earlier waiter got Queued";

    min_hold_that_just_releases: HoldOnReleases breaks MinHold
        in "min_hold::one_of_four_late_workers_runs_the_job"
        with "the job ran";
    min_hold_that_a_late_renewal_stretches: RenewalStretchesMinHold breaks MinHold
        in "min_hold::a_late_call_does_not_move_the_end_of_a_min_hold"
        with "renewal succeeded after hold_on";
    a_release_that_leaves_a_scope_holding: ReleaseDoesNothing breaks Scoped
        in "scope::a_scope_that_fails_releases_its_locks"
        with "is free again";
    a_lease_that_ends_early_under_a_commit: LeaseEndsEarly breaks Scoped
        in "scope::a_scope_cancelled_after_before_commit_lets_its_locks_lapse"
        with "too early";

    readers_that_share_one_expiry: ReadersShareOneExpiry breaks Expiry
        in "sharing::each_reader_has_its_own_expiry"
        with "as long as another's lease";
    readers_that_starve_a_writer: ReadersPassQueue breaks Fair
        in "sharing::a_writer_is_served_in_its_turn_among_readers"
        with "passed a waiting writer";
    one_permit_too_many: OnePermitTooMany breaks Sharing
        in "sharing::permits_admit_exactly_their_number"
        with "a fourth holder";
    permits_kept_as_a_counter: ReleaseCountsDown breaks Sharing
        in "sharing::releasing_an_expired_permit_frees_no_other"
        with "a third holder";
    permits_that_ignore_the_holders_counts: IgnoresHoldersLimits breaks Sharing
        in "sharing::the_strictest_permit_count_rules"
        with "beside one that allows two";

    a_ticket_that_resumes_twice: SwapKeepsOldToken breaks HandOver
        in "hand_over::a_ticket_resumes_once"
        with "a second resume gave Ok";
    a_resume_that_cannot_be_repeated: RepeatedSwapFails breaks Idempotent
        in "hand_over::a_resume_whose_reply_is_lost_still_gives_a_guard"
        with "resumed before";

    inspect_that_hides_waiters: InspectHidesWaiters breaks Oversight
        in "oversight::inspect_counts_waiters"
        with "shows 2 waiters";
    list_that_takes_a_pattern: ListTakesAPattern breaks Oversight
        in "oversight::list_takes_its_prefix_literally"
        with "list(\"a*\") also shows";
    list_that_stops_at_one_page: ListStopsAtOnePage breaks Oversight
        in "oversight::list_shows_every_held_lock_and_no_other"
        with "leaves out";
    force_release_that_deletes_at_once: RevokeDeletes breaks ToldFirst
        in "oversight::a_holder_that_is_forced_out_is_told_first"
        with "while the guard was still held";
    force_release_that_lets_the_holder_renew: RevokedHolderRenews breaks ToldFirst
        in "oversight::a_revoked_lock_stays_taken_until_it_is_let_go"
        with "could renew";

    restore_with_a_new_fence: RestoreDrawsFence breaks Fenced
        in "restore::a_restored_lock_is_held_with_its_own_fence"
        with "was restored as";
    restore_over_a_holder: RestoreIgnoresHolders breaks OneHolder
        in "restore::restore_leaves_another_holder_alone"
        with "over another holder";
    restore_over_a_revocation: RestoreUndoesRevocation breaks ToldFirst
        in "restore::restore_does_not_undo_a_revocation"
        with "a revoked lock was restored";
}

/// So each mutant fails for its flaw alone.
#[test]
fn the_store_without_a_flaw_passes() {
    let runner = Runner::new::<Mutant<{ Flaw::Sound as u8 }>>();
    for case in Case::all() {
        match runner.run(case) {
            Outcome::Passed => {}
            Outcome::NotRun(why) => assert_eq!(why, "the fixture has no `foreign_hold`"),
            Outcome::Failed(failure) => panic!("{}\n{failure}", case.name()),
            Outcome::NoFixture(why) => panic!("{why}"),
        }
    }
}

#[test]
fn the_model_shrinks_a_failure_to_the_two_calls_that_show_it() {
    let failure =
        failure::<{ Flaw::ExtendIgnoresToken as u8 }>("model::random_calls_match_a_model");
    let calls: Vec<_> = failure.history.lines().skip(1).collect();
    assert!(failure.what.starts_with("at step 2, extend gave true"), "{failure}");
    assert!(matches!(calls[..], [first, _] if first.contains("try_acquire")), "{failure}");
    assert_eq!(failure.seed, Some(SEED));
}

#[test]
fn a_report_names_the_promise_and_shows_the_calls() {
    let failure =
        failure::<{ Flaw::ReleaseIgnoresToken as u8 }>("tokens::a_former_holder_cannot_release");
    let report = failure.to_string();
    assert!(report.starts_with("Broken promise. Token-safe"), "{report}");
    assert!(report.contains(r#"B  try_acquire("lock", token 2, 600s) -> Some(2)"#), "{report}");
    assert!(report.contains(r#"A  release("lock", token 1, 150ms) -> false"#), "{report}");
}

struct Mutant<const FLAW: u8>(Store);

impl<const FLAW: u8> Fixture for Mutant<FLAW> {
    type Backend = Store;

    async fn start() -> Result<Self, BoxError> {
        Ok(Self(Store::new(FLAW)))
    }

    async fn client(&self) -> Result<Store, BoxError> {
        Ok(self.0.clone())
    }

    async fn stranded_client(&self) -> Result<Option<Store>, BoxError> {
        let mut client = self.0.clone();
        client.is_down = true;
        Ok(Some(client))
    }
}

fn failure<const FLAW: u8>(case: &str) -> Failure {
    match Runner::new::<Mutant<FLAW>>()
        .with_seed(SEED)
        .run(Case::named(case).expect("the case exists"))
    {
        Outcome::Failed(failure) => failure,
        outcome => panic!("{case} did not catch the flaw: {outcome:?}"),
    }
}
