//! The records that a test can assert on.

use std::collections::VecDeque;
use std::time::Duration;

use tenure_core::Mode;
use tenure_core::backend::Claim;

/// One `lock` or `try_lock` that reached the backend. A wait is one attempt, however long it lasts.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Attempt {
    /// The lock.
    pub name: String,
    /// The lease that it asked for, or its `min_hold` if that is longer.
    pub lease: Duration,
    /// The mode that it asked for.
    pub mode: Mode,
    /// Its label.
    pub label: String,
    /// It found the lock busy. A wait may have got it later.
    pub was_busy: bool,
}

impl Attempt {
    pub(crate) fn new(claim: &Claim, was_busy: bool) -> Self {
        let (name, label) = (claim.name.to_string(), claim.label.to_string());
        Self { name, lease: claim.lease, mode: claim.mode, label, was_busy }
    }
}

/// The latest entries. It is bounded, since a backend may live as long as its process.
pub(crate) struct Log<T> {
    entries: VecDeque<T>,
    capacity: usize,
}

impl<T> Log<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { entries: VecDeque::new(), capacity }
    }

    pub(crate) fn record(&mut self, entry: T) {
        self.entries.push_back(entry);
        if self.entries.len() > self.capacity {
            self.entries.pop_front();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter()
    }
}
