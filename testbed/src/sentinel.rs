//! A primary with replicas, watched by three Sentinels.

use std::collections::HashMap;

use crate::replicated::{followed_port, is_online};
use crate::{RedisBuilder, RedisServer, Replicated, wait_for, wait_until};

const NAME: &str = Sentinel::NAME;
const SENTINELS: usize = 3;

/// What a Sentinel says of one server.
type Report = HashMap<String, String>;

/// A primary, its replicas and three Sentinels, which take a server for down after a second.
///
/// ```no_run
/// let group = tenure_testbed::Sentinel::start(2);
/// group.primary().kill();
/// group.wait_until_settled(); // a replica has taken over
/// group.revive(); // the old primary is back, as a replica
/// ```
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<RedisServer>,
    nodes: Vec<RedisServer>,
}

impl Sentinel {
    /// The name under which the Sentinels know the primary.
    pub const NAME: &'static str = "locks";

    /// Starts a primary, `replicas` replicas and the Sentinels, and waits until they have settled.
    pub fn start(replicas: usize) -> Self {
        Self::start_with(replicas, RedisServer::builder(), None)
    }

    /// Like [`start`](Self::start), with settings for the data nodes and a password for the Sentinels.
    pub fn start_with(
        replicas: usize,
        settings: RedisBuilder,
        sentinel_password: Option<&str>,
    ) -> Self {
        let Replicated { primary, replicas } = Replicated::start_with(replicas, settings.clone());
        let mut config = format!(
            "sentinel monitor {NAME} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {NAME} 1000\n\
             sentinel failover-timeout {NAME} 3000\n\
             sentinel parallel-syncs {NAME} 9\n",
            primary.port()
        );
        if let Some(password) = primary.password() {
            config += &format!("sentinel auth-pass {NAME} {password}\n");
        }
        let mut settings = settings.sentinel(config);
        if let Some(password) = sentinel_password {
            settings = settings.password(password);
        }
        let group = Self {
            sentinels: (0..SENTINELS).map(|_| settings.start()).collect(),
            nodes: [primary].into_iter().chain(replicas).collect(),
        };
        group.wait_until_settled();
        group
    }

