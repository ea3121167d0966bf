//! Measuring how long the machine keeps a case's threads from running.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

const NAP: Duration = Duration::from_millis(10);

/// Where every `Locks` of the process has its timers and renewals, once a reopened backend has been used there.
pub(crate) static LIBRARY_RUNTIME: OnceLock<Handle> = OnceLock::new();

#[derive(Default)]
pub(crate) struct Stalls {
    longest: Cell<Duration>,
    /// When the present nap is to end.
    due: Cell<Option<Instant>>,
}

impl Stalls {
    /// One that is not over yet counts too.
    pub(crate) fn longest(&self) -> Duration {
        self.longest.get().max(self.due.get().map(|due| due.elapsed()).unwrap_or_default())
    }

    /// Measures, for ever, how late this thread wakes and then, in real time, the runtimes run a task.
    pub(crate) async fn watch<T>(&self, is_real_time: bool) -> T {
        loop {
            let due = Instant::now() + NAP;
            self.due.set(Some(due));
            sleep_until(due).await;
            if is_real_time {
                for runtime in [&Handle::current()].into_iter().chain(LIBRARY_RUNTIME.get()) {
                    _ = runtime.spawn(async {}).await;
                }
            }
            self.longest.set(self.longest());
        }
    }
}
