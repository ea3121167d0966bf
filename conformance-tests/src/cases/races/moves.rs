//! The calls that a race is made of.

use tenure_core::backend::Capability;

use self::Move::*;

/// A call by the lock's holder, by its waiter, or by a newcomer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Move {
    Acquire,
    Enqueue,
    Restore,
    /// The holder's.
    AcquireAgain,
    EnqueueAgain,
    RestoreOwn,
    Extend,
    Release,
    HoldOn,
    Swap,
    /// The waiter's.
    AskAgain,
    Leave,
    LeaveByHoldOn,
    /// Anyone's.
    Inspect,
    Revoke,
    Delete,
    /// A copy of the race's first call.
    Repeat,
}

impl Move {
    pub(super) const ALL: [Self; 17] = [
        Acquire,
        Enqueue,
        Restore,
        AcquireAgain,
        EnqueueAgain,
        RestoreOwn,
        Extend,
        Release,
        HoldOn,
        Swap,
        AskAgain,
        Leave,
        LeaveByHoldOn,
        Inspect,
        Revoke,
        Delete,
        Repeat,
    ];

    pub(super) fn needs(self) -> &'static [Capability] {
        match self {
            Acquire | AcquireAgain | Extend | Release | Repeat => &[],
            Enqueue | EnqueueAgain | AskAgain | Leave => &[Capability::Fair],
            LeaveByHoldOn => &[Capability::Fair, Capability::MinHold],
            HoldOn => &[Capability::MinHold],
            Swap => &[Capability::HandOver],
            Restore | RestoreOwn => &[Capability::Restore],
            Inspect => &[Capability::Inspect],
            Revoke | Delete => &[Capability::ForceRelease],
        }
    }

    pub(super) fn is_the_waiters(self) -> bool {
        matches!(self, AskAgain | Leave | LeaveByHoldOn)
    }

    /// `Locks` lets a call that may grant end before it releases that token, and a token that
    /// waits does nothing else.
    pub(super) fn may_race(self, other: Self) -> bool {
        let clash = |first, second| {
            matches!(
                (first, second),
                (AcquireAgain | EnqueueAgain | RestoreOwn, Release | HoldOn | Repeat)
                    | (EnqueueAgain, AcquireAgain | RestoreOwn | Extend | Swap)
                    | (AskAgain, Leave | LeaveByHoldOn)
            )
        };
        !clash(self, other) && !clash(other, self)
    }
}
