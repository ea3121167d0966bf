//! The store's methods, as statements. Keys and data go into them as hex digits, so no text of a user's does.

use std::fmt::{Display, Write as _};
use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgRow};
use sqlx::{PgPool, Row};
use tenure_core::{Error, ErrorKind, Result};
use tenure_store::{Answer, ClientId, Record, Reply, Request, Store, Wakes, Write, async_trait};
use tokio::time::timeout;

use crate::connections::Connections;

/// How long a listening connection is left silent before it is tested, and how long that may take.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_LIMIT: Duration = Duration::from_secs(2);

/// The table `tenure_locks` of a PostgreSQL database, for a [`StoreBackend`](tenure_store::StoreBackend).
///
/// It makes connections of its own: two for all its locks, and one more to hear of releases.
///
/// ```no_run
/// use tenure_backend_postgres::PostgresStore;
/// use tenure_store::StoreBackend;
///
/// # async fn example(pool: sqlx::PgPool) -> tenure_core::Result<()> {
/// let locks = tenure_core::Locks::new(StoreBackend::connect(PostgresStore::from_pool(&pool)).await?);
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("PostgresStore({})", _0.address())]
pub struct PostgresStore(Connections);

impl PostgresStore {
    /// It connects when it is first used.
    pub fn new(options: PgConnectOptions) -> Self {
        Self(Connections::new(options))
    }

    /// With the pool's options. It takes none of the pool's connections, so a busy pool loses no lock.
    pub fn from_pool(pool: &PgPool) -> Self {
        Self::new(PgConnectOptions::clone(&pool.connect_options()))
    }

    async fn names(&self, condition: String, limit: usize) -> Result<Vec<String>> {
        let sql =
            format!("SELECT encode(name, 'hex') FROM tenure_locks WHERE {condition} LIMIT {limit}");
        Ok(self.0.query(sql).await?.iter().filter_map(|row| key(row.try_get(0).ok()?)).collect())
    }
}

/// From a URL as sqlx reads it, with the `PG*` variables for what it leaves out.
impl FromStr for PostgresStore {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let invalid = |error| Error::new(ErrorKind::InvalidInput, format!("bad URL: {error}"));
        url.parse().map(Self::new).map_err(invalid)
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn exchange(&self, requests: &[Request]) -> Result<Reply> {
        let bytes = |bytes: &[u8]| format!(r"\\x{}", hex::encode(bytes));
        let writes = || requests.iter().map(|request| request.write.as_ref());
        let numbers =
            |number: fn(&Write) -> Option<i64>| array(writes().map(|write| number(write?)));
        let channels =
            |write: &Write| Vec::from_iter(write.wake.iter().copied().map(channel)).join(" ");
        let arguments = [
            array(requests.iter().map(|request| Some(bytes(request.key.as_bytes())))),
            numbers(|write| write.expected),
            numbers(|write| Some(write.version)),
            array(writes().map(|write| write?.data.as_deref().map(bytes))),
            numbers(|write| Some(write.window.start.as_micros() as i64)),
            numbers(|write| Some(write.window.end.as_micros() as i64)),
            numbers(|write| Some(write.expires.as_micros() as i64)),
            array(writes().map(|write| write.filter(|it| !it.wake.is_empty()).map(channels))),
        ];
        let rows =
            self.0.query(format!("SELECT * FROM tenure_exchange({})", arguments.join(","))).await?;
        reply(&rows).map_err(Error::unavailable)
    }

    async fn expired(&self, limit: usize) -> Result<Vec<String>> {
        self.names("expires < date_part('epoch', now()) * 1e6".into(), limit).await
    }

    fn can_list(&self) -> bool {
        true
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let (prefix, after) = (hex::encode(prefix), hex::encode(after));
        // No text has the byte ff.
        let range =
            format!(r"name >= $$\x{prefix}$$ AND name < $$\x{prefix}ff$$ AND name > $$\x{after}$$");
        self.names(format!("{range} ORDER BY name"), limit).await
    }

    /// A pooler in transaction mode accepts `LISTEN` and delivers nothing, so it sends itself a probe first.
    async fn listen(&self, wakes: &Wakes) -> Result<()> {
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = pool.connect_lazy_with(self.0.options.clone());
        let mut listener = PgListener::connect_with(&pool).await.map_err(Error::unavailable)?;
        listener.eager_reconnect(false);
        let channel = channel(wakes.client());
        listener.listen(&channel).await.map_err(Error::unavailable)?;

        let (mut has_heard, mut is_probing) = (false, true);
        loop {
            if is_probing {
                let probe = timeout(PROBE_LIMIT, self.0.query(format!("NOTIFY {channel}")));
                probe.await.map_err(Error::unavailable)??;
            }
            match timeout(
                if is_probing { PROBE_LIMIT } else { PROBE_INTERVAL },
                listener.try_recv(),
            )
            .await
            {
                Ok(Ok(Some(notification))) => {
                    (has_heard, is_probing) = (true, false);
                    match key(notification.payload()).filter(|key| !key.is_empty()) {
                        Some(key) => wakes.wake(&key),
                        None => wakes.ready(),
                    }
                }
                Err(_) if !is_probing => is_probing = true,
                Err(_) if !has_heard => return Ok(()),
                _ => return Err(Error::unavailable("the listening connection is lost")),
            }
        }
    }
}

fn channel(client: ClientId) -> String {
    format!("tenure_{client:x}")
}

fn key(digits: &str) -> Option<String> {
    String::from_utf8(hex::decode(digits).ok()?).ok()
}

/// As a literal. Dollar quotes read the same under any `standard_conforming_strings`.
fn array(elements: impl Iterator<Item = Option<impl Display>>) -> String {
    let mut text = String::from("$${");
    for element in elements {
        _ = match element {
            Some(element) => write!(text, "{element},"),
            None => write!(text, "NULL,"),
        };
    }
    format!("{}}}$$", text.trim_end_matches(','))
}

fn reply(rows: &[PgRow]) -> Result<Reply, sqlx::error::BoxDynError> {
    let time = |row: &PgRow| row.try_get(2).map(|micros: i64| Duration::from_micros(micros as u64));
    let answer = |row: &PgRow| -> Result<_, sqlx::error::BoxDynError> {
        Ok(match (row.try_get(0)?, row.try_get(1)?) {
            (true, Some(version)) => Answer::Written(version),
            (false, Some(version)) => {
                let data = hex::decode(row.try_get::<&str, _>(3)?)?;
                Answer::Found(Some(Record { version, written: time(row)?, data }))
            }
            (_, None) => Answer::Found(None),
        })
    };
    let (first, rest) = rows.split_first().ok_or("tenure_exchange gave no rows")?;
    Ok(Reply { time: time(first)?, answers: rest.iter().map(answer).collect::<Result<_, _>>()? })
}
