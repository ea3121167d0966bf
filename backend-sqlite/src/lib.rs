//! tenure's locks in an SQLite file, for the processes of one machine.
//!
//! Applications get this as `tenure::sqlite`.
#![cfg(unix)]
#![forbid(unsafe_code)]

mod clock;
mod database;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_core::{Error, ErrorKind, Result};
use tenure_store::{Reply, Request, Store, async_trait};
use url::Url;

use self::database::Database;

/// An SQLite file on a local disk, for a [`StoreBackend`](tenure_store::StoreBackend).
///
/// ```no_run
/// use tenure_backend_sqlite::SqliteStore;
/// use tenure_store::StoreBackend;
///
/// # async fn example() -> tenure_core::Result<()> {
/// let store = SqliteStore::new("/var/lib/app/locks.db")?;
/// let locks = tenure_core::Locks::new(StoreBackend::connect(store).await?);
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("SqliteStore({path:?})")]
pub struct SqliteStore {
    path: Arc<PathBuf>,
    database: Arc<Mutex<Option<Database>>>,
}

impl SqliteStore {
    /// The file is created when it is first used. Its directory must exist.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a relative path, which would give each working directory
    /// locks of its own.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        let path = Arc::new(path.into());
        if !path.is_absolute() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the path of an SQLite file must be absolute",
            ));
        }
        Ok(Self { path, database: Arc::default() })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, database) = (self.path.clone(), self.database.clone());
        let blocking = move || {
            let mut database = database.lock();
            // Otherwise this process would go on with a deleted file, and exclude nobody who came later.
            let open = match database.take().filter(|open| open.is_at(&path)) {
                Some(open) => open,
                None => Database::open(&path).map_err(Error::without_effect)?,
            };
            // A transaction that fails is rolled back.
            work(database.insert(open)).map_err(|error| Error::unavailable(error).without_effect())
        };
        let result = tokio::task::spawn_blocking(blocking).await.map_err(Error::unavailable)?;
        result.map_err(|error| error.context(format_args!("SQLite at {:?}", self.path)))
    }
}

/// From `sqlite:///absolute/path`.
impl FromStr for SqliteStore {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| url.query().or(url.fragment()).is_none());
        let path = url.filter(|url| url.host().is_none()).and_then(|url| url.to_file_path().ok());
        let message = "bad URL: write sqlite:///absolute/path, with three slashes and no options";
        Self::new(path.ok_or_else(|| Error::new(ErrorKind::InvalidInput, message))?)
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn exchange(&self, requests: &[Request]) -> Result<Reply> {
        let requests = requests.to_vec();
        self.run(move |database| database.exchange(&requests)).await
    }

    async fn expired(&self, limit: usize) -> Result<Vec<String>> {
        self.run(move |database| database.expired(limit)).await
    }

    fn can_list(&self) -> bool {
        true
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let (prefix, after) = (prefix.to_owned(), after.to_owned());
        self.run(move |database| database.list(&prefix, &after, limit)).await
    }
}
