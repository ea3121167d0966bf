//! Asking Sentinels which server is the primary.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::{Peers, Primary, ReplicaReport};
use crate::settings::Address;
use crate::transport::{Command, Reply};

pub(super) struct Sentinels {
    peers: Peers,
    addresses: Vec<Address>,
    name: String,
    /// That of the primary which was last named.
    epoch: Mutex<Option<u64>>,
}

/// What one Sentinel believes.
struct View {
    /// Tells it from the others, under whichever address it was asked.
    id: String,
    /// How many Sentinels there are.
    group_size: usize,
    /// The ids and addresses of the others.
    others: Vec<(String, Address)>,
    primary: Address,
    known_replicas: usize,
    live_replicas: usize,
    /// Rises with each failover.
    epoch: u64,
    reaches_primary: bool,
    expects_failover: bool,
}

impl Sentinels {
    pub(super) fn new(peers: Peers, addresses: &[Address], name: &str) -> Self {
        Self {
            peers,
            addresses: addresses.to_vec(),
            name: name.to_owned(),
            epoch: Mutex::default(),
        }
    }

    pub(super) async fn locate(&self, wants_vouching: bool) -> Result<Primary> {
        let (asked, last_epoch) = (Instant::now(), *self.epoch.lock());
        let mut views = self.views(&self.addresses, None).await?;
        let first = latest(&views)?;
        // A new process cannot tell whether the Sentinels in its URL have missed a failover.
        let is_in_question = wants_vouching
            || first.known_replicas > first.live_replicas
            || last_epoch.is_none_or(|last| first.epoch < last);
        let heard: BTreeSet<_> = views.iter().map(|view| &view.id).collect();
        let lacking = (first.group_size / 2 + 1).saturating_sub(heard.len());
        if is_in_question && lacking > 0 {
            // The URL need not name them all.
            let others = first.others.iter().filter(|(id, _)| !heard.contains(id));
            let others: Vec<_> = others.map(|(_, address)| address.clone()).collect();
            views.extend(self.views(&others, Some(lacking)).await.unwrap_or_default());
        }

        let latest = latest(&views)?;
        let vouched = is_vouched(&views, latest).then_some(asked);
        if Some(latest.epoch) < last_epoch && vouched.is_none() {
            return Err(Error::unavailable("the Sentinels that answer have missed a failover"));
        }
        *self.epoch.lock() = Some(latest.epoch);
        let current = views.iter().filter(|view| view.epoch == latest.epoch);
        let known = current.map(|view| view.known_replicas).max().unwrap_or(0);
        let report = ReplicaReport { known, live: latest.live_replicas, vouched };
        Ok(Primary::of_everything(latest.primary.clone(), Some(report)))
    }

    /// These are all in the ACL that Redis recommends for a Sentinel's clients.
    async fn views(&self, addresses: &[Address], majority: Option<usize>) -> Result<Vec<View>> {
        let name = &self.name;
        // The epoch is read before the address, so that a new epoch never comes with an old address.
        let questions = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS"]
            .map(|question| Command::new("SENTINEL", [question, name]));
        let questions = [&questions[..], &[Command::new("SENTINEL", ["MYID"])]].concat();
        let views = self.peers.canvass(addresses, majority, &questions, |sentinel, replies| {
            if let Some(Reply::Nil) = replies.get(1) {
                return Err(Error::unavailable(format!("it knows no primary named {name:?}")));
            }
            let denial = replies.iter().find(|reply| matches!(reply, Reply::Error(_)));
            view(sentinel, replies).ok_or_else(|| denial.unwrap_or(&Reply::Nil).unexpected())
        });
        views.await.map_err(|error| error.context("no Sentinel names the primary"))
    }
}

/// The Sentinel that leads a failover knows first, so the highest epoch wins. Of equals, the one that
/// counts the most replicas does: too many delay a grant, and too few can lose one.
fn latest(views: &[View]) -> Result<&View> {
    let latest = views.iter().max_by_key(|view| (view.epoch, view.live_replicas));
    latest.ok_or_else(|| Reply::Nil.unexpected())
}

/// It takes a majority of the Sentinels to fail over, so a majority must reach the primary.
fn is_vouched(views: &[View], latest: &View) -> bool {
    let current = || views.iter().filter(|view| view.primary == latest.primary);
    let in_favour = current().filter(|view| view.reaches_primary).map(|view| &view.id);
    let group_size = views.iter().map(|view| view.group_size).max().unwrap_or(0);
    in_favour.collect::<BTreeSet<_>>().len() > group_size / 2
        && !current().any(|view| view.expects_failover)
}

