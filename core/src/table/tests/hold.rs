use super::*;
use crate::table::Route::{Background, Direct, Renewals};

/// How long a renewal is given before another is sent.
const OVERDUE: Duration = Duration::from_secs(LEASE.as_secs() / 3);

#[test]
fn the_direct_route_repeats_a_slow_renewal_halfway_to_the_next() {
    let mut rig = Rig::new(Direct);
    rig.hold("a");
    rig.pass(LEASE / 3);
    rig.send(Renewals);
    rig.send_after(OVERDUE / 2, Direct);
}

#[test]
fn the_direct_route_does_not_renew_a_lock_that_was_taken_elsewhere() {
    let mut rig = Rig::new(Background);
    rig.hold("a");
    rig.pass(LEASE / 3);
    let renewal = rig.send(Renewals);
    rig.answer(&renewal, Err(outage()));
    assert!(rig.batch(Direct).is_empty());
}

#[test]
fn a_reconnect_renews_at_once() {
    let mut rig = Rig::new(Direct);
    rig.hold("a");
    rig.hear(Notice::Reconnected);
    rig.send(Renewals);
}
