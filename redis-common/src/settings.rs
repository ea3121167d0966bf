//! Where the servers are, and how to log in. `Debug` shows no password.

use std::fmt;
use std::path::PathBuf;

use crate::Options;
use crate::tls::Tls;

/// Everything that a URL says. Parse one with [`str::parse`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where to find the primaries.
    pub servers: Servers,
    /// How to log in to them.
    pub credentials: Credentials,
    /// The database's number.
    pub database: u32,
    /// How to encrypt, for every server and Sentinel.
    pub tls: Option<Tls>,
    /// The client library that the URL asks for.
    pub library: Option<Library>,
    pub(crate) options: Options,
}

impl Settings {
    /// Plain connections to `servers`, with the default options.
    pub fn new(servers: Servers, credentials: Credentials, database: u32) -> Self {
        let options = Options::default();
        Self { servers, credentials, database, tls: None, library: None, options }
    }

    pub(crate) fn endpoint(&self, address: &Address) -> Endpoint {
        let (credentials, tls) = (self.credentials.clone(), self.tls.clone());
        Endpoint { address: address.clone(), credentials, database: self.database, tls }
    }
}

/// A client library.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Library {
    /// The `redis` crate.
    RedisRs,
    /// `fred`.
    Fred,
}

/// Where to find the primaries.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Servers {
    /// At a fixed address.
    Single(Address),
    /// By asking any of these nodes of a Cluster.
    Cluster(Vec<Address>),
    /// By asking Sentinels.
    Sentinel {
        /// The Sentinels.
        sentinels: Vec<Address>,
        /// What they call the primary.
        name: String,
        /// How to log in to them.
        credentials: Credentials,
    },
}

/// Where one server listens.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Address {
    /// A host's name or IP address, and a port.
    Tcp(String, u16),
    /// A Unix socket.
    Unix(PathBuf),
}

impl Address {
    /// An address as the server at `self` gave it. An empty host means that server's own.
    pub(crate) fn peer(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// A user and a password, either of which may be absent.
#[derive(Clone, derive_more::Debug, Default, Eq, PartialEq)]
#[debug("Credentials {{ .. }}")]
pub struct Credentials {
    /// The ACL user.
    pub user: Option<String>,
    /// The password.
    pub password: Option<String>,
}

impl Credentials {
    /// The password for `AUTH`, if that is to be sent. A user without one still has to log in.
    pub fn password_to_send(&self) -> Option<&str> {
        self.password.as_deref().or(self.user.as_ref().map(|_| ""))
    }
}

/// All that it takes to connect to one server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Endpoint {
    /// Where it listens.
    pub address: Address,
    /// How to log in.
    pub credentials: Credentials,
    /// The database's number.
    pub database: u32,
    /// How to encrypt.
    pub tls: Option<Tls>,
}
