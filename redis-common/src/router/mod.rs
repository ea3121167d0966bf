//! Which node serves which slot, kept up to date.

mod releases;

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::RwLock;
use tenure_core::backend::{Claim, Notice};
use tenure_core::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use self::releases::Releases;
use crate::context::Context;
use crate::node::{Node, Shard};
use crate::settings::Address;
use crate::topology::Primary;
use crate::witness::Witness;

/// The least time between two looks at the topology, however much trouble there is.
const REFRESH_GAP: Duration = Duration::from_millis(100);
/// How long a node that only a redirect led to is kept after the last such redirect.
const GUEST_STAY: Duration = Duration::from_secs(10);

pub(crate) struct Router {
    pub(crate) context: Arc<Context>,
    routes: RwLock<Routes>,
    releases: Releases,
}

#[derive(Default)]
struct Routes {
    /// In order of slot.
    slots: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    primaries: BTreeMap<Address, Arc<Node>>,
    /// Nodes that serve no slot yet, as far as is known, and when each was last used.
    guests: BTreeMap<Address, (Arc<Node>, Instant)>,
    /// By slot, so that a primary's successor is held to what was known of it.
    witnesses: BTreeMap<u16, Arc<Witness>>,
}

impl Router {
    pub(crate) fn new(context: Context) -> Self {
        Self {
            context: Arc::new(context),
            routes: RwLock::default(),
            releases: Releases::default(),
        }
    }

    /// The node for `slot`, unless none is known or its task has ended.
    pub(crate) fn node_for(&self, slot: u16) -> Option<Arc<Node>> {
        let routes = self.routes.read();
        let (slots, node) =
            routes.slots.get(routes.slots.partition_point(|(slots, _)| *slots.end() < slot))?;
        (slots.contains(&slot) && !node.has_ended()).then(|| node.clone())
    }

    /// The node that a redirect names.
    pub(crate) fn node_at(&self, address: &Address) -> Arc<Node> {
        let mut routes = self.routes.write();
        if let Some(node) = routes.primaries.get(address) {
            return node.clone();
        }
        let known =
            routes.guests.remove(address).map(|(node, _)| node).filter(|node| !node.has_ended());
        let node = known.unwrap_or_else(|| Node::spawn(&self.context, address, Shard::default()));
        routes.guests.insert(address.clone(), (node.clone(), Instant::now()));
        node
    }

    /// In order of address.
    pub(crate) fn primaries(&self) -> Vec<Address> {
        self.routes.read().primaries.keys().cloned().collect()
    }

    /// One slot of each primary that locks can be on.
    pub(crate) fn witness_slots(&self) -> Vec<u16> {
        self.routes.read().witnesses.keys().copied().collect()
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        let wants_vouching = self.context.wants_vouching.swap(false, Ordering::Relaxed);
        let primaries = self.context.topology.locate(wants_vouching).await?;
        let former = self.adopt(primaries);
        if !former.is_empty() {
            former.values().for_each(|node| node.retire());
            // What those primaries had granted may not have reached their successors.
            self.context.listeners.notify(Notice::Reconnected);
        }
        Ok(())
    }

    /// Follows the primaries as they move.
    pub(crate) async fn follow(&self) {
        let Some(interval) = self.context.topology.refresh_interval() else { return };
        let refreshed = Notify::new();
        let look = async {
            loop {
                sleep(REFRESH_GAP).await;
                let _ = timeout(interval, self.context.trouble.notified()).await;
                match self.refresh().await {
                    Ok(()) => refreshed.notify_one(),
                    Err(error) => {
                        tracing::debug!(target: "tenure", %error, "the primaries could not be located");
                    }
                }
            }
        };
        let mend = async {
            loop {
                refreshed.notified().await;
                self.releases.repeat_orphans(self).await;
            }
        };
        tokio::join!(look, mend);
    }

    /// Remembers a release that `node` has acknowledged, in case it is no longer the primary.
    pub(crate) fn note_release(&self, node: &Node, claim: &Claim) {
        if self.context.topology.refresh_interval().is_some() {
            self.releases.note(&node.address, claim.clone());
        }
    }

    /// Returns the nodes that are no longer in use.
    fn adopt(&self, primaries: Vec<Primary>) -> BTreeMap<Address, Arc<Node>> {
        let mut routes = self.routes.write();
        let mut former = mem::take(&mut routes.primaries);
        let (keys, mut witnesses) = (&self.context.keys, mem::take(&mut routes.witnesses));
        routes.slots.clear();
        for Primary { address, slots, replicas } in primaries {
            let stays = former.contains_key(&address);
            let is_running = former.get(&address).is_some_and(|node| !node.has_ended());
            let known = if is_running {
                former.remove(&address)
            } else {
                routes
                    .guests
                    .remove(&address)
                    .map(|(node, _)| node)
                    .filter(|node| !node.has_ended())
            };
            let witness = keys.witness_slot(&slots).map(|slot| {
                // A successor need not have a witness that never counted a grant.
                let old = witnesses.remove(&slot).filter(|old| stays || old.has_counted());
                let witness = old.unwrap_or_else(|| Witness::new(slot, keys.witness(slot)).into());
                routes.witnesses.insert(slot, witness.clone());
                witness
            });
            let shard = Shard { witness, replicas };
            let node = match known {
                Some(node) => {
                    node.update(shard);
                    node
                }
                None => Node::spawn(&self.context, &address, shard),
            };
            routes.slots.extend(slots.into_iter().map(|slots| (slots, node.clone())));
            routes.primaries.insert(address, node);
        }
        routes.slots.sort_by_key(|(slots, _)| *slots.start());
        routes.guests.retain(|_, (_, used)| used.elapsed() < GUEST_STAY);
        former
    }
}

pub(crate) fn unserved(slot: u16) -> Error {
    Error::unavailable(format!("no server is known to serve slot {slot}")).without_effect()
}
