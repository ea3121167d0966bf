//! What a client knows of the store's time.

use tenure_rules::Time;
use tokio::time::Instant;

/// A guess that errs on the early side. Nothing rests on it: each write has the store check it.
#[derive(Default)]
pub(crate) struct Clock {
    /// The time in the last reply, and when that came.
    last: Option<(Time, Instant)>,
}

impl Clock {
    pub(crate) fn set(&mut self, time: Time) {
        self.last = Some((time, Instant::now()));
    }

    pub(crate) fn now(&self) -> Option<Time> {
        let (time, heard) = self.last?;
        // The store's clock may be a little slower.
        Some(time + heard.elapsed().mul_f64(0.999))
    }
}

/// Stored times are in microseconds.
pub(crate) fn micros(time: Time) -> u64 {
    time.as_micros() as u64
}
