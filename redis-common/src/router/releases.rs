//! Repeating a former primary's last releases on its successor.
//!
//! Replicas do not confirm releases, and a primary that has been deposed goes on acknowledging them
//! until the news reaches us. Its successor would keep each of those locks for a whole lease. A
//! release touches only its own token, so repeating one does no harm.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_core::backend::{Action, Claim};

use super::Router;
use crate::operation::Request;
use crate::settings::Address;

/// How many releases are remembered for each primary. A deposed one grants nothing, so few follow
/// those that it failed to pass on. A lock whose release is forgotten here ends with its lease.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Releases(Mutex<BTreeMap<Address, VecDeque<Arc<Claim>>>>);

impl Releases {
    pub(super) fn note(&self, server: &Address, claim: &Arc<Claim>) {
        let mut servers = self.0.lock();
        let claims = servers.entry(server.clone()).or_default();
        if claims.len() == REMEMBERED {
            claims.pop_front();
        }
        claims.push_back(claim.clone());
    }

    /// Repeats those of servers that are not primaries. What fails is kept for the next call.
    pub(super) async fn repeat_orphans(&self, router: &Router) {
        let primaries = router.primaries();
        let mut orphans = Vec::new();
        for (server, claims) in self.0.lock().extract_if(.., |each, _| !primaries.contains(each)) {
            orphans.extend(claims.into_iter().map(|claim| (server.clone(), claim)));
        }
        let keep = |index: usize| self.note(&orphans[index].0, &orphans[index].1);
        let again = orphans.iter().map(|(_, claim)| Request::Act(claim.clone(), Action::Release));
        router.send(again, true, &|index, reply| _ = reply.inspect_err(|_| keep(index))).await;
    }
}
