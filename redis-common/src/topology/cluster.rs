//! Asking a Cluster's nodes who serves which slot.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::{Peers, Primary, ReplicaReport};
use crate::settings::Address;
use crate::transport::{Command, Reply};

/// How many nodes are asked for the layout, in case some are down.
const ADVISERS: usize = 3;

pub(super) struct Cluster {
    seeds: Vec<Address>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    nodes: BTreeSet<Address>,
    /// Those that answered last time. They are kept, and so are the connections to them.
    advisers: Vec<Address>,
}

/// What one node believes.
struct View {
    adviser: Address,
    /// The highest epoch that it has heard of.
    epoch: usize,
    primaries: Vec<Primary>,
    nodes: BTreeSet<Address>,
    /// How many more nodes it knows of. `CLUSTER SLOTS` leaves out a replica that has failed or has
    /// not been heard to replicate, so each of these may be any primary's.
    unlisted: usize,
}

impl Cluster {
    pub(super) fn new(seeds: &[Address]) -> Self {
        Self { seeds: seeds.to_vec(), known: Mutex::default() }
    }

    pub(super) async fn locate(&self, peers: &Peers, wants_vouching: bool) -> Result<Vec<Primary>> {
        let mut asked = self.choose_advisers();
        let views = views(peers, &asked, None).await;
        self.known.lock().advisers =
            views.iter().flatten().map(|view| view.adviser.clone()).collect();
        let latest = views?.into_iter().max_by_key(|view| view.epoch);
        let View { mut primaries, nodes, unlisted, .. } =
            latest.ok_or_else(|| Reply::Nil.unexpected())?;
        self.known.lock().nodes = nodes;
        if wants_vouching || unlisted > 0 {
            vouch(peers, &mut primaries).await;
            asked.extend(primaries.iter().map(|primary| primary.address.clone()));
        }
        peers.hang_up_except(&asked);
        Ok(primaries)
    }

    /// All the seeds if nobody has answered, and otherwise those who did, topped up at random.
    fn choose_advisers(&self) -> Vec<Address> {
        let known = self.known.lock();
        let mut advisers = known.advisers.clone();
        advisers.truncate(ADVISERS);
        let vacancies = ADVISERS - advisers.len();
        if advisers.is_empty() {
            advisers.clone_from(&self.seeds);
        }
        let others = known.nodes.iter().filter(|node| !advisers.contains(node)).cloned();
        advisers.append(&mut fastrand::choose_multiple(others, vacancies));
        advisers
    }
}

/// It takes a majority of the primaries to depose one, so a majority must see it in office.
async fn vouch(peers: &Peers, primaries: &mut [Primary]) {
    let voters: Vec<_> = primaries.iter().map(|primary| primary.address.clone()).collect();
    let (asked, majority) = (Instant::now(), voters.len() / 2 + 1);
    let views = views(peers, &voters, Some(majority)).await.unwrap_or_default();
    for Primary { address, replicas, .. } in primaries {
        let sees_it = |view: &View| view.primaries.iter().any(|each| each.address == *address);
        if let Some(report) = replicas {
            report.vouched =
                (views.len() >= majority && views.iter().all(sees_it)).then_some(asked);
        }
    }
}

async fn views(peers: &Peers, advisers: &[Address], majority: Option<usize>) -> Result<Vec<View>> {
    let questions = ["INFO", "SLOTS"].map(|question| Command::new("CLUSTER", [question]));
    let views = peers.canvass(advisers, majority, &questions, |adviser, replies| match replies {
        [_, Reply::Array(ranges)] if ranges.is_empty() => {
            Err(Error::unavailable("no slot is served"))
        }
        [info, slots @ Reply::Array(ranges)] => {
            view(adviser, info, ranges).ok_or_else(|| slots.unexpected())
        }
        _ => Err(replies.last().unwrap_or(&Reply::Nil).unexpected()),
    });
    views.await.map_err(|error| error.context("no node describes the Cluster"))
}

fn view(adviser: &Address, info: &Reply, ranges: &[Reply]) -> Option<View> {
    let address = |node: &Reply| match node.items() {
        [host, port, ..] => Some(adviser.peer(host.text().unwrap_or_default(), port.number()?)),
        _ => None,
    };
    let (mut primaries, mut nodes) = (BTreeMap::new(), BTreeSet::new());
    for range in ranges {
        let [first, last, servers @ ..] = range.items() else { return None };
        let servers = servers.iter().map(address).collect::<Option<Vec<_>>>()?;
        let (address, replicas) = servers.split_first()?;
        let replicas =
            Some(ReplicaReport { known: replicas.len(), live: replicas.len(), vouched: None });
        let primary = Primary { address: address.clone(), slots: Vec::new(), replicas };
        let primary = primaries.entry(address.clone()).or_insert(primary);
        primary.slots.push(first.number()?..=last.number()?);
        nodes.extend(servers);
    }
    let number = |name: &str| {
        let mut lines = info.text().unwrap_or_default().lines();
        lines.find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0_usize)
    };
    let unlisted = number("cluster_known_nodes:").saturating_sub(nodes.len());
    for report in primaries.values_mut().flat_map(|primary| &mut primary.replicas) {
        report.known += unlisted;
    }
    let (epoch, primaries) = (number("cluster_current_epoch:"), primaries.into_values().collect());
    Some(View { adviser: adviser.clone(), epoch, primaries, nodes, unlisted })
}
