//! Splitting the network between servers, and between them and their clients.
//!
//! Everyone reaches a [partitionable](crate::RedisBuilder::partitionable) server through its proxies.
//! Those tell who opened a connection by its password, which the server accepts whatever it is, or on
//! the Cluster bus by the sender's node id.

use crate::port::BUS_OFFSET;
use crate::{Connections, Fault, Proxy, RedisServer, Sentinel};

/// Someone on the network.
#[derive(Clone, Copy, Debug)]
pub enum Host<'a> {
    /// A partitionable server or Sentinel.
    Server(&'a RedisServer),
    /// Every client that connects with [`Host::client_url`] under this name.
    Client(&'a str),
}

impl<'a> Host<'a> {
    /// `url`, for a client of this name.
    pub fn client_url(name: &str, url: &str) -> String {
        let url = url.replacen("://", &format!("://default:{name}@"), 1);
        if !url.contains("+sentinel://") {
            return url;
        }
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{url}{separator}sentinel_user=default&sentinel_password={name}")
    }

    /// Each of `servers`.
    pub fn servers(servers: impl IntoIterator<Item = &'a RedisServer>) -> Vec<Self> {
        servers.into_iter().map(Self::Server).collect()
    }

    /// The connections that this host opens to `other`.
    fn connections_to(self, other: Self) -> Vec<Connections> {
        let Self::Server(other) = other else { return Vec::new() };
        let (name, node_id) = match self {
            Self::Client(name) => (name.to_owned(), None),
            Self::Server(server) => {
                (front(server).name(), server.try_query::<String>(&["CLUSTER", "MYID"]).ok())
            }
        };
        let commands = front(other).commands.all().greeting(format!("\n{name}\r"));
        let bus = node_id.map(|id| front(other).bus.all().greeting(id));
        [commands].into_iter().chain(bus).collect()
    }
}

/// Bytes that are held back between hosts. Dropping it lets them through.
#[derive(Debug)]
#[must_use = "the partition heals when this is dropped"]
pub struct Partition(Vec<Fault>);

impl Partition {
    /// Nothing passes between the two sides.
    pub fn between(one: &[Host], other: &[Host]) -> Self {
        Self([hold(one, other), hold(other, one)].into_iter().flatten().collect())
    }

    /// Nothing that `senders` send reaches `receivers`, whichever of them opened the connection.
    pub fn one_way(senders: &[Host], receivers: &[Host]) -> Self {
        Self(hold(senders, receivers))
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.0.iter().for_each(Fault::lift);
    }
}

fn hold(senders: &[Host], receivers: &[Host]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for &sender in senders {
        for &receiver in receivers {
            let (out, back) = (sender.connections_to(receiver), receiver.connections_to(sender));
            faults.extend(out.into_iter().map(Connections::hold_requests));
            faults.extend(back.into_iter().map(Connections::hold_replies));
        }
    }
    faults
}

fn front(server: &RedisServer) -> &Front {
    server.front.as_ref().expect("the server was started with partitionable()")
}

/// The proxies of one server, which it announces in place of its own ports.
#[derive(Debug)]
pub(crate) struct Front {
    pub(crate) commands: Proxy,
    pub(crate) bus: Proxy,
}

impl Front {
    pub(crate) fn start(server_port: u16) -> Self {
        Self { commands: Proxy::start(server_port), bus: Proxy::start(server_port + BUS_OFFSET) }
    }

    pub(crate) fn server_args(&self) -> impl Iterator<Item = String> {
        let port = self.commands.port().to_string();
        let directives = [
            ("replica-announce-port", port.clone()),
            ("cluster-announce-port", port),
            ("cluster-announce-bus-port", self.bus.port().to_string()),
            ("masteruser", "default".to_owned()),
            ("masterauth", self.name()),
        ];
        directives.into_iter().flat_map(|(name, value)| [format!("--{name}"), value])
    }

    pub(crate) fn sentinel_config(&self) -> String {
        let (port, name, primary) = (self.commands.port(), self.name(), Sentinel::NAME);
        format!(
            "sentinel announce-port {port}\n\
             sentinel auth-user {primary} default\n\
             sentinel auth-pass {primary} {name}\n\
             sentinel sentinel-user default\n\
             sentinel sentinel-pass {name}\n"
        )
    }

    fn name(&self) -> String {
        format!("server-{}", self.commands.port())
    }
}
