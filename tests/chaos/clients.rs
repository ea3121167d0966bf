//! The two Redis clients.

use std::fmt;

use serde::{Deserialize, Serialize};
use tenure::fred::FredBackend;
use tenure::redis_rs::RedisRsBackend;
use tenure::{Locks, Result};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(crate) enum Client {
    RedisRs,
    Fred,
}

pub(crate) const CLIENTS: [Client; 2] = [Client::RedisRs, Client::Fred];

impl Client {
    /// `url`, with the option that chooses this client.
    pub(crate) fn url(self, url: &str) -> String {
        format!("{url}{}client={self}", if url.contains('?') { '&' } else { '?' })
    }

    /// More than one URL make a quorum.
    pub(crate) async fn connect(self, urls: &[String]) -> Result<Locks> {
        match urls {
            [url] if !url.starts_with("redis") => tenure::connect(url).await,
            [url] => tenure::connect(self.url(url)).await,
            _ => self.quorum(urls).await,
        }
    }

    /// It connects when it is first used.
    pub(crate) fn lazy(self, url: &str) -> Locks {
        let settings = url.parse().unwrap();
        match self {
            Self::RedisRs => Locks::new(RedisRsBackend::lazy(settings).unwrap()),
            Self::Fred => Locks::new(FredBackend::lazy(settings).unwrap()),
        }
    }

    pub(crate) async fn quorum(self, urls: &[String]) -> Result<Locks> {
        tenure::connect_quorum(urls.iter().map(|url| self.url(url))).await
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RedisRs => "redis-rs",
            Self::Fred => "fred",
        })
    }
}
