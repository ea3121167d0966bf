//! The in-process backend of tenure's locks, with controls for tests.
//!
//! Applications get it as `tenure::memory`.
#![forbid(unsafe_code)]

mod backend;
mod controls;
mod history;
mod table;

use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tenure_core::backend::{Force, Listeners, Notice};
pub use tenure_rules::Event;
use tenure_rules::{Environment, Lock};
use tokio::runtime::Handle;

pub use self::controls::Call;
pub use self::history::Attempt;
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
        Self::remembering(10_000)
    }

    /// The table that `memory://` stands for: one for the whole process. It keeps no history and no attempts.
    ///
    /// Tests that pause time should each use [`new`](Self::new), as their clocks disagree.
    pub fn global() -> Self {
        static GLOBAL: LazyLock<MemoryBackend> = LazyLock::new(|| MemoryBackend::remembering(0));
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
        let was_down = mem::replace(&mut self.0.table.lock().controls.is_down, !available);
        if available && was_down {
            self.0.listeners.notify(Notice::Reconnected);
        }
    }

    /// Makes each request take this long: half on its way there, and half on its way back.
    pub fn set_latency(&self, round_trip: Duration) {
        self.0.table.lock().controls.latency = round_trip;
    }

    /// Makes the next call of this kind fail with `Unavailable`, at once and with no retry.
    ///
    /// ```
    /// use tenure::memory::{Call, MemoryBackend};
    /// use tenure::{ErrorKind, Locks};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let backend = MemoryBackend::new();
    /// let locks = Locks::new(backend.clone());
    ///
    /// backend.fail_next(Call::Acquire);
    /// assert_eq!(locks.lock("job").await.unwrap_err().kind(), ErrorKind::Unavailable);
    /// assert!(locks.lock("job").await.is_ok());
    /// # }
    /// ```
    pub fn fail_next(&self, call: Call) {
        self.fail_after(call, 0);
    }

    /// Like [`fail_next`](Self::fail_next), but `count` such calls go through first.
    pub fn fail_after(&self, call: Call, count: usize) {
        self.0.table.lock().controls.failures.push((call, count));
    }

    /// What was asked for, oldest first: the last 10,000 attempts. Those that failed are not among them.
    pub fn attempts(&self) -> Vec<Attempt> {
        let table = self.0.table.lock();
        table.attempts.iter().map(|(claim, was_busy)| Attempt::new(claim, *was_busy)).collect()
    }

    /// What happened to the locks, oldest first: the last 10,000 events.
    ///
    /// It first lets the releases of dropped guards through, unless the backend is unavailable.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn history(&self) -> Vec<Event> {
        if !self.0.table.lock().controls.is_down {
            self.0.listeners.flush().await;
        }
        self.with_table(|table| table.history.iter().cloned().collect())
    }

    fn remembering(entries: usize) -> Self {
        let table = Mutex::new(Table::new(entries));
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
        // A wait that has just been cancelled leaves the queue first, or it would be granted the lock.
        let is_instant = self.backend.0.table.lock().controls.is_instant();
        if is_instant && Handle::try_current().is_ok() {
            self.backend.0.listeners.flush().now_or_never();
        }
        self.backend.change(&self.name, |lock, env| {
            lock.foreign_holders -= 1;
            lock.pass_on(env);
        });
    }
}
