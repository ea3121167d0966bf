use super::*;
use crate::backend::{Action, REQUEST_LIMIT};
use crate::table::Route::Direct;

/// The notice that follows the waiter's request `asked`.
fn hand_off(asked: &Operation) -> Notice {
    let Action::Enqueue(place) = asked.action else { panic!("{asked:?} is no waiter's") };
    let (name, token) = (asked.claim.name.clone(), asked.claim.token);
    Notice::Granted { name, token, attempt: place.attempt, fence: 7 }
}

/// A try, and the unanswered release of a guard on `dropped` that came before it.
fn try_after_drop(rig: &mut Rig, dropped: &str, tried: &str) -> (Caller, Sent) {
    let lease = rig.hold(dropped);
    rig.drop_guard(&lease);
    let release = rig.send(Direct);
    (rig.ask(tried, TRY), release)
}

#[test]
fn a_hand_off_needs_no_further_request() {
    let mut rig = Rig::new(Direct);
    let mut waiter = rig.ask("a", WAIT);
    let asked = rig.reply(QUEUED);
    rig.hear(hand_off(&asked));
    assert!(matches!(rig.poll(&mut waiter), Poll::Ready(Ok(Some(lease))) if lease.fence() == 7));
}

#[test]
fn the_fence_of_a_stale_hand_off_is_asked_for_again() {
    let mut rig = Rig::new(Direct);
    let mut waiter = rig.ask("a", WAIT);
    let asked = rig.reply(QUEUED);
    rig.hear(hand_off(&asked));
    rig.pass(LEASE);
    assert!(rig.poll(&mut waiter).is_pending());
    assert!(matches!(rig.reply(GRANTED).action, Action::Enqueue(_)));
}

#[test]
fn a_waiter_asks_again_when_a_notice_says_to() {
    let mut rig = Rig::new(Direct);
    let mut waiter = rig.ask("a", WAIT);
    let token = rig.reply(QUEUED).claim.token;
    rig.hear(Notice::AskAgain { token, after: 10 * MILLISECOND });
    for due in [0, 1] {
        assert!(rig.poll(&mut waiter).is_pending());
        assert_eq!(rig.batch(Direct).len(), due);
        rig.pass(10 * MILLISECOND);
    }
}

#[test]
fn a_grant_that_a_notice_has_put_in_doubt_is_first_extended() {
    for notice in [|token| Notice::Revoked { token }, |_| Notice::Reconnected] {
        let mut rig = Rig::new(Direct);
        let mut caller = rig.ask("a", TRY);
        let token = rig.reply(GRANTED).claim.token;
        rig.hear(notice(token));
        assert!(rig.poll(&mut caller).is_pending());
        assert_eq!(rig.reply(YES).action, Action::Extend);
        assert!(matches!(rig.poll(&mut caller), Poll::Ready(Ok(Some(_)))));
    }
}

#[test]
fn a_grant_that_is_stale_after_five_refreshes_is_given_up() {
    let mut rig = Rig::new(Direct);
    let mut waiter = rig.ask("a", WAIT);
    for answer in [GRANTED, YES, YES, YES, YES, YES] {
        assert!(rig.poll(&mut waiter).is_pending());
        rig.reply(answer);
        rig.pass(LEASE / 2);
    }
    let Poll::Ready(Err(error)) = rig.poll(&mut waiter) else { panic!("it goes on") };
    assert!(error.to_string().contains("too slowly"), "{error}");
}

#[test]
fn only_a_pause_keeps_a_caller_past_its_limit_and_only_one_that_waits() {
    let pause = || outage().during_pause();
    for (timeout, error, goes_on) in
        [(WAIT, pause(), true), (WAIT, outage(), false), (TRY, pause(), false)]
    {
        let mut rig = Rig::new(Direct);
        let mut caller = rig.ask("a", timeout);
        rig.pass(if timeout == WAIT { LEASE } else { REQUEST_LIMIT } - SECOND);
        rig.reply(Err(error));
        rig.pass(SECOND);
        assert_eq!(rig.poll(&mut caller).is_pending(), goes_on);
    }
}

#[test]
fn a_request_that_was_not_sent_by_its_limit_ends_a_try_and_not_a_wait() {
    for (timeout, limit) in [(TRY, REQUEST_LIMIT), (WAIT, LEASE)] {
        let mut rig = Rig::new(Direct);
        let mut caller = rig.ask("a", timeout);
        rig.pass(limit);
        assert!(rig.batch(Direct).is_empty());
        assert_eq!(rig.poll(&mut caller).is_pending(), timeout == WAIT);
    }
}

#[test]
fn a_try_that_its_own_release_is_in_the_way_of_repeats_at_once_and_then_backs_off() {
    let mut rig = Rig::new(Direct);
    let (mut caller, _) = try_after_drop(&mut rig, "a", "a");
    for _ in 0..2 {
        rig.reply(BUSY);
        assert!(rig.poll(&mut caller).is_pending());
    }
    assert!(rig.batch(Direct).is_empty());
}

#[test]
fn a_try_stops_waiting_for_its_own_release_at_the_limit_of_a_request() {
    let mut rig = Rig::new(Direct);
    let (mut caller, _) = try_after_drop(&mut rig, "a", "a");
    let asked = rig.send(Direct);
    rig.pass(REQUEST_LIMIT);
    rig.answer(&asked, BUSY);
    assert!(matches!(rig.poll(&mut caller), Poll::Ready(Ok(None))));
}

#[test]
fn a_try_does_not_wait_for_the_release_of_another_lock() {
    let mut rig = Rig::new(Direct);
    let (mut caller, _) = try_after_drop(&mut rig, "a", "b");
    rig.reply(BUSY);
    assert!(matches!(rig.poll(&mut caller), Poll::Ready(Ok(None))));
}

#[test]
fn a_try_does_not_wait_for_the_clean_up_of_its_own_first_token() {
    let mut rig = Rig::new(Direct);
    let (mut caller, release) = try_after_drop(&mut rig, "a", "a");
    rig.reply(Err(outage()));
    rig.answer(&release, YES);
    rig.pass(SECOND);
    rig.reply(BUSY);
    assert!(rig.poll(&mut caller).is_pending());
    let [clean_up, operation] = rig.batch(Direct).try_into().unwrap();
    assert_eq!(clean_up.action, Action::Release);
    rig.answer(&Sent { operation, route: Direct, at: rig.now }, BUSY);
    assert!(matches!(rig.poll(&mut caller), Poll::Ready(Ok(None))));
}
