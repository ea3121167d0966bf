//! The tokens with a request that may grant the lock and went unanswered.
//!
//! That request may still be on its way. So the token's release leaves a tombstone on the server,
//! which turns it away.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tenure_core::backend::{REQUEST_LIMIT, Token};
use tokio::time::Instant;

/// Each token, and when its request was given up on.
#[derive(Default)]
pub(crate) struct Unanswered(Mutex<BTreeMap<Token, Instant>>);

impl Unanswered {
    pub(crate) fn contains(&self, token: Token) -> bool {
        self.0.lock().contains_key(&token)
    }

    pub(crate) fn insert(&self, token: Token) {
        let mut tokens = self.0.lock();
        if tokens.insert(token, Instant::now()).is_none() && tokens.len().is_power_of_two() {
            // By now the server refuses these requests as late.
            tokens.retain(|_, when| when.elapsed() < REQUEST_LIMIT);
        }
    }
}
