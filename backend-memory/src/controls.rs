//! What a test has made wrong with the backend: an outage, latency, and calls that are to fail.

use std::collections::BTreeSet;
use std::time::Duration;

use tenure_core::backend::Token;
use tenure_core::{Error, Result};

/// A kind of call that [`MemoryBackend::fail_next`](crate::MemoryBackend::fail_next) can fail.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Call {
    /// A `lock`, `try_lock` or `resume`. It takes nothing. A wait is one call, however long it lasts.
    Acquire,
    /// A renewal, or a guard's `extend`. That holder's later ones fail too, so it is `Lost` when its
    /// lease runs out.
    Renew,
    /// The release of a held lock, awaited or not. The lock stays taken until its lease ends.
    Release,
}

#[derive(Default)]
pub(crate) struct Controls {
    pub(crate) is_down: bool,
    pub(crate) latency: Duration,
    /// Each with the number of such calls that come before it.
    pub(crate) failures: Vec<(Call, usize)>,
    /// The holders whose renewals fail.
    unrenewable: BTreeSet<Token>,
}

impl Controls {
    /// Whether a request is answered without any wait.
    pub(crate) fn is_instant(&self) -> bool {
        !self.is_down && self.latency.is_zero()
    }

    /// Counts a call, and fails if it is one that was to.
    pub(crate) fn admit(&mut self, call: Call, token: Token) -> Result<()> {
        let fails_again = call == Call::Renew && self.unrenewable.contains(&token);
        if !fails_again && !self.count(call) {
            return Ok(());
        }
        if call == Call::Renew {
            self.unrenewable.insert(token);
        }
        let error = Error::unavailable("the memory backend was told to fail this call");
        Err(error.without_effect().without_retry())
    }

    /// Returns whether a failure was due.
    fn count(&mut self, call: Call) -> bool {
        let is_due = self.failures.extract_if(.., |failure| *failure == (call, 0)).count() > 0;
        for (_, before) in self.failures.iter_mut().filter(|(each, _)| *each == call) {
            *before -= 1;
        }
        is_due
    }
}
