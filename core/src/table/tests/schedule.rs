use std::collections::BTreeSet;

use super::*;
use crate::table::Route::Direct;
use crate::table::tries::retry_at;

#[test]
fn a_full_window_waits_for_an_answer_or_a_quarter_of_a_second() {
    let mut rig = Rig::new(Direct);
    (0..3000).for_each(|_| _ = rig.ask("a", TRY));
    let mut batches: Vec<_> = (0..16).map(|_| rig.batch(Direct)).collect();
    assert!(batches.iter().all(|batch| batch.len() == 128));
    assert!(rig.batch(Direct).is_empty());

    rig.answer(&Sent { operation: batches[0].remove(0), route: Direct, at: rig.now }, BUSY);
    rig.send(Direct);
    rig.pass(249 * MILLISECOND);
    assert!(rig.batch(Direct).is_empty());
    rig.pass(MILLISECOND);
    assert_eq!(rig.batch(Direct).len(), 128);
}

#[test]
fn the_memory_of_a_burst_is_given_back() {
    let mut rig = Rig::new(Direct);
    let callers: Vec<_> = (0..14_000).map(|_| rig.ask("a", TRY)).collect();
    callers.into_iter().skip(10).for_each(|caller| rig.cancel(caller));
    assert!(rig.table.entries.capacity() < 2000);
}

#[test]
fn tokens_that_fail_together_do_not_retry_together() {
    let now = Instant::now();
    let retry = |bits| retry_at(0, Token::from_bits(bits), now);
    assert!((0..100).map(retry).collect::<BTreeSet<_>>().len() > 90);
}
