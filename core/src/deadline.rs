//! The arithmetic of leases, as pure functions of the time.

use std::time::Duration;

use tokio::time::Instant;

/// How long a request is tried, across reconnects, before it counts as unanswered.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// The unit of leases. Extending by this much confirms a lock and gains it no time.
const TICK: Duration = Duration::from_millis(1);

/// What a holder gives up of a lease: 2% for clocks that run at different rates, and a tick for
/// the store's rounding.
fn margin(lease: Duration) -> Duration {
    lease / 50 + TICK
}

/// Until when a lock is surely held, if a request for `lease` that was sent at `sent` succeeded.
///
/// The store started counting at some later moment, so its lease ends after this one.
pub(crate) fn deadline(sent: Instant, lease: Duration) -> Instant {
    sent + lease.saturating_sub(margin(lease))
}

/// Whether enough of a new grant is left to hand out a guard: two thirds.
pub(crate) fn is_fresh(deadline: Instant, lease: Duration, now: Instant) -> bool {
    deadline >= now + lease * 2 / 3
}

/// Whether enough of a lease is left to start a commit: a third.
pub(crate) fn can_commit(remaining: Duration, lease: Duration) -> bool {
    remaining >= lease / 3
}

/// Rounds up to whole milliseconds.
pub(crate) fn whole_millis(duration: Duration) -> Duration {
    let excess = Duration::from_nanos((duration.subsec_nanos() % 1_000_000).into());
    if excess.is_zero() { duration } else { duration.saturating_add(TICK - excess) }
}

/// The pause before the next try, after `failures` in a row. `jitter` is in `0.0..1.0`.
pub(crate) fn backoff(failures: u32, jitter: f64) -> Duration {
    const LONGEST: Duration = Duration::from_millis(100);
    (TICK * (2 << failures.min(6))).min(LONGEST).mul_f64(0.5 + jitter / 2.0)
}

/// When and for how long a lease is renewed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renewal {
    pub(crate) lease: Duration,
    pub(crate) no_renewal: bool,
    pub(crate) max_hold_ends: Option<Instant>,
}

impl Renewal {
    /// When to renew next: when two thirds of the lease are left, if renewing can gain anything.
    pub(crate) fn renew_at(self, deadline: Instant, now: Instant) -> Option<Instant> {
        let at_limit =
            self.max_hold_ends.is_some_and(|end| deadline + margin(self.lease) + TICK >= end);
        let spare = deadline.saturating_duration_since(now).saturating_sub(self.lease * 2 / 3);
        (!self.no_renewal && !at_limit).then(|| now + spare)
    }

    /// The lease to ask for in a renewal that is sent at `now`.
    pub(crate) fn length(self, now: Instant) -> Duration {
        let allowed = match self.max_hold_ends {
            _ if self.no_renewal => Duration::ZERO,
            Some(end) => end.saturating_duration_since(now).min(self.lease),
            None => self.lease,
        };
        whole_millis(allowed).max(TICK)
    }

    /// When to send a second renewal beside one that is sent at `now` and stays unanswered.
    pub(crate) fn overdue_at(self, now: Instant) -> Instant {
        now + (self.lease / 3).min(REQUEST_LIMIT)
    }

    /// When to try again after a renewal failed at `now`.
    pub(crate) fn retry_at(self, now: Instant) -> Instant {
        now + (self.lease / 20).clamp(TICK, Duration::from_millis(200))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn leases() -> impl Strategy<Value = Duration> {
        prop_oneof![10..2_000_u64, 10..=30 * 86_400_000_u64].prop_map(Duration::from_millis)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_holder_gives_up_before_a_store_whose_clock_is_fast(lease in leases()) {
            let sent = Instant::now();
            let earliest_expiry = sent + (lease - TICK).div_f64(1.02);
            prop_assert!(deadline(sent, lease) <= earliest_expiry);
        }

        #[test]
        fn a_prompt_grant_is_fresh_and_a_slow_one_is_not(lease in leases()) {
            let sent = Instant::now();
            prop_assert!(is_fresh(deadline(sent, lease), lease, sent + lease / 5));
            prop_assert!(!is_fresh(deadline(sent, lease), lease, sent + lease / 3));
        }

        #[test]
        fn renewals_keep_the_lock_until_max_hold_and_stop(lease in leases(), times in 1.0..20.0) {
            let mut now = Instant::now();
            let end = now + lease.mul_f64(times);
            let renewal = Renewal { lease, no_renewal: false, max_hold_ends: Some(end) };
            let mut held_until = deadline(now, lease);
            let mut renewals = 0;
            while let Some(due) = renewal.renew_at(held_until, now) {
                prop_assert!(due < held_until);
                now = due;
                prop_assert!(now + renewal.length(now) <= end + TICK);
                held_until = held_until.max(deadline(now, renewal.length(now)));
                renewals += 1;
                prop_assert!(renewals < 100);
            }
            prop_assert!(held_until <= end && held_until + margin(lease) + TICK >= end);
        }

        #[test]
        fn confirming_a_lock_without_renewal_gains_no_time(lease in leases()) {
            let now = Instant::now();
            let renewal = Renewal { lease, no_renewal: true, max_hold_ends: None };
            prop_assert_eq!(renewal.renew_at(now + lease, now), None);
            prop_assert_eq!(deadline(now, renewal.length(now)), now);
        }

        #[test]
        fn backoff_is_never_zero_or_long(failures: u32, jitter in 0.0..1.0) {
            prop_assert!((TICK..=TICK * 100).contains(&backoff(failures, jitter)));
        }
    }
}
