//! What all the tasks of one backend share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::Duration;

use tenure_core::Result;
use tenure_core::backend::{Listeners, Token};
use tokio::sync::Notify;

use crate::keys::Keys;
use crate::settings::{Servers, Settings};
use crate::topology::Topology;
use crate::transport::Transport;

/// Under the limit of a request, so that the caller hears what did not answer.
pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(4);

pub(crate) struct Context {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) settings: Settings,
    pub(crate) keys: Keys,
    /// 16 hex digits that name this backend's channel.
    pub(crate) id: String,
    pub(crate) listeners: Listeners,
    pub(crate) topology: Topology,
    /// A primary seems to be gone or deposed, so the topology should be looked at now.
    pub(crate) trouble: Notify,
    /// The next look at the topology should ask a majority to vouch for the primaries.
    pub(crate) wants_vouching: AtomicBool,
    pub(crate) is_subscribed: AtomicBool,
    /// For warnings that are given once.
    pub(crate) first_session: Once,
}

impl Context {
    pub(crate) fn new(transport: Arc<dyn Transport>, settings: Settings) -> Result<Self> {
        settings.options.check()?;
        let is_cluster = matches!(settings.servers, Servers::Cluster(_));
        Ok(Self {
            keys: Keys::new(&settings.options.prefix, is_cluster)?,
            id: Token::random().to_string()[..16].to_owned(),
            listeners: Listeners::default(),
            topology: Topology::new(transport.clone(), &settings),
            trouble: Notify::new(),
            wants_vouching: AtomicBool::new(false),
            is_subscribed: AtomicBool::new(false),
            first_session: Once::new(),
            transport,
            settings,
        })
    }
}

/// The result of `step`, unless it takes longer than `limit`.
pub(crate) async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = || tenure_core::Error::unavailable(format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, step).await.unwrap_or_else(|_| Err(silence()))
}
