//! One user of each client, who go through a staged fault side by side.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::join_all;
use tenure::{ErrorKind, Guard, Locks, Result};
use tenure_testbed::{RedisServer, wait_for};

use crate::clients::{CLIENTS, Client};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Ample for a slow machine, and too short for the default lease to run out.
pub(crate) const SOON: Duration = Duration::from_secs(15);

pub(crate) struct User {
    pub(crate) client: Client,
    pub(crate) locks: Locks,
    /// Shares nothing with `locks` but the servers.
    pub(crate) rival: Locks,
}

pub(crate) struct Users(Vec<User>);

impl Users {
    pub(crate) async fn connect(url: &str) -> Self {
        Self::new(async |client| tenure::connect(client.url(url)).await).await
    }

    pub(crate) async fn new(connect: impl AsyncFn(Client) -> Result<Locks>) -> Self {
        Self::with_rivals(async |client, _| connect(client).await).await
    }

    /// `connect` is told whether it is for the rival.
    pub(crate) async fn with_rivals(connect: impl AsyncFn(Client, bool) -> Result<Locks>) -> Self {
        let user = async |client| {
            let (locks, rival) =
                tokio::try_join!(connect(client, false), connect(client, true)).unwrap();
            User { client, locks, rival }
        };
        Self(join_all(CLIENTS.map(user)).await)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &User> {
        self.0.iter()
    }

    pub(crate) async fn each<T>(&self, step: impl AsyncFn(&User) -> T) -> Vec<T> {
        join_all(self.0.iter().map(|user| step(user))).await
    }

    /// Like [`each`](Self::each), with what an earlier step gave each user.
    pub(crate) async fn each_with<T>(&self, items: Vec<T>, step: impl AsyncFn(&User, T)) {
        join_all(self.0.iter().zip(items).map(|(user, item)| step(user, item))).await;
    }
}

impl User {
    /// A name that the other user does not use.
    pub(crate) fn name(&self, stem: &str) -> String {
        format!("{stem}:{}", self.client)
    }

    pub(crate) async fn take(&self, stem: &str) -> Guard {
        self.locks.lock(self.name(stem)).timeout(SOON).await.unwrap()
    }

    /// Fails unless a second passes with neither a grant nor the answer that the lock is busy.
    pub(crate) async fn assert_no_grant(&self, stem: &str) {
        assert_unavailable(self.locks.lock(self.name(stem)).timeout(SECOND).await, "");
    }

    /// Fails unless the servers still keep the lock for `guard`, and pass it on in good order.
    pub(crate) async fn assert_still_holds(&self, guard: Guard) {
        let (name, fence) = (guard.name().to_owned(), guard.fence());
        guard.extend(2 * SOON).await.unwrap();
        assert!(self.rival.try_lock(&name).await.unwrap().is_none(), "{name} has two holders");
        guard.release().await.unwrap();
        assert!(self.rival.lock(&name).timeout(SOON).await.unwrap().fence() > fence, "{name}");
    }
}

pub(crate) fn key(name: &str) -> String {
    format!("lock:{name}")
}

pub(crate) fn has_lock(server: &RedisServer, name: &str) -> bool {
    server.query(&["EXISTS", &key(name)])
}

/// A Sentinel that changes a server's role also cuts its connections, so it may take a second try.
pub(crate) fn is_primary(server: &RedisServer) -> bool {
    let ask = || server.try_query::<String>(&["INFO", "replication"]).ok();
    wait_for("the server tells its role", ask).contains("role:master")
}

/// A counter of `INFO`, such as `cmdstat_wait` or `errorstat_ASK`.
pub(crate) fn tally(server: &RedisServer, counter: &str) -> u64 {
    let info: redis::InfoDict = server.query(&["INFO", "all"]);
    let facts = info.get::<String>(counter);
    facts.map_or(0, |facts| facts.split(['=', ',']).nth(1).unwrap().parse().unwrap())
}

#[track_caller]
pub(crate) fn assert_unavailable<T: Debug>(result: Result<T>, says: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(error.to_string().contains(says), "{error:?} should say {says:?}");
}
