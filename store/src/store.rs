//! What a store implements.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tenure_core::backend::async_trait;
use tenure_core::{Error, ErrorKind, Result};
use tokio::sync::mpsc::WeakUnboundedSender;

use crate::worker::Message;

/// A place that keeps records by key, and changes one only if its version is as expected.
///
/// A key is any text of up to 1,024 bytes, compared byte for byte. Times are by the store's own clock, since
/// any origin. The methods run on the library's thread, so they must not block. One that takes over 4 s is
/// dropped.
#[allow(unused_variables)]
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reads or writes each key, and tells the time. The keys differ and are in order. There may be none.
    ///
    /// Each request is atomic, and does what [`Request::apply`] does. The batch need not be atomic. A write must be durable before anyone sees it. Mark an
    /// error [`without_effect`](Error::without_effect) if no write can have happened.
    async fn exchange(&self, requests: &[Request]) -> Result<Reply>;

    /// Up to `limit` keys whose [`Record::expires`] has passed. The backend then deletes their records.
    async fn expired(&self, limit: usize) -> Result<Vec<String>>;

    /// Whether [`list`](Self::list) is implemented.
    fn can_list(&self) -> bool {
        false
    }

    /// The first `limit` keys, in order, that start with `prefix` and come after `after`.
    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        Err(Error::new(ErrorKind::Unsupported, "this store cannot list its keys"))
    }

    /// Passes on the [`Write::wake`]s for one client, for as long as it can. After an error it is called again.
    /// Without it, waiters poll.
    async fn listen(&self, wakes: &Wakes) -> Result<()> {
        Ok(())
    }
}

/// Tells one [`StoreBackend`](crate::StoreBackend) from all others. It is below 2<sup>63</sup>.
pub type ClientId = u64;

/// One part of [`Store::exchange`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Which record.
    pub key: Arc<str>,
    /// Without one, it is a read.
    pub write: Option<Write>,
}

/// A change to a record. It wins if the record has the `expected` version and is not reserved for another client,
/// and the time is in the `window`.
#[derive(Clone, derive_more::Debug)]
#[non_exhaustive]
pub struct Write {
    /// Whose it is.
    pub client: ClientId,
    /// `None` expects that there is no record.
    pub expected: Option<i64>,
    /// When it is valid.
    pub window: Range<Duration>,
    /// The new version, which is above `expected`. If there was no record, the store must go above every
    /// version that the key has ever had, and decide on that only once the write has won. A deletion's counts too.
    pub version: i64,
    /// `None` deletes the record.
    #[debug(skip)]
    pub data: Option<Vec<u8>>,
    /// When the record is of no more use.
    pub expires: Duration,
    /// If it loses to a record that is not reserved, it reserves that for this long. So a distant client gets its
    /// turn among near ones.
    pub reserve: Option<Duration>,
    /// The clients to tell of this key if the write wins.
    pub wake: Vec<ClientId>,
}

/// What a store keeps for a key.
#[derive(Clone, derive_more::Debug, Eq, PartialEq)]
pub struct Record {
    /// Of the last write.
    pub version: i64,
    /// The [`Reply::time`] of that write.
    pub written: Duration,
    /// From that write.
    pub expires: Duration,
    /// From that write.
    #[debug(skip)]
    pub data: Vec<u8>,
    /// The only client that may write it, and until when. A write ends that.
    pub reserved: Option<(ClientId, Duration)>,
}

impl Request {
    /// Does all that it asks to `record`, for a store that can read and then write a key with nobody in between.
    ///
    /// `highest_deleted` is one number for the whole store, which must be kept with the records.
    pub fn apply(
        &self,
        record: &mut Option<Record>,
        time: Duration,
        highest_deleted: &mut i64,
    ) -> Answer {
        let Some(write) = &self.write else { return Answer::Found(record.clone()) };
        let reserver = record.as_ref().and_then(|it| it.reserver(time));
        if record.as_ref().map(|it| it.version) != write.expected
            || reserver.is_some_and(|client| client != write.client)
            || !write.window.contains(&time)
        {
            if let (Some(record), None, Some(reserve)) = (record.as_mut(), reserver, write.reserve)
            {
                record.reserved = Some((write.client, time + reserve));
            }
            return Answer::Found(record.clone());
        }
        let version = write.version.max(if record.is_none() { *highest_deleted + 1 } else { 0 });
        let written =
            |data| Record { version, written: time, expires: write.expires, data, reserved: None };
        *record = write.data.clone().map(written);
        if record.is_none() {
            *highest_deleted = version.max(*highest_deleted);
        }
        Answer::Written(version)
    }
}

impl Record {
    fn reserver(&self, time: Duration) -> Option<ClientId> {
        self.reserved.filter(|(_, until)| time < *until).map(|(client, _)| client)
    }
}

/// The result of [`Store::exchange`].
#[derive(Clone, Debug)]
pub struct Reply {
    /// Read once during the call. Every write is judged by it.
    pub time: Duration,
    /// In the order of the requests.
    pub answers: Vec<Answer>,
}

/// The result of one [`Request`].
#[derive(Clone, Debug)]
pub enum Answer {
    /// The write won, with this version.
    Written(i64),
    /// It was a read, or the write lost. This is the record, as it was at some time during the call.
    Found(Option<Record>),
}

/// Where [`Store::listen`] reports.
#[derive(Debug)]
pub struct Wakes {
    pub(crate) client: ClientId,
    pub(crate) worker: WeakUnboundedSender<Message>,
}

impl Wakes {
    /// Whose wakes these are.
    pub fn client(&self) -> ClientId {
        self.client
    }

    /// Says that no wake will be missed from now on, so that waiters stop polling.
    pub fn ready(&self) {
        self.send(Message::Listening(true));
    }

    /// Says that another client has written this key.
    pub fn wake(&self, key: &str) {
        self.send(Message::Wake(key.into()));
    }

    pub(crate) fn send(&self, message: Message) {
        self.worker.upgrade().map(|worker| worker.send(message));
    }
}
