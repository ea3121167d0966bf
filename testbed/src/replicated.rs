//! A primary with replicas.

use redis::InfoDict;

use crate::{RedisBuilder, RedisServer, wait_for, wait_until};

/// A primary and its replicas, with nothing to fail over for them.
#[derive(Debug)]
pub struct Replicated {
    /// The server that takes writes.
    pub primary: RedisServer,
    /// Its replicas. One that is restarted follows the primary again.
    pub replicas: Vec<RedisServer>,
}

impl Replicated {
    /// Starts a primary and `replicas` replicas, and waits until they are online.
    pub fn start(replicas: usize) -> Self {
        Self::start_with(replicas, RedisServer::builder())
    }

    /// Like [`start`](Self::start), with these settings on every server.
    pub fn start_with(replicas: usize, settings: RedisBuilder) -> Self {
        let primary = settings.start();
        let settings = settings.args(["--replicaof", "127.0.0.1", &primary.port().to_string()]);
        let replicas = (0..replicas).map(|_| settings.start()).collect();
        let group = Self { primary, replicas };
        group.wait_until_online();
        // Until a replica has acknowledged some write, it looks like one that is still loading.
        wait_until("the replicas have acknowledged a write", || {
            let mut ask = redis::pipe();
            ask.set("testbed", "").del("testbed").cmd("WAIT").arg(group.replicas.len()).arg(100);
            ask.cmd("CONFIG").arg("RESETSTAT");
            let _ = ask.exec(&mut group.primary.connect().expect("connect to the primary"));
            !group.primary.query::<String>(&["INFO", "replication"]).contains(",offset=0,")
        });
        group
    }

    /// The primary's URL.
    pub fn url(&self) -> String {
        self.primary.url()
    }

    /// Waits until every running replica is online.
    pub fn wait_until_online(&self) {
        wait_until("the replicas are online", || {
            let mut running = self.replicas.iter().filter(|replica| replica.is_running());
            running.all(|replica| is_online(replica, &self.primary))
        });
    }
}

/// Whether both ends say that `replica` follows `primary` and has finished syncing.
pub(crate) fn is_online(replica: &RedisServer, primary: &RedisServer) -> bool {
    let says = |server: &RedisServer, text: &str| {
        let info = server.try_query::<String>(&["INFO", "replication"]);
        info.is_ok_and(|info| info.contains(text))
    };
    says(primary, &format!("port={},state=online", replica.port()))
        && says(replica, "master_link_status:up")
}

/// The port of the server that `server` replicates, or `None` for a primary.
pub(crate) fn followed_port(server: &RedisServer) -> Option<u16> {
    // A Sentinel that changes a server's role also cuts its connections.
    let ask = || server.try_query::<InfoDict>(&["INFO", "replication"]).ok();
    wait_for("the server tells whom it follows", ask).get("master_port")
}
