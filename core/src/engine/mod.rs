//! The shared state behind a `Locks`, its guards and its pending acquires.

mod debt;
mod keeper;
mod ledger;
mod rescue;
mod retry;

use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::debt::Debt;
pub(crate) use self::ledger::{Chore, Ledger, News};
use self::rescue::Rescue;
pub(crate) use self::retry::{Answer, Tries, ask_once};
use crate::backend::{Capabilities, Claim, Listener, Notice, TokenSource};
use crate::clock::Clock;
use crate::lease::{End, OnDrop};
use crate::options::{Defaults, Options, Terms};
use crate::{DistributedLock, Error, ErrorKind, Result, observe};

pub(crate) struct Engine {
    pub(crate) backend: Arc<dyn DistributedLock>,
    pub(crate) capabilities: Capabilities,
    pub(crate) clock: Clock,
    pub(crate) defaults: Defaults,
    pub(crate) tokens: TokenSource,
    /// Never held across a call of the backend, the tracer, or anything else of the user's.
    pub(crate) ledger: Mutex<Ledger>,
    /// Wakes the keeper.
    alarm: Notify,
    /// A debt was settled or a commit ended.
    progress: Notify,
    rescue: Mutex<Rescue>,
}

impl Engine {
    pub(crate) fn new(backend: Arc<dyn DistributedLock>, defaults: Defaults) -> Arc<Self> {
        let capabilities = backend.capabilities();
        let engine = Arc::new(Self {
            backend,
            capabilities,
            clock: Clock::of(capabilities),
            defaults,
            tokens: TokenSource::new(),
            ledger: Mutex::default(),
            alarm: Notify::new(),
            progress: Notify::new(),
            rescue: Mutex::default(),
        });
        engine.backend.listen(Listener::new(&engine));
        engine
    }

    pub(crate) fn terms(&self, options: Options) -> Result<Terms> {
        options.check(&self.defaults, self.capabilities)
    }

    /// Acts on a backend's notice.
    pub(crate) fn hear(self: &Arc<Self>, notice: Notice) {
        let now = self.clock.now();
        let (name, token, news) = match notice {
            Notice::Granted { name, token, attempt, fence } => {
                (Some(name), token, News::Granted { attempt, fence })
            }
            Notice::Reserved { name, token } => (Some(name), token, News::AskAt(now)),
            Notice::AskAgain { token, after } => {
                (None, token, News::AskAt(now + after.min(crate::backend::HEARTBEAT)))
            }
            Notice::Revoked { token } => {
                let lease = self.ledger.lock().revoke(token, now);
                if let Some(lease) = lease {
                    let _ = lease.end(End::Revoked);
                }
                return;
            }
            Notice::Reconnected => {
                observe::reconnected();
                self.ledger.lock().doubt_everything(now);
                return self.wake_keeper();
            }
        };
        let mut ledger = self.ledger.lock();
        if !ledger.tell(token, news)
            && let Some(name) = name
            && !ledger.accounts_for(&name, token)
        {
            // Granted to a waiter that is gone.
            let debt = ledger.owe(Claim::new(name, token, self.defaults.lease).into(), now, now);
            drop(ledger);
            self.pay_later(debt, None);
        }
    }

    /// Keeps `close` waiting until the returned value is dropped.
    pub(crate) fn begin_commit(self: &Arc<Self>) -> Result<CommitInProgress> {
        self.ledger.lock().begin_commit()?;
        Ok(CommitInProgress(self.clone()))
    }

    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        let now = self.clock.now();
        let waiters = self.ledger.lock().close(now);
        waiters.into_iter().for_each(|debt| self.pay_later(debt, None));

        self.until(|ledger| !ledger.is_committing()).await;
        let leases = self.ledger.lock().leases();
        for lease in leases {
            self.let_go(&lease, End::Closed, lease.on_drop());
        }
        if self.await_debts(None).await {
            return Ok(());
        }
        let message = "the backend did not confirm every release; those locks end with their lease";
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The last handle is gone: the keeper ends once the debts are paid.
    pub(crate) fn orphan(&self) {
        self.ledger.lock().orphan();
        self.wake_keeper();
    }

    /// Ends a lease, and leaves its release, if it is to have one, to the keeper.
    pub(crate) fn let_go(self: &Arc<Self>, lease: &crate::Lease, why: End, how: OnDrop) {
        if let Some((debt, _)) = self.end_lease(lease, why, how) {
            self.pay_later(debt, None);
        }
    }

    async fn until(&self, condition: impl Fn(&Ledger) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            if condition(&self.ledger.lock()) {
                return;
            }
            progress.await;
        }
    }
}

pub(crate) struct CommitInProgress(Arc<Engine>);

impl Drop for CommitInProgress {
    fn drop(&mut self) {
        self.0.ledger.lock().end_commit();
        self.0.progress.notify_waiters();
    }
}
