//! A holder's knowledge of its grant.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::Claim;
use crate::clock::Clock;
use crate::deadline::Renewal;
use crate::options::Terms;
use crate::{Error, ErrorKind, Mode, Result, Ticket, observe};

/// A cloneable, read-only view of a held lock.
///
/// It answers from the holder's own clock, without asking the backend, and it errs on the safe
/// side: it says that the lock is lost a little before anyone else can be let in. It does not keep
/// the lock held; the [`Guard`](crate::Guard) or the [`Scope`](crate::Scope) does.
#[derive(Clone, derive_more::Debug)]
#[debug("Lease {{ name: {:?}, fence: {}, remaining: {:?} }}", self.name(), self.fence(), self.remaining())]
pub struct Lease(Arc<LeaseInner>);

struct LeaseInner {
    grant: Grant,
    state: Mutex<State>,
    ended: Notify,
}

/// What never changes about a grant.
pub(crate) struct Grant {
    /// Of its entry in the table.
    pub(crate) key: u64,
    pub(crate) claim: Arc<Claim>,
    pub(crate) fence: i64,
    pub(crate) clock: Clock,
    pub(crate) granted_at: Instant,
    pub(crate) min_hold_ends: Instant,
    pub(crate) renewal: Renewal,
}

struct State {
    deadline: Instant,
    /// Set once, never cleared: loss is final.
    end: Option<End>,
    is_announced: bool,
    /// A ticket is out, so another process may take over at any moment.
    ticketed: bool,
    on_drop: OnDrop,
}

/// Why a lease ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum End {
    Released,
    Closed,
    HandedOver,
    Expired,
    Revoked,
}

/// What becomes of a lock whose guard goes without being released.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum OnDrop {
    Release,
    /// The caller never saw it, so it is released in spite of `min_hold`.
    Undo,
    /// It is left to expire: a commit may be on its way, or a ticket.
    Lapse,
}

impl Grant {
    pub(crate) fn new(
        key: u64,
        claim: &Arc<Claim>,
        fence: i64,
        terms: &Terms,
        clock: Clock,
        now: Instant,
    ) -> Self {
        let Terms { lease, no_renewal, min_hold, max_hold, .. } = *terms;
        let renewal = Renewal { lease, no_renewal, max_hold_ends: max_hold.map(|most| now + most) };
        let (claim, min_hold_ends) = (claim.clone(), now + min_hold);
        Self { key, claim, fence, clock, granted_at: now, min_hold_ends, renewal }
    }
}

impl End {
    pub(crate) fn is_loss(self) -> bool {
        matches!(self, Self::Expired | Self::Revoked)
    }

    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Released => "it has been released",
            Self::Closed => "it was given up when its `Locks` was closed",
            Self::HandedOver => "it has been handed over by a ticket",
            Self::Expired => "its lease ran out",
            Self::Revoked => "the backend no longer has it for this holder",
        }
    }
}

