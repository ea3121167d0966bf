//! Attempts to open a session, overlapping so that one that hangs does not hold up the next.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all};
use tenure_core::Result;
use tokio::time::{Instant, sleep_until};

use super::Server;
use super::session::Session;

/// The least time between attempts, however many operations ask for one.
const REDIAL_GAP: Duration = Duration::from_millis(20);
/// The least time before a second attempt joins one that hangs. Every attempt costs a struggling
/// server a handshake, so only a process that holds locks, and must hear of a restart, tries sooner.
const OVERLAP_GAP: Duration = Duration::from_secs(2);

pub(super) struct Dialer {
    server: Arc<Server>,
    /// At most two: the oldest, which lets a slow network finish, and the latest, which finds a server
    /// as soon as it is back. More would flood a stalled server with connections.
    attempts: Vec<BoxFuture<'static, Result<Session>>>,
    last_start: Option<Instant>,
}

impl Dialer {
    pub(super) fn new(server: &Arc<Server>) -> Self {
        Self { server: server.clone(), attempts: Vec::new(), last_start: None }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Starts an attempt, unless it is too soon after one that is still running.
    pub(super) fn dial(&mut self) {
        let now = Instant::now();
        let after_last = |gap| self.last_start.map_or(now, |last| now.max(last + gap));
        let is_early = !self.is_idle() && now < after_last(OVERLAP_GAP);
        if is_early && !self.server.context.common.listeners.have_holders() {
            return;
        }
        let (start, server) = (after_last(REDIAL_GAP), self.server.clone());
        self.last_start = Some(start);
        self.attempts.truncate(1);
        self.attempts.push(Box::pin(async move {
            if start > now {
                sleep_until(start).await;
            }
            Session::open(server).await
        }));
    }

    pub(super) fn stop(&mut self) {
        self.attempts.clear();
    }

    /// The outcome of the next attempt to end.
    pub(super) async fn outcome(&mut self) -> Result<Session> {
        if self.is_idle() {
            return pending().await;
        }
        let (outcome, index, _) = select_all(&mut self.attempts).await;
        drop(self.attempts.remove(index));
        outcome
    }
}
