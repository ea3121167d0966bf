//! A backend on a simulated SQL database: sound, or with one [`Mistake`].

mod mistake;
mod tables;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenure_core::backend::{
    Capabilities, Capability, Claim, Force, Page, Place, Token, Turn, async_trait,
};
use tenure_core::{DistributedLock, Error, LockInfo, Result};
use tokio::time::{Instant, sleep};

pub(crate) use mistake::Mistake;
use tables::{Rows, Time, Transaction};

const ROUND_TRIP: Duration = Duration::from_millis(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const PAGE_SIZE: usize = 50;

/// A database server, whose clock is tokio's.
#[derive(Clone)]
pub(crate) struct Database {
    tables: Arc<Mutex<Tables>>,
    started: Instant,
    mistake: Option<Mistake>,
}

impl Database {
    /// An empty database, whose clients all make `mistake`.
    pub(crate) fn new(mistake: Option<Mistake>) -> Self {
        Self { tables: Arc::default(), started: Instant::now(), mistake }
    }

    /// A new client.
    pub(crate) fn connect(&self) -> Connection {
        Connection { database: self.clone(), is_reachable: true }
    }

    /// A client whose every statement fails.
    pub(crate) fn unreachable(&self) -> Connection {
        Connection { database: self.clone(), is_reachable: false }
    }
}

#[derive(Default)]
struct Tables {
    locks: BTreeMap<String, Rows>,
    /// The highest fence of any name that was swept. A new row counts on from here.
    swept_fence: i64,
    last_arrival: u64,
    next_sweep: Time,
}

impl Tables {
    fn sweep(&mut self, now: Time, mistake: Option<Mistake>) {
        self.next_sweep = now + SWEEP_INTERVAL;
        for (_, rows) in self.locks.extract_if(.., |_, rows| !rows.sweep(now)) {
            if mistake != Some(Mistake::SweeperForgetsFences) {
                self.swept_fence = self.swept_fence.max(rows.last_fence);
            }
        }
    }
}

/// A client of a [`Database`].
#[derive(Clone)]
pub(crate) struct Connection {
    database: Database,
    is_reachable: bool,
}

impl Connection {
    fn makes(&self, mistake: Mistake) -> bool {
        self.database.mistake == Some(mistake)
    }

    /// What the name column's index compares.
    fn key(&self, name: &str) -> String {
        match self.database.mistake {
            Some(Mistake::CaseInsensitiveNames) => name.to_lowercase(),
            Some(Mistake::NamesCutAt255) => name.chars().take(255).collect(),
            _ => name.into(),
        }
    }

    /// One atomic round trip. The sweeper runs first if it is due.
    async fn statement<T>(&self, run: impl FnOnce(&mut Tables, Time) -> T) -> Result<T> {
        sleep(ROUND_TRIP).await;
        if !self.is_reachable {
            let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
            return Err(Error::unavailable(refused).without_effect());
        }
        let mut tables = self.database.tables.lock().expect("no statement panics");
        let now = self.database.started.elapsed();
        if now >= tables.next_sweep {
            tables.sweep(now, self.database.mistake);
        }
        Ok(run(&mut tables, now))
    }

    /// One atomic round trip on the rows of `name`.
    async fn transaction<T>(
        &self,
        name: &str,
        run: impl FnOnce(&mut Transaction) -> T,
    ) -> Result<T> {
        self.statement(|Tables { locks, swept_fence, last_arrival, .. }, now| {
            let rows = locks.entry(self.key(name)).or_insert_with(|| Rows::new(name, *swept_fence));
            run(&mut Transaction { rows, last_arrival, now, mistake: self.database.mistake })
        })
        .await
    }

    /// The fence of a grant that was made without a lock on the name's row.
    async fn unguarded_grant(&self, claim: &Claim) -> Result<Option<i64>> {
        let is_new = |tables: &mut Tables, _| !tables.locks.contains_key(&*claim.name);
        if self.makes(Mistake::NoRowToLock) && self.statement(is_new).await? {
            return self.transaction(&claim.name, |tx| Some(tx.grant(claim, None))).await;
        }
        Ok(None)
    }

    /// A fence that was drawn ahead of the grant.
    async fn early_fence(&self, claim: &Claim) -> Result<Option<i64>> {
        if self.makes(Mistake::FenceDrawnEarly) {
            return self.transaction(&claim.name, |tx| Some(tx.draw_fence(claim))).await;
        }
        Ok(None)
    }

    fn has_prefix(&self, key: &str, prefix: &str) -> bool {
        if self.makes(Mistake::UnescapedLike) {
            let mut key = key.chars();
            return prefix
                .chars()
                .all(|want| key.next().is_some_and(|got| want == got || want == '_'));
        }
        key.starts_with(prefix)
    }
}

#[async_trait]
impl DistributedLock for Connection {
    fn capabilities(&self) -> Capabilities {
        use Capability::*;
        let modes = [Fair, Shared, Permits, TokioClock];
        let methods = [MinHold, HandOver, Restore, Inspect, List, ForceRelease];
        modes.into_iter().chain(methods).collect()
    }

    async fn try_acquire(&self, claim: &Claim) -> Result<Option<i64>> {
        if let Some(fence) = self.unguarded_grant(claim).await? {
            return Ok(Some(fence));
        }
        let fence = self.early_fence(claim).await?;
        self.transaction(&claim.name, |tx| tx.try_acquire(claim, fence)).await
    }

    async fn enqueue(&self, claim: &Claim, place: Place) -> Result<Turn> {
        if let Some(fence) = self.unguarded_grant(claim).await? {
            return Ok(Turn::Granted(fence));
        }
        let fence = self.early_fence(claim).await?;
        self.transaction(&claim.name, |tx| tx.enqueue(claim, place.arrival, fence)).await
    }

    async fn extend(&self, claim: &Claim) -> Result<bool> {
        if self.makes(Mistake::ExtendSavesWholeRow) {
            return match self.transaction(&claim.name, |tx| tx.load(claim)).await? {
                Some(row) => self.transaction(&claim.name, |tx| tx.save(claim, row)).await,
                None => Ok(false),
            };
        }
        self.transaction(&claim.name, |tx| tx.extend(claim)).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool> {
        match self.transaction(&claim.name, |tx| tx.release(claim)).await {
            Err(_) if self.makes(Mistake::ReleaseSwallowsErrors) => Ok(false),
            answer => answer,
        }
    }

    async fn hold_on(&self, claim: &Claim) -> Result<bool> {
        self.transaction(&claim.name, |tx| tx.hold_on(claim)).await
    }

    async fn swap_token(&self, claim: &Claim, old: Token) -> Result<bool> {
        self.transaction(&claim.name, |tx| tx.swap_token(claim, old)).await
    }

    async fn restore(&self, claim: &Claim, fence: i64) -> Result<bool> {
        self.transaction(&claim.name, |tx| tx.restore(claim, fence)).await
    }

    async fn force_release(&self, name: &str, force: Force) -> Result<bool> {
        self.transaction(name, |tx| tx.force_release(force)).await
    }

    async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        self.statement(|tables, now| tables.locks.get(&self.key(name))?.info(now)).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let prefix = self.key(prefix);
        let by_offset = self.makes(Mistake::OffsetPaging);
        let (offset, after) = match cursor {
            Some(cursor) if by_offset => (cursor.parse().unwrap_or(0), ""),
            cursor => (0, cursor.unwrap_or("")),
        };
        self.statement(|tables, now| {
            let held = tables.locks.iter().filter(|(key, rows)| {
                key.as_str() > after
                    && self.has_prefix(key, &prefix)
                    && rows.live(now).next().is_some()
            });
            let page: Vec<_> = held.skip(offset).take(PAGE_SIZE).collect();
            let next = page.get(PAGE_SIZE - 1).map(|(key, _)| {
                if by_offset { (offset + PAGE_SIZE).to_string() } else { key.to_string() }
            });
            Page { locks: page.iter().filter_map(|(_, rows)| rows.info(now)).collect(), next }
        })
        .await
    }
}
