//! Repeating a former primary's last releases on its successor.
//!
//! Replicas do not confirm releases, and a primary that has been deposed goes on acknowledging them
//! until the news reaches us. Its successor would keep each of those locks for a whole lease. A
//! release touches only its own token, so repeating one does no harm.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tenure_core::backend::{Action, Claim, REQUEST_LIMIT};
use tokio::time::timeout;

use super::Router;
use crate::operation::{Request, Resend};
use crate::settings::Address;
use crate::transport::Reply;

/// How many releases are remembered for each primary. A deposed one grants nothing, so few follow
/// those that it failed to pass on. A lock whose release is forgotten here ends with its lease.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Releases(Mutex<BTreeMap<Address, VecDeque<Claim>>>);

impl Releases {
    pub(super) fn note(&self, server: &Address, claim: Claim) {
        let mut servers = self.0.lock();
        let claims = servers.entry(server.clone()).or_default();
        if claims.len() == REMEMBERED {
            claims.pop_front();
        }
        claims.push_back(claim);
    }

    /// Repeats those of servers that are not primaries. What fails is kept for the next call.
    pub(super) async fn repeat_orphans(&self, router: &Router) {
        let primaries = router.primaries();
        let orphans: Vec<_> =
            self.0.lock().extract_if(.., |server, _| !primaries.contains(server)).collect();
        let mut repeats = Vec::new();
        for (server, claims) in &orphans {
            repeats.extend(claims.iter().map(async move |claim| {
                if !repeat(router, claim).await {
                    self.note(server, claim.clone());
                }
            }));
        }
        join_all(repeats).await;
    }
}

async fn repeat(router: &Router, claim: &Claim) -> bool {
    // A server that was a replica until now may not know the script.
    let resend = Resend { with_source: true, ..Resend::default() };
    let operation = Request::Act(claim, Action::Release).encode(&router.context, resend);
    let Some(node) = router.node_for(operation.slot) else { return false };
    let replies = timeout(REQUEST_LIMIT, node.send([operation].into(), false)).await;
    matches!(replies.as_deref(), Ok([Ok(Reply::Int(_))]))
}
