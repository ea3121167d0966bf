//! The mistakes of [`sql`](crate::sql), which a model wrote from the trait's docs without seeing the suite.

use crate::sql::Mistake::*;
use crate::{Fault, Subject, rejects};

#[test]
fn the_sql_backend_without_a_mistake_passes() {
    Subject::new(Fault::Sql(None)).passes();
}

rejects! {
    locking_a_row_that_is_not_there: NoRowToLock
        breaks OneHolder in "exclusion::racing_claims_get_one_grant"
        with "racing claims were granted";
    a_fence_from_an_earlier_statement: FenceDrawnEarly
        breaks Atomic in "races::"
        with "no order of the calls explains";
    a_floor_that_is_not_stored: FloorNotStored
        breaks Fenced in "fences::a_fence_is_never_below_the_floor"
        with "was granted after";
    a_sweeper_that_forgets_fences: SweeperForgetsFences
        breaks Fenced in "fences::fences_rise_after_a_name_was_idle"
        with "fence 1 was granted after 1";
    extend_that_revives_an_unswept_row: ExtendRevives
        breaks TokenSafe in "tokens::a_lapsed_lock_is_never_revived"
        with "revived";
    extend_by_name_alone: ExtendRenewsAllHolders
        breaks Expiry in "sharing::a_dead_reader_expires_while_another_renews"
        with "kept a dead one alive";
    extend_that_counts_changed_rows: ExtendCountsChangedRows
        breaks Expiry in "expiry::a_late_renewal_never_shortens_a_lease"
        with "a renewal was refused";
    extend_that_saves_the_whole_row: ExtendSavesWholeRow
        breaks Atomic in "races::extend"
        with "no order of the calls explains";
    a_release_that_swallows_errors: ReleaseSwallowsErrors
        breaks BusyLostDown in "faults::a_store_that_is_down_gives_no_answers"
        with "release gave Ok(false)";
    an_upsert_that_keeps_a_revocation: UpsertKeepsRevoked
        breaks Expiry in "oversight::a_revoked_lock_ends_with_its_lease"
        with "was told: not yours";
    a_collation_that_ignores_case: CaseInsensitiveNames
        breaks DistinctNames in "exclusion::similar_names_are_separate_locks"
        with "is busy, though only others are held";
    names_cut_at_255: NamesCutAt255
        breaks DistinctNames in "exclusion::similar_names_are_separate_locks"
        with "is busy, though only others are held";
    an_unescaped_like: UnescapedLike
        breaks Oversight in "oversight::list_takes_its_prefix_literally"
        with "also shows";
    pages_by_offset: OffsetPaging
        breaks Oversight in "oversight::list_skips_no_lock_while_others_are_released"
        with "list skipped";
    a_lease_clamped_to_32_bits: LeaseInInt32
        breaks Expiry in "expiry::the_shortest_and_longest_leases_work"
        with "30 days left";
    an_expiry_in_whole_seconds: ExpiryInWholeSeconds
        breaks Expiry in "expiry::a_lease_is_honoured_to_the_millisecond"
        with "still taken";
    a_new_stamp_for_each_row: ArrivalIgnored
        breaks Fair in "fairness::an_arrival_stamp_restores_a_place"
        with "the earlier waiter got Queued";
    admission_by_the_claims_own_limit: OwnLimitOnly
        breaks Sharing in "sharing::readers_share_and_exclude_a_writer"
        with "a reader got in beside a writer";
    a_swap_that_cannot_be_repeated: SwapNotIdempotent
        breaks Idempotent in "hand_over::a_resume_whose_reply_is_lost_still_gives_a_guard"
        with "resumed before";
    hold_on_that_keeps_the_token: HoldOnKeepsToken
        breaks MinHold in "min_hold::a_late_call_does_not_move_the_end_of_a_min_hold"
        with "renewal succeeded after hold_on";
}
