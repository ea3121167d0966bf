//! A request that is sent until it is answered.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;
use crate::backend::{REQUEST_LIMIT, Token};
use crate::deadline::backoff;

/// A driver gives a call up after [`REQUEST_LIMIT`]. So one that is older than this is with a driver
/// whose runtime is blocked or idle.
pub(super) const ABANDONED: Duration = Duration::from_secs(REQUEST_LIMIT.as_secs() + 1);

#[derive(Clone)]
pub(super) struct Tries {
    /// When the current try is to be sent, or was.
    pub(super) at: Instant,
    pub(super) is_in_flight: bool,
    /// When the first try was sent that went unanswered, and so may have taken effect.
    pub(super) first_unanswered: Option<Instant>,
    pub(super) last_error: Option<Error>,
    failures: u32,
}

impl Tries {
    pub(super) fn new(at: Instant) -> Self {
        Self { at, is_in_flight: false, first_unanswered: None, last_error: None, failures: 0 }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        (!self.is_in_flight).then_some(self.at)
    }

    /// A try that is still in flight counts as unanswered.
    pub(super) fn send(&mut self, now: Instant) {
        self.first_unanswered = self.first_unanswered.or(self.is_in_flight.then_some(self.at));
        (self.at, self.is_in_flight) = (now, true);
    }

    pub(super) fn fail(&mut self, error: &Error, token: Token, now: Instant) {
        self.first_unanswered =
            self.first_unanswered.or(error.may_have_had_effect().then_some(self.at));
        (self.at, self.is_in_flight) = (retry_at(self.failures, token, now), false);
        (self.last_error, self.failures) = (Some(error.clone()), self.failures.saturating_add(1));
    }

    pub(super) fn error(&self) -> Error {
        self.last_error.clone().unwrap_or_else(Error::no_answer)
    }
}

/// The token is the source of jitter, so that the table needs no random numbers.
pub(super) fn retry_at(failures: u32, token: Token, now: Instant) -> Instant {
    let seed = token.to_bits() as u64 ^ u64::from(failures);
    now + backoff(failures, fastrand::Rng::with_seed(seed).f64())
}
