//! A value that tasks can wait on.

use std::pin::pin;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Watched<T>(Mutex<T>, Notify);

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value), Notify::new())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }

    /// Has those who wait look again.
    pub(crate) fn notify(&self) {
        self.1.notify_waiters();
    }

    /// Waits until `look` gives something.
    pub(crate) async fn until<U>(&self, mut look: impl FnMut(&mut T) -> Option<U>) -> U {
        loop {
            let notified = pin!(self.1.notified());
            if let Some(output) = look(&mut self.lock()) {
                return output;
            }
            notified.await;
        }
    }
}
