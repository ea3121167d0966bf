//! What became of a lock.

use std::sync::Arc;

/// Something that happened to the lock with this name.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Event {
    /// It was granted.
    Acquired(Arc<str>),
    /// Its holder let it go.
    Released(Arc<str>),
    /// Its lease ran out, or it was taken away.
    Lost(Arc<str>),
}

impl Event {
    /// [`Event::Acquired`], to compare with.
    pub fn acquired(name: impl AsRef<str>) -> Self {
        Self::Acquired(name.as_ref().into())
    }

    /// [`Event::Released`], to compare with.
    pub fn released(name: impl AsRef<str>) -> Self {
        Self::Released(name.as_ref().into())
    }

    /// [`Event::Lost`], to compare with.
    pub fn lost(name: impl AsRef<str>) -> Self {
        Self::Lost(name.as_ref().into())
    }
}
