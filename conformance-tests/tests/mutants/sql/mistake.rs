//! The ways to get this backend wrong.

/// One bug, in a backend that is otherwise sound.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Mistake {
    /// `SELECT .. FOR UPDATE` locks nothing while a name has no row, so its first claims all win.
    NoRowToLock,
    /// The fence is drawn in a statement of its own, before the one that takes the lock.
    FenceDrawnEarly,
    /// A grant returns `GREATEST(counter, floor)`, but the counter only goes up by one.
    FloorNotStored,
    /// The sweeper deletes the row of an idle name, and its fences start again from 1.
    SweeperForgetsFences,
    /// `extend` lacks `AND expires > now()`, so it revives a row that has not been swept yet.
    ExtendRevives,
    /// `extend` checks the token, but its `UPDATE` goes by name alone and renews every holder.
    ExtendRenewsAllHolders,
    /// `extend` answers with the count of changed rows, which is 0 if the lease was long enough.
    ExtendCountsChangedRows,
    /// `extend` loads the row and saves all of it back, over whatever happened in between.
    ExtendSavesWholeRow,
    /// `release` turns a failed statement into `false`.
    ReleaseSwallowsErrors,
    /// The upsert that takes over an expired row does not reset its `revoked` column.
    UpsertKeepsRevoked,
    /// The name column has a collation that ignores case.
    CaseInsensitiveNames,
    /// The name column is a `VARCHAR(255)` that silently cuts longer names.
    NamesCutAt255,
    /// `list` puts the prefix into `LIKE` unescaped, where `_` matches any character.
    UnescapedLike,
    /// `list` pages by `OFFSET`, so it skips a lock when an earlier one is released.
    OffsetPaging,
    /// The lease is bound as an `INT` of milliseconds, which is clamped at 24.8 days.
    LeaseInInt32,
    /// The expiry column is a `TIMESTAMP(0)`, which rounds to the nearest second.
    ExpiryInWholeSeconds,
    /// A waiter's row always gets a new `AUTO_INCREMENT` stamp, whatever arrival it quotes.
    ArrivalIgnored,
    /// Admission compares `COUNT(*)` with the claim's limit, and not with the holders' limits.
    OwnLimitOnly,
    /// `swap_token` answers whether a row had the old token, so a repeat says `false`.
    SwapNotIdempotent,
    /// `hold_on` sets the expiry and the `released` column, but leaves the token in the row.
    HoldOnKeepsToken,
}
