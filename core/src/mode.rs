//! With whom a lock may be held.

/// With whom a holder is willing to hold a lock.
///
/// Every mode is a limit on the number of holders. A claim is admitted while there are fewer
/// holders than its own limit and than the limit of each of them.
#[derive(Clone, Copy, Debug, Default, derive_more::Display, Eq, Hash, PartialEq)]
#[display(rename_all = "lowercase")]
pub enum Mode {
    /// With nobody.
    #[default]
    Exclusive,
    /// With any number of others.
    Shared,
    /// As one of at most this many. One permit is [`Exclusive`](Self::Exclusive).
    #[display("{_0} permits")]
    Permits(u32),
}

impl Mode {
    /// The mode that allows at most `limit` holders.
    pub const fn from_limit(limit: u32) -> Self {
        match limit {
            1 => Self::Exclusive,
            u32::MAX => Self::Shared,
            permits => Self::Permits(permits),
        }
    }

    /// The most holders that this mode allows, its own included.
    pub const fn limit(self) -> u32 {
        match self {
            Self::Exclusive => 1,
            Self::Shared => u32::MAX,
            Self::Permits(permits) => permits,
        }
    }
}
