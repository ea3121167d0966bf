//! Keeping one token's requests to one member in order.
//!
//! A ballot ends before its slowest member has answered. The token's release must not overtake that
//! acquire, or the member would hold the lock for a whole lease.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;

use crate::backend::{Action, Operation, REQUEST_LIMIT, Token};

/// For each token and member with a request running, the latest.
#[derive(Default)]
pub(super) struct Order(Mutex<BTreeMap<(Token, usize), Request>>);

/// A channel that closes when it has ended, and whether it is a release.
type Request = (oneshot::Receiver<Infallible>, bool);

impl Order {
    /// Takes the last place at once, and waits for the request before. The next goes when the output
    /// is dropped. It does not wait for ever, as that request may be on a runtime that is blocked.
    pub(super) fn join(
        self: &Arc<Self>,
        operation: &Operation,
        member: usize,
    ) -> impl Future<Output: Send> + use<> {
        let ((running, end), key) = (oneshot::channel(), (operation.claim.token, member));
        let is_release = matches!(operation.action, Action::Release | Action::HoldOn);
        let previous = self.0.lock().insert(key, (end, is_release));
        // A release that is repeated need not wait for the first, which keeps the order by itself.
        let previous = previous.filter(|(_, was_release)| !(is_release && *was_release));
        let turn = scopeguard::guard((self.clone(), running), move |(order, running)| {
            drop(running);
            let mut latest = order.0.lock();
            if latest.get_mut(&key).map(|(end, _)| end.try_recv())
                == Some(Err(TryRecvError::Closed))
            {
                latest.remove(&key);
            }
        });
        async move {
            if let Some((previous, _)) = previous {
                let _ = timeout(REQUEST_LIMIT, previous).await;
            }
            turn
        }
    }
}