impl Lease {
    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.0.grant.claim.name
    }

    /// The grant's fence: positive, below 2<sup>53</sup>, and higher than that of every earlier
    /// grant of this name.
    ///
    /// Send it with each write, and have the resource refuse a fence lower than the highest that it
    /// has seen. That stops a holder that was paused past its lease, which no lock can do alone.
    ///
    /// Shared locks and permits get rising fences too, but several are valid at once. Such a fence
    /// orders its holder against exclusive holders, and says nothing against those beside it.
    pub fn fence(&self) -> i64 {
        self.0.grant.fence
    }

    /// How the lock is held.
    pub fn mode(&self) -> Mode {
        self.0.grant.claim.mode
    }

    /// The [`lease`](crate::request::Request::lease) that was asked for: how long each renewal lasts.
    pub fn duration(&self) -> Duration {
        self.0.grant.renewal.lease
    }

    /// Whether the lock is still held. Once `false`, it stays `false`.
    pub fn is_held(&self) -> bool {
        self.held_until().is_ok()
    }

    /// [`is_held`](Self::is_held), for use with `?`.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost), saying why.
    pub fn check(&self) -> Result<()> {
        self.held_until().map(drop).map_err(|end| self.error(end))
    }

    /// How long the lock is sure to last if it is not renewed again. Zero once it is not held.
    pub fn remaining(&self) -> Duration {
        self.held_until().map_or(Duration::ZERO, |deadline| self.0.grant.clock.until(deadline))
    }

    /// Completes when the lock is no longer held, for whatever reason.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does nothing, so it suits `select!`.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        let lease = self.clone();
        async move {
            let mut ended = pin!(lease.0.ended.notified());
            while let Ok(deadline) = lease.held_until() {
                lease.0.grant.clock.before(Some(deadline), &mut ended).await;
            }
        }
    }

    pub(crate) fn new(grant: Grant, deadline: Instant) -> Self {
        let on_drop = OnDrop::Release;
        let state = State { deadline, end: None, is_announced: false, ticketed: false, on_drop };
        Self(Arc::new(LeaseInner { grant, state: Mutex::new(state), ended: Notify::new() }))
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.0.grant
    }

    /// The deadline, as the user may rely on it.
    pub(crate) fn held_until(&self) -> Result<Instant, End> {
        self.held_at(self.0.grant.clock.now()).inspect_err(|_| self.announce())
    }

    pub(crate) fn held_at(&self, now: Instant) -> Result<Instant, End> {
        match &*self.state(now) {
            State { end: Some(end), .. } => Err(*end),
            State { ticketed: true, .. } => Err(End::HandedOver),
            State { deadline, .. } => Ok(*deadline),
        }
    }

    /// Moves the deadline, never back, and returns it. A lease that has ended stays ended. One with a
    /// ticket that nobody has resumed is still kept alive.
    pub(crate) fn prolong(&self, deadline: Instant, now: Instant) -> Option<Instant> {
        let mut state = self.state(now);
        state.deadline = state.deadline.max(deadline);
        state.end.is_none().then_some(state.deadline)
    }

    /// Ends the lease, unless it has ended before. Returns its deadline, and what becomes of the lock.
    pub(crate) fn end(&self, why: End, now: Instant) -> (Instant, OnDrop) {
        let mut state = self.state(now);
        let was_resumed = state.ticketed && why == End::Revoked;
        state.end.get_or_insert(if was_resumed { End::HandedOver } else { why });
        (state.deadline, state.on_drop)
    }

    pub(crate) fn has_ended(&self, now: Instant) -> bool {
        self.state(now).end.is_some()
    }

    pub(crate) fn end_reason(&self) -> Option<End> {
        self.0.state.lock().end
    }

    /// If the lease has ended, wakes those who wait for that and logs it, once.
    pub(crate) fn announce(&self) {
        let mut state = self.0.state.lock();
        let Some(why) = state.end.filter(|_| !state.is_announced) else { return };
        state.is_announced = true;
        drop(state);
        self.0.ended.notify_waiters();
        observe::ended(&self.0.grant, why);
    }

    /// Makes a ticket, after which the user may no longer rely on the lock.
    pub(crate) fn ticket(&self) -> Ticket {
        self.0.state.lock().ticketed = true;
        self.0.ended.notify_waiters();
        Ticket::new(self.grant())
    }

    pub(crate) fn set_on_drop(&self, on_drop: OnDrop) {
        self.0.state.lock().on_drop = on_drop;
    }

    pub(crate) fn error(&self, end: End) -> Error {
        Error::new(ErrorKind::Lost, format!("no longer held: {}", end.cause()))
            .on_lock(&self.0.grant.claim.name)
    }

    /// Whoever sees the lease expired records that, so no renewal can revive it.
    fn state(&self, now: Instant) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        if now >= state.deadline {
            state.end.get_or_insert(End::Expired);
        }
        state
    }
}