fn view(sentinel: &Address, replies: &[Reply]) -> Option<View> {
    let [primary, address, replicas, others, id] = replies else { return None };
    let [host, port] = address.items() else { return None };
    let address = sentinel.peer(host.text()?, port.number()?);
    let has_flag = |server: &Reply, flags: &[&str]| {
        let set = server.field("flags").and_then(Reply::text).unwrap_or_default();
        set.split(',').any(|flag| flags.contains(&flag))
    };
    // `disconnected` says nothing of a replica: its promotion cuts the Sentinels' connections to it.
    let is_live = |replica: &&Reply| {
        replica.field("master-link-status").and_then(Reply::text) == Some("ok")
            && !has_flag(replica, &["s_down"])
            && server_address(sentinel, replica).as_ref() != Some(&address)
    };
    // Once a replica has been promoted, the record is still that of the old primary for a while.
    let is_promoted = server_address(sentinel, primary).as_ref() != Some(&address);
    let is_flagged = |flags: &[&str]| has_flag(primary, flags) && !is_promoted;
    let known_replicas =
        primary.field("num-slaves")?.number::<usize>()?.saturating_sub(is_promoted.into());
    let other = |other: &Reply| {
        // Without its own id, a Sentinel that is also known by a name could be counted twice.
        id.text()?;
        Some((other.field("runid")?.text()?.to_owned(), server_address(sentinel, other)?))
    };
    Some(View {
        id: id.text().map_or_else(|| sentinel.to_string(), str::to_owned),
        group_size: primary.field("num-other-sentinels")?.number::<usize>()?.saturating_add(1),
        others: others.items().iter().filter_map(other).collect(),
        known_replicas,
        live_replicas: match is_flagged(&["failover_in_progress"]) {
            // Any of them may be the one that has left to take over.
            true => known_replicas,
            false => replicas.items().iter().filter(is_live).count(),
        },
        epoch: primary.field("config-epoch")?.number()?,
        reaches_primary: !is_flagged(&["s_down"]),
        expects_failover: is_flagged(&["o_down", "failover_in_progress"]),
        primary: address,
    })
}

fn server_address(sentinel: &Address, server: &Reply) -> Option<Address> {
    Some(sentinel.peer(server.field("ip")?.text()?, server.field("port")?.number()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Reply {
        Reply::Array(text.split(' ').map(|word| Reply::Bytes(word.to_owned().into())).collect())
    }

    /// One Sentinel of three, for a primary with these flags, one healthy replica and `other`.
    fn seen_by(id: &str, flags: &str, other: &str) -> View {
        let counts = "config-epoch 0 num-slaves 2 num-other-sentinels 2";
        let replies = [
            words(&format!("ip host port 1 {counts} flags {flags}")),
            words("host 1"),
            Reply::Array(vec![
                words("ip host port 2 flags slave master-link-status ok"),
                words(&format!("ip host port 3 {other}")),
            ]),
            Reply::Nil,
            Reply::Bytes(id.to_owned().into()),
        ];
        view(&Address::Tcp("host".into(), 4), &replies).unwrap()
    }

    fn count(flags: &str, other: &str) -> usize {
        seen_by("a", flags, other).live_replicas
    }

    #[test]
    fn it_takes_a_majority_of_different_sentinels_to_vouch_and_one_failover_to_object() {
        let vouch = |sentinels: &[(&str, &str)]| {
            let views: Vec<_> =
                sentinels.iter().map(|(id, flags)| seen_by(id, flags, "")).collect();
            is_vouched(&views, &views[0])
        };
        assert!(vouch(&[("a", "master"), ("b", "master"), ("c", "master,s_down")]));
        assert!(!vouch(&[("a", "master"), ("a", "master"), ("c", "master,s_down")]));
        assert!(!vouch(&[("a", "master"), ("b", "master"), ("c", "master,failover_in_progress")]));
    }

    #[test]
    fn a_replica_that_may_be_taking_over_is_counted() {
        assert_eq!(count("master", "flags slave,disconnected master-link-status ok"), 2);
        assert_eq!(count("master,failover_in_progress", "flags slave master-link-status err"), 2);
    }

    #[test]
    fn a_replica_that_is_down_or_syncing_is_not_counted() {
        assert_eq!(count("master", "flags slave,s_down master-link-status ok"), 1);
        assert_eq!(count("master", "flags slave master-link-status err"), 1);
    }
}
