//! The in-process backend of tenure's locks, with controls for tests.
//!
//! Applications get it as `tenure::memory`.
#![forbid(unsafe_code)]

mod history;
mod lock;
mod table;

use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tenure_core::backend::{
    Capabilities, Capability, Claim, Force, Listener, Listeners, Notice, Page, Place, Token, Turn,
    async_trait,
};
use tenure_core::{DistributedLock, Error, LockInfo, Result};

pub use self::history::Event;
use self::history::History;
use self::lock::{Environment, Lock};
use self::table::Table;

/// Locks within one process, which keep every promise that locks on Redis keep.
///
/// Clones share one table, so two [`Locks`](tenure_core::Locks) on clones behave like two processes
/// on one server. It runs on tokio's clock: with time paused, a 30 s lease passes at once.
///
/// It is also the mock for unit tests:
///
/// ```
/// use tenure::memory::{Event, MemoryBackend};
/// use tenure::Locks;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> tenure::Result<()> {
/// let backend = MemoryBackend::new();
/// let locks = Locks::new(backend.clone());
///
/// let someone_else = backend.hold("job");
/// assert!(locks.try_lock("job").await?.is_none());
/// drop(someone_else);
///
/// let guard = locks.lock("job").await?;
/// backend.revoke("job");
/// assert!(!guard.is_held());
/// assert_eq!(backend.history().await, [Event::acquired("job"), Event::lost("job")]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MemoryBackend(Arc<Inner>);

struct Inner {
    table: Mutex<Table>,
    listeners: Listeners,
}

impl MemoryBackend {
    /// A backend with a table of its own.
    pub fn new() -> Self {
        Self::with_history(History::recent())
    }

    /// The table that `memory://` stands for: one for the whole process. It keeps no history.
    ///
    /// Tests that pause time should each use [`new`](Self::new), as their clocks disagree.
    pub fn global() -> Self {
        static GLOBAL: LazyLock<MemoryBackend> =
            LazyLock::new(|| MemoryBackend::with_history(History::none()));
        GLOBAL.clone()
    }

    /// Makes the lock busy until the result is dropped, as if another program held it. Whoever
    /// holds it now loses it.
    pub fn hold(&self, name: impl AsRef<str>) -> Hold {
        let name: Arc<str> = name.as_ref().into();
        self.change(&name, |lock, _| lock.foreign_holders += 1);
        self.revoke(&name);
        Hold { backend: self.clone(), name }
    }

    /// Takes the lock away from its holders, and returns whether there were any. When this returns,
    /// their guards say that it is lost, and it has passed on.
    pub fn revoke(&self, name: impl AsRef<str>) -> bool {
        self.force(&name.as_ref().into(), Force::Delete)
    }

    /// While `false`, every request fails as if the server were down. Leases go on running out.
    pub fn set_available(&self, available: bool) {
        let was_available = std::mem::replace(&mut self.0.table.lock().available, available);
        if available && !was_available {
            self.0.listeners.notify(Notice::Reconnected);
        }
    }

    /// What happened to the locks, oldest first: the last 10,000 events.
    ///
    /// It first lets the releases of dropped guards through, unless the backend is unavailable.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn history(&self) -> Vec<Event> {
        if self.reach().is_ok() {
            self.0.listeners.flush().await;
        }
        self.with_table(|table| table.history())
    }

    fn with_history(history: History) -> Self {
        let table = Mutex::new(Table::new(history));
        Self(Arc::new(Inner { table, listeners: Listeners::default() }))
    }

    fn force(&self, name: &Arc<str>, force: Force) -> bool {
        // In two steps, so that the holders have been told before the lock passes on.
        let was_held = self.change(name, Lock::revoke_holders);
        if force == Force::Delete {
            self.change(name, Lock::remove_revoked);
        }
        was_held
    }

    fn reach(&self) -> Result<()> {
        if self.0.table.lock().available {
            return Ok(());
        }
        Err(Error::unavailable("the memory backend is set unavailable").without_effect())
    }

    fn request<T>(
        &self,
        claim: &Claim,
        change: impl FnOnce(&mut Lock, &mut Environment) -> T,
    ) -> Result<T> {
        self.reach()?;
        Ok(self.change(&claim.name, change))
    }

    fn change<T>(
        &self,
        name: &Arc<str>,
        change: impl FnOnce(&mut Lock, &mut Environment) -> T,
    ) -> T {
        self.with_table(|table| table.change(name, change))
    }

    fn with_table<T>(&self, step: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.table.lock();
        table.catch_up();
        let output = step(&mut table);
        let notices = table.take_notices();
        drop(table);
        notices.into_iter().for_each(|notice| self.0.listeners.notify(notice));
        output
    }
}

#[async_trait]
impl DistributedLock for MemoryBackend {
    async fn try_acquire(&self, claim: &Claim) -> Result<Option<i64>> {
        self.request(claim, |lock, env| lock.try_acquire(claim, env))
    }

    async fn extend(&self, claim: &Claim) -> Result<bool> {
        self.request(claim, |lock, env| lock.extend(claim, env))
    }

    async fn release(&self, claim: &Claim) -> Result<bool> {
        self.request(claim, |lock, env| lock.release(claim.token, env))
    }

    fn capabilities(&self) -> Capabilities {
        use Capability::*;
        [Fair, Shared, Permits, MinHold, HandOver, Inspect, List, ForceRelease, TokioClock, Restore]
            .into_iter()
            .collect()
    }

    async fn enqueue(&self, claim: &Claim, place: Place) -> Result<Turn> {
        self.request(claim, |lock, env| lock.enqueue(claim, place, env))
    }

    fn listen(&self, listener: Listener) {
        self.0.listeners.add(listener);
    }

    async fn hold_on(&self, claim: &Claim) -> Result<bool> {
        self.request(claim, |lock, env| lock.hold_on(claim, env))
    }

    async fn swap_token(&self, claim: &Claim, old: Token) -> Result<bool> {
        self.request(claim, |lock, env| lock.swap_token(claim, old, env))
    }

    async fn restore(&self, claim: &Claim, fence: i64) -> Result<bool> {
        self.request(claim, |lock, env| lock.restore(claim, fence, env))
    }

    async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        self.reach()?;
        Ok(self.with_table(|table| table.inspect(name)))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.reach()?;
        Ok(self.with_table(|table| table.list(prefix, cursor)))
    }

    async fn force_release(&self, name: &str, force: Force) -> Result<bool> {
        self.reach()?;
        let name = name.into();
        if self.change(&name, |lock, _| lock.foreign_holders > 0) {
            return Err(Force::refused_for_foreign_holder());
        }
        Ok(self.force(&name, force))
    }
}

impl Default for MemoryBackend {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBackend").finish_non_exhaustive()
    }
}

/// Keeps a lock busy until it is dropped. Made by [`MemoryBackend::hold`].
#[derive(Debug)]
#[must_use = "the lock is free again when this is dropped"]
pub struct Hold {
    backend: MemoryBackend,
    name: Arc<str>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.backend.change(&self.name, |lock, env| {
            lock.foreign_holders -= 1;
            lock.pass_on(env);
        });
    }
}
