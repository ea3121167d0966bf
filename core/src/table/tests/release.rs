use super::*;
use crate::backend::{Action, REQUEST_LIMIT};
use crate::table::Route::{Background, Direct};
use crate::table::release::TAKE_OVER;

#[test]
fn a_cancelled_acquire_that_turns_out_to_have_got_nothing_needs_no_release() {
    for answer in [BUSY, Err(outage().without_effect())] {
        let mut rig = Rig::new(Direct);
        let caller = rig.ask("a", TRY);
        let asked = rig.send(Direct);
        rig.cancel(caller);
        rig.answer(&asked, answer);
        assert!(rig.table.entries.is_empty());
    }
}

#[test]
fn the_release_of_an_unanswered_acquire_waits_a_second_longer_than_its_call_can_last() {
    let mut rig = Rig::new(Direct);
    let caller = rig.ask("a", TRY);
    rig.send(Direct);
    rig.cancel(caller);
    assert_eq!(rig.send_after(REQUEST_LIMIT + SECOND, Direct).operation.action, Action::Release);
}

#[test]
fn the_background_route_takes_over_a_slow_release_once() {
    let mut rig = Rig::new(Direct);
    let lease = rig.hold("a");
    rig.drop_guard(&lease);
    rig.send(Direct);
    rig.send_after(TAKE_OVER, Background);
    rig.pass(SECOND);
    assert!(rig.batch(Background).is_empty());
}

#[test]
fn a_failing_release_is_repeated_until_a_lease_after_the_holders_deadline() {
    for (early, is_repeated) in [(MILLISECOND, true), (Duration::ZERO, false)] {
        let mut rig = Rig::new(Background);
        let lease = rig.hold("a");
        let left = lease.held_at(rig.now).unwrap() - rig.now;
        rig.drop_guard(&lease);
        rig.pass(left + LEASE - early);
        rig.reply(Err(outage()));
        assert_eq!(rig.table.is_releasing(lease.grant().key), is_repeated);
    }
}

#[test]
fn a_repeat_that_finds_nothing_succeeds_if_the_first_release_was_sent_in_time() {
    for (early, was_held) in [(MILLISECOND, true), (Duration::ZERO, false)] {
        let mut rig = Rig::new(Background);
        let lease = rig.hold("a");
        rig.now = lease.held_at(rig.now).unwrap() - early;
        assert!(rig.poll_release(&lease).is_pending());
        rig.reply(Err(outage()));
        rig.pass(SECOND);
        rig.reply(NO);
        assert!(matches!(rig.poll_release(&lease), Poll::Ready(Ok(said)) if said == was_held));
    }
}

#[test]
fn a_caller_stops_waiting_for_its_release_at_the_limit_of_a_request() {
    let mut rig = Rig::new(Direct);
    let lease = rig.hold("a");
    assert!(rig.poll_release(&lease).is_pending());
    rig.pass(REQUEST_LIMIT);
    assert!(matches!(rig.poll_release(&lease), Poll::Ready(Err(_))));
}

#[test]
fn a_flush_waits_for_every_pending_release_or_for_those_of_one_lock() {
    let mut rig = Rig::new(Direct);
    let [_held, first, second] = ["a", "b", "c"].map(|name| rig.hold(name));
    rig.drop_guard(&first);
    rig.drop_guard(&second);
    assert_eq!(rig.table.releases(None).len(), 2);
    assert_eq!(rig.table.releases(Some("c")), [second.grant().key]);
}
