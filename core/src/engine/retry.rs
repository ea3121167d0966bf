//! Repeating a request until it is answered.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Engine;
use crate::clock::Clock;
use crate::deadline::{REQUEST_LIMIT, backoff};
use crate::{Error, Result};

pub(crate) struct Answer<T> {
    pub(crate) value: T,
    /// When the answered request was sent.
    pub(crate) sent: Instant,
    /// When the first request was sent that went unanswered, and so may have taken effect.
    pub(crate) first_unanswered: Option<Instant>,
}

impl Engine {
    /// Sends a request, again while the backend is unavailable, for the usual time. `request` is
    /// given the time at which it is sent.
    pub(crate) async fn ask<T, F>(&self, request: impl Fn(Instant) -> F) -> Result<Answer<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.ask_for(REQUEST_LIMIT, request).await
    }

    pub(super) async fn ask_for<T, F>(
        &self,
        patience: Duration,
        request: impl Fn(Instant) -> F,
    ) -> Result<Answer<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let mut tries = Tries::new(self.clock.now(), patience);
        loop {
            match timeout(tries.time_limit(), request(tries.sent)).await.ok() {
                Some(Ok(value)) => return Ok(tries.answered(value)),
                Some(Err(error)) => tries.failed(Some(error), self.clock).await?,
                None => tries.failed(None, self.clock).await?,
            }
        }
    }
}

/// Sends a request once.
pub(crate) async fn ask_once<T>(
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, request).await.unwrap_or_else(|_| Err(Error::no_answer()))
}

/// The tries of one request.
pub(crate) struct Tries {
    /// When the current one is sent.
    sent: Instant,
    limit: Instant,
    first_unanswered: Option<Instant>,
    failures: u32,
    last_error: Option<Error>,
}

impl Tries {
    pub(crate) fn new(now: Instant, patience: Duration) -> Self {
        Self {
            sent: now,
            limit: now + patience,
            first_unanswered: None,
            failures: 0,
            last_error: None,
        }
    }

    /// How long the current try may take.
    pub(crate) fn time_limit(&self) -> Duration {
        (self.limit - self.sent).min(REQUEST_LIMIT)
    }

    pub(crate) fn go_on_until(&mut self, limit: Instant) {
        self.limit = limit;
    }

    pub(crate) fn has_seen_error(&self) -> bool {
        self.last_error.is_some()
    }

    pub(crate) fn answered<T>(&self, value: T) -> Answer<T> {
        Answer { value, sent: self.sent, first_unanswered: self.first_unanswered }
    }

    /// Notes an error, or with `None` a silence, and pauses. Fails if there is to be no next try.
    pub(crate) async fn failed(&mut self, error: Option<Error>, clock: Clock) -> Result<()> {
        if error.as_ref().is_none_or(Error::may_have_had_effect) {
            self.first_unanswered.get_or_insert(self.sent);
        }
        self.last_error = error.or(self.last_error.take());
        let pause = backoff(self.failures, fastrand::f64());
        if clock.now() + pause >= self.limit
            || self.last_error.as_ref().is_some_and(|error| !error.is_transient())
        {
            return Err(self.last_error.clone().unwrap_or_else(Error::no_answer));
        }
        tokio::time::sleep(pause).await;
        (self.sent, self.failures) = (clock.now(), self.failures + 1);
        Ok(())
    }
}