    /// `redis+sentinel://h1:p,h2:p,h3:p/NAME`, with the passwords if there are any.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.sentinels.iter().map(RedisServer::address).collect();
        let url =
            format!("redis+sentinel://{}{}/{NAME}", self.nodes[0].credentials(), hosts.join(","));
        match self.sentinels[0].password() {
            Some(password) => format!("{url}?sentinel_password={password}"),
            None => url,
        }
    }

    /// The Sentinels.
    pub fn sentinels(&self) -> &[RedisServer] {
        &self.sentinels
    }

    /// The data nodes, whatever their roles are now.
    pub fn nodes(&self) -> &[RedisServer] {
        &self.nodes
    }

    /// The primary, once the running Sentinels name the same one. It may be dead.
    pub fn primary(&self) -> &RedisServer {
        wait_for("the Sentinels name the same primary", || self.agreed_primary())
    }

    /// Every data node but the primary.
    pub fn replicas(&self) -> Vec<&RedisServer> {
        self.all_but(self.primary()).collect()
    }

    /// Fails over by `SENTINEL FAILOVER`, and gives the new primary once every Sentinel names it.
    ///
    /// The old one goes on taking writes until the Sentinels demote it some 10 s later, or
    /// [`wait_until_settled`](Self::wait_until_settled) does.
    pub fn failover(&self) -> &RedisServer {
        let old = self.primary().port();
        let leader = self.running_sentinels().next().expect("a running Sentinel");
        wait_for("a manual failover has ended", || {
            // Asked again if it was refused or gave up, as it may on a slow machine.
            if calm_primary(leader) == Some(old) {
                let _ = leader.try_query::<()>(&["SENTINEL", "FAILOVER", NAME]);
            }
            self.agreed_primary().filter(|primary| primary.port() != old)
        })
    }

    /// Restarts every killed data node as an empty replica, and waits until the group has settled.
    /// If the primary was killed, a replica takes over first.
    pub fn revive(&self) {
        self.wait_until_settled();
        let primary = self.primary().port().to_string();
        for node in self.nodes.iter().filter(|node| node.is_killed()) {
            node.restart_with(&["--replicaof", "127.0.0.1", &primary], None);
        }
        self.wait_until_settled();
    }

    /// Waits until the group could fail over again: the primary runs, the other running nodes are
    /// its online replicas, and every running Sentinel knows all that.
    pub fn wait_until_settled(&self) {
        wait_until("the Sentinels and their servers have settled", || self.settle());
    }

    fn settle(&self) -> bool {
        // An order that a partition held back can make a replica of it, until the next failover.
        let is_in_office = |it: &&RedisServer| it.is_running() && followed_port(it).is_none();
        let Some(primary) = self.agreed_primary().filter(is_in_office) else { return false };
        let replicas: Vec<_> = self.all_but(primary).filter(|node| node.is_running()).collect();
        // Roles are read before the Sentinels are asked, so that a replica which a failover has just
        // promoted is never taken for a stray.
        let mut strays = replicas.clone();
        strays.retain(|replica| followed_port(replica) != Some(primary.port()));
        if !self.running_sentinels().all(|sentinel| calm_primary(sentinel) == Some(primary.port()))
        {
            return false;
        }
        for stray in strays {
            // What the Sentinels would do, some 10 s later.
            stray.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
            stray.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        }
        replicas.iter().all(|replica| is_online(replica, primary))
            && self.running_sentinels().all(|sentinel| {
                sees_healthy(sentinel, "REPLICAS", replicas.iter().copied())
                    && sees_healthy(
                        sentinel,
                        "SENTINELS",
                        self.running_sentinels().filter(|other| other.port() != sentinel.port()),
                    )
            })
    }

    fn agreed_primary(&self) -> Option<&RedisServer> {
        let named: Vec<u16> = self
            .running_sentinels()
            .map(|sentinel| {
                sentinel.query::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]).1
            })
            .collect();
        assert!(!named.is_empty(), "no Sentinel is running");
        self.nodes.iter().find(|node| named.iter().all(|&port| port == node.port()))
    }

    fn all_but(&self, one: &RedisServer) -> impl Iterator<Item = &RedisServer> {
        self.nodes.iter().filter(|node| node.port() != one.port())
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &RedisServer> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_running())
    }
}

impl Drop for Sentinel {
    /// A failover that went wrong can only be understood from the Sentinels' logs.
    fn drop(&mut self) {
        if std::thread::panicking() {
            for sentinel in self.running_sentinels() {
                let log = sentinel.log();
                let lines: Vec<_> = log.lines().collect();
                let last = lines[lines.len().saturating_sub(40)..].join("\n");
                eprintln!("The Sentinel on {} logged:\n{last}", sentinel.address());
            }
        }
    }
}

/// The primary's port, unless `sentinel` doubts it or is failing it over.
fn calm_primary(sentinel: &RedisServer) -> Option<u16> {
    let report: Report = sentinel.query(&["SENTINEL", "MASTER", NAME]);
    report["port"].parse().ok().filter(|_| report["flags"] == "master")
}

/// Whether `sentinel` has every one of `servers` on `list`, and can reach it.
fn sees_healthy<'a>(
    sentinel: &RedisServer,
    list: &str,
    mut servers: impl Iterator<Item = &'a RedisServer>,
) -> bool {
    let reports: Vec<Report> = sentinel.query(&["SENTINEL", list, NAME]);
    servers.all(|server| {
        let port = server.port().to_string();
        reports.iter().any(|report| report["port"] == port && is_reachable(&report["flags"]))
    })
}

/// Other flags can be stale: Valkey keeps a peer's `master_down` after the failover has ended.
fn is_reachable(flags: &str) -> bool {
    !flags.contains("s_down") && !flags.contains("disconnected")
}
