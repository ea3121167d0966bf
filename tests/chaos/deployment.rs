//! Each topology behind one face, on a network that can be split.

use tenure_testbed::{
    Cluster, Host, Partition, RedisBuilder, RedisServer, Replicated, Sentinel, wait_until,
};

use crate::users::{Users, is_primary, key};

/// The `locks` of [`Deployment::users`].
pub(crate) const HOLDER: Host = Host::Client("holder");
/// Their `rival`.
pub(crate) const RIVAL: Host = Host::Client("rival");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Topology {
    Single,
    Replicas,
    Sentinel,
    Cluster,
    Quorum,
}

/// Where there are replicas, each primary has one.
pub(crate) enum Deployment {
    /// One server, or a quorum of three.
    Independent(Vec<RedisServer>),
    Replicas(Box<Replicated>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub(crate) fn start(topology: Topology) -> Self {
        Self::start_with(topology, RedisServer::builder())
    }

    pub(crate) fn start_with(topology: Topology, settings: RedisBuilder) -> Self {
        let settings = settings.partitionable();
        match topology {
            Topology::Single => Self::Independent(vec![settings.start()]),
            Topology::Replicas => Self::Replicas(Replicated::start_with(1, settings).into()),
            Topology::Sentinel => Self::Sentinel(Sentinel::start_with(1, settings, None)),
            Topology::Cluster => Self::Cluster(Cluster::start_with(settings)),
            Topology::Quorum => Self::Independent((0..3).map(|_| settings.start()).collect()),
        }
    }

    /// For the [`Host::Client`] of this name, with the options in `query`. Several make a quorum.
    pub(crate) fn urls(&self, name: &str, query: &str) -> Vec<String> {
        let urls = match self {
            Self::Independent(servers) => servers.iter().map(RedisServer::url).collect(),
            Self::Replicas(group) => vec![group.url()],
            Self::Sentinel(group) => vec![group.url()],
            Self::Cluster(cluster) => vec![cluster.url()],
        };
        urls.iter().map(|url| Host::client_url(name, &format!("{url}?{query}"))).collect()
    }

    pub(crate) async fn users(&self, query: &str) -> Users {
        self.users_named(["holder", "rival"], query).await
    }

    /// Each client has a prefix of its own, so that neither can act for the other.
    pub(crate) async fn users_named(&self, names: [&str; 2], query: &str) -> Users {
        Users::with_rivals(async |client, is_rival| {
            let query = format!("prefix={client}:&{query}");
            client.connect(&self.urls(names[usize::from(is_rival)], &query)).await
        })
        .await
    }

    /// Sentinels too.
    pub(crate) fn servers(&self) -> Vec<&RedisServer> {
        match self {
            Self::Independent(servers) => servers.iter().collect(),
            Self::Replicas(group) => group.replicas.iter().chain([&group.primary]).collect(),
            Self::Sentinel(group) => group.nodes().iter().chain(group.sentinels()).collect(),
            Self::Cluster(cluster) => cluster.nodes().iter().collect(),
        }
    }

    /// The primary that keeps this lock. Of a quorum, it is a member that depends on the name.
    pub(crate) fn primary(&self, name: &str) -> &RedisServer {
        match self {
            Self::Independent(servers) => {
                &servers[name.bytes().map(usize::from).sum::<usize>() % servers.len()]
            }
            Self::Replicas(group) => &group.primary,
            Self::Sentinel(group) => group.primary(),
            Self::Cluster(cluster) => cluster.owner(cluster.slot_of(&key(name))),
        }
    }

    /// The replica of `primary`, or another member of its quorum.
    pub(crate) fn partner(&self, primary: &RedisServer) -> &RedisServer {
        match self {
            Self::Independent(servers) => {
                servers.iter().find(|other| other.port() != primary.port()).unwrap()
            }
            Self::Replicas(group) => &group.replicas[0],
            Self::Sentinel(group) => group.replicas()[0],
            Self::Cluster(cluster) => cluster.replica_of(primary),
        }
    }

    pub(crate) fn part_from_partner(&self, primary: &RedisServer) -> Partition {
        Partition::between(&[Host::Server(primary)], &[Host::Server(self.partner(primary))])
    }

    /// A minority, which is `primary` and under Sentinel one Sentinel, and all other servers.
    pub(crate) fn sides(&self, primary: &RedisServer) -> [Vec<Host<'_>>; 2] {
        let mut ports = vec![primary.port()];
        if let Self::Sentinel(group) = self {
            ports.push(group.sentinels()[0].port());
        }
        let (minority, majority): (Vec<_>, _) =
            self.servers().into_iter().partition(|server| ports.contains(&server.port()));
        [minority, majority].map(Host::servers)
    }

    /// Waits until the replica `heir` has been promoted, where anything would promote it.
    pub(crate) fn await_failover(&self, heir: &RedisServer) {
        if let Self::Sentinel(_) | Self::Cluster(_) = self {
            wait_until("the replica has taken over", || is_primary(heir));
        }
    }

    /// Restarts a primary that was killed as a replica, and waits until all could fail over again.
    pub(crate) fn recover(&self) {
        match self {
            Self::Independent(_) => {}
            Self::Replicas(group) => group.wait_until_online(),
            Self::Sentinel(group) => group.revive(),
            Self::Cluster(cluster) => cluster.revive(),
        }
    }
}
