//! One token's dealings with the backend, from its first request until it has a guard or gives up.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use crate::backend::{Claim, Place, Token, Turn};
use crate::deadline::{Upkeep, deadline, is_fresh};
use crate::engine::{Engine, News};
use crate::lease::Grant;
use crate::options::Terms;
use crate::{Lease, Result};

/// A request to the backend.
#[derive(Clone, Copy)]
pub(super) enum Ask {
    Try,
    Enqueue(Place),
    Swap {
        old: Token,
        fence: i64,
    },
    /// Renews a grant that is too old, or in doubt, to be handed out.
    Refresh {
        fence: i64,
    },
}

/// Dropping it gives back whatever its token may have got: a grant, or a place in the queue.
pub(super) struct Claimant<'a> {
    engine: &'a Arc<Engine>,
    claim: Arc<Claim>,
    /// Owned, so that the keeper can see it through if the caller is cancelled.
    in_flight: Option<BoxFuture<'static, Result<Turn>>>,
    /// The backend may have something under this token, not counting `in_flight`.
    has_stake: bool,
    is_holder: bool,
}

impl<'a> Claimant<'a> {
    pub(super) fn new(engine: &'a Arc<Engine>, name: &Arc<str>, terms: &Terms) -> Self {
        let claim = Claim {
            name: name.clone(),
            token: engine.tokens.next(),
            // So that `min_hold` outlasts a crash.
            lease: terms.lease.max(terms.min_hold),
            mode: terms.mode,
            label: terms.label.clone(),
            fence_floor: 0,
        };
        Self { engine, claim: Arc::new(claim), in_flight: None, has_stake: false, is_holder: false }
    }

    /// Sends one request. `None` means that it was still unanswered after `limit`.
    pub(super) async fn send(&mut self, ask: Ask, limit: Duration) -> Option<Result<Turn>> {
        if let Err(closed) = self.engine.ledger.lock().expect(&self.claim) {
            return Some(Err(closed));
        }
        let request = Box::pin(request(self.engine.clone(), self.claim.clone(), ask));
        self.has_stake |= self.in_flight.take().is_some();
        let request = self.in_flight.insert(request);
        let answer = timeout(limit, request).await.ok()?;
        self.in_flight = None;
        self.has_stake |= match &answer {
            Ok(turn) => *turn != Turn::Busy,
            Err(error) => error.may_have_had_effect(),
        };
        Some(answer)
    }

    /// Waits in the queue. Returns the fence if request number `attempt` was followed by a grant,
    /// and `None` when it is time to ask again.
    pub(super) async fn await_grant(
        &mut self,
        attempt: u32,
        mut until: Instant,
    ) -> Result<Option<i64>> {
        loop {
            let news = poll_fn(|cx| self.engine.ledger.lock().poll_news(self.claim.token, cx));
            match self.engine.clock.before(Some(until), news).await.transpose()? {
                Some(News::Granted { attempt: seen, fence }) if seen == attempt => {
                    return Ok(Some(fence));
                }
                Some(News::AskAt(sooner)) => until = until.min(sooner),
                // The grant that follows an earlier request may have expired since.
                Some(News::Granted { .. }) | None => return Ok(None),
            }
        }
    }

    /// Accepts a grant that was made no earlier than `since`, unless it must be refreshed first.
    pub(super) fn accept(
        &mut self,
        fence: i64,
        since: Instant,
        terms: &Terms,
    ) -> Result<Option<Lease>> {
        let clock = self.engine.clock;
        let (now, deadline) = (clock.now(), deadline(since, terms.lease));
        if !is_fresh(deadline, terms.lease, now) {
            return Ok(None);
        }
        let upkeep = Upkeep {
            lease: terms.lease,
            renews: terms.renews,
            max_hold_ends: terms.max_hold.map(|most| now + most),
        };
        let grant = Grant {
            claim: self.claim.clone(),
            fence,
            clock,
            granted_at: now,
            min_hold_ends: now + terms.min_hold,
            upkeep,
        };
        let lease = Lease::new(grant, deadline);

        let mut ledger = self.engine.ledger.lock();
        if !ledger.can_trust_grant(self.claim.token)? {
            return Ok(None);
        }
        self.is_holder = true;
        if ledger.admit(&lease, upkeep.renew_at(deadline, now)) {
            self.engine.wake_keeper();
        }
        Ok(Some(lease))
    }
}

impl Drop for Claimant<'_> {
    fn drop(&mut self) {
        if self.is_holder {
            return;
        }
        let now = self.engine.clock.now();
        let mut ledger = self.engine.ledger.lock();
        ledger.forget_waiter(self.claim.token);
        if self.has_stake || self.in_flight.is_some() {
            let debt = ledger.owe(self.claim.clone(), now, now);
            drop(ledger);
            let in_flight = self.in_flight.take().map(|request| request.map(drop).boxed());
            self.engine.pay_later(debt, in_flight);
        }
    }
}

async fn request(engine: Arc<Engine>, claim: Arc<Claim>, ask: Ask) -> Result<Turn> {
    let backend = &engine.backend;
    let fence = match ask {
        Ask::Enqueue(place) => return backend.enqueue(&claim, place).await,
        Ask::Try => backend.try_acquire(&claim).await?,
        Ask::Swap { old, fence } => {
            let claim = Claim { fence_floor: fence, ..Claim::clone(&claim) };
            backend.swap_token(&claim, old).await?.then_some(fence)
        }
        Ask::Refresh { fence } => backend.extend(&claim).await?.then_some(fence),
    };
    Ok(fence.map_or(Turn::Busy, Turn::Granted))
}
