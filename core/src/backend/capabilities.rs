//! What a backend declares that it can do.

use std::fmt;

use crate::{Error, ErrorKind, Result};

/// Something that a backend can do beyond exclusive locks.
#[derive(Clone, Copy, Debug, derive_more::Display, Eq, Hash, PartialEq)]
#[display("{}", Self::ALL[*self as usize].1)]
#[non_exhaustive]
pub enum Capability {
    /// [`enqueue`](super::DistributedLock::enqueue) serves waiters in order of arrival, and
    /// `try_acquire` does not pass them.
    Fair,
    /// Claims may be [`Mode::Shared`](crate::Mode::Shared).
    Shared,
    /// Claims may be [`Mode::Permits`](crate::Mode::Permits).
    Permits,
    /// [`hold_on`](super::DistributedLock::hold_on) is implemented.
    MinHold,
    /// [`swap_token`](super::DistributedLock::swap_token) is implemented.
    HandOver,
    /// [`inspect`](super::DistributedLock::inspect) is implemented.
    Inspect,
    /// [`list`](super::DistributedLock::list) is implemented.
    List,
    /// [`force_release`](super::DistributedLock::force_release) is implemented.
    ForceRelease,
    /// Leases run on tokio's clock, so holders must count on it too, paused or not. Only a backend
    /// inside the process can declare this. For any other, holders count real time.
    TokioClock,
    /// [`restore`](super::DistributedLock::restore) is implemented.
    Restore,
    /// It answers for a majority of several stores, as [`Quorum`](crate::Quorum) does. So racing claims may all
    /// be refused, and for a moment a report may be of the past. The conformance suite allows for that.
    Quorum,
}

impl Capability {
    /// In order, each with what a message calls it.
    const ALL: [(Self, &str); 11] = [
        (Self::Fair, "a fair queue"),
        (Self::Shared, "shared locks"),
        (Self::Permits, "permits"),
        (Self::MinHold, "min_hold"),
        (Self::HandOver, "resuming a ticket"),
        (Self::Inspect, "inspect"),
        (Self::List, "list"),
        (Self::ForceRelease, "force_release"),
        (Self::TokioClock, "tokio's clock"),
        (Self::Restore, "restoring a lock"),
        (Self::Quorum, "a quorum"),
    ];

    const fn bit(self) -> u16 {
        1 << self as u16
    }

    pub(crate) fn missing(self) -> Error {
        Error::new(ErrorKind::Unsupported, format!("this backend does not support {self}"))
    }
}

/// A set of [`Capability`]s.
///
/// ```
/// use tenure::backend::{Capabilities, Capability};
///
/// let capabilities = Capabilities::NONE.with(Capability::Inspect);
/// assert!(capabilities.has(Capability::Inspect) && !capabilities.has(Capability::Fair));
/// ```
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Capabilities(u16);

impl Capabilities {
    /// Exclusive locks only.
    pub const NONE: Self = Self(0);

    /// This set and `capability`.
    #[must_use]
    pub const fn with(self, capability: Capability) -> Self {
        Self(self.0 | capability.bit())
    }

    /// This set less `capability`.
    #[must_use]
    pub const fn without(self, capability: Capability) -> Self {
        Self(self.0 & !capability.bit())
    }

    /// Whether `capability` is in the set.
    pub const fn has(self, capability: Capability) -> bool {
        self.0 & capability.bit() != 0
    }

    pub(crate) const fn common(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn require(self, capability: Capability) -> Result<()> {
        if self.has(capability) { Ok(()) } else { Err(capability.missing()) }
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().fold(Self::NONE, Self::with)
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = Capability::ALL.iter().map(|(each, _)| *each);
        f.debug_set().entries(all.filter(|each| self.has(*each))).finish()
    }
}
