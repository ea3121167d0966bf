//! One fred client as one connection.

use std::sync::Arc;

use fred::error::ErrorKind;
use fred::prelude::{Client, ClientLike, EventInterface, PubsubInterface, Value};
use fred::types::{ClusterHash, CustomCommand, Resp3Frame};
use futures_util::future::{BoxFuture, Shared, try_join_all};
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use tenure_core::Error;
use tenure_redis_common::transport::{
    Bytes, Command, Connection, Reply, Subscription, TransportError,
};
use tokio::sync::broadcast::error::RecvError;
use tokio::task::{AbortHandle, coop};

type Result<T, E = TransportError> = std::result::Result<T, E>;

pub(crate) struct FredConnection {
    client: Client,
    /// fred's task for this client. Without a reconnect policy, it ends when the connection does.
    router: AbortHandle,
    ended: Shared<BoxFuture<'static, fred::error::Error>>,
}

impl FredConnection {
    pub(crate) async fn open(client: Client) -> Result<Self> {
        let handle = client.connect();
        let router = handle.abort_handle();
        let ended = handle.map(|end| match end {
            Ok(Err(error)) => error,
            _ => fred::error::Error::new(ErrorKind::Canceled, "the connection was closed"),
        });
        let connection = Self { client, router, ended: ended.boxed().shared() };
        match connection.ping().await? {
            Reply::Error(reply) => Err(TransportError::Refused(reply)),
            _ => Ok(connection),
        }
    }

    pub(crate) async fn subscribe(self, channel: &str) -> Result<Subscription> {
        let messages = stream::unfold(self.client.message_rx(), async |mut messages| {
            loop {
                match messages.recv().await {
                    Ok(message) => {
                        return Some((message.value.into_bytes().unwrap_or_default(), messages));
                    }
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        let (client, channel) = (self.client.clone(), channel.to_owned());
        self.unless_ended(async move { client.subscribe(channel).await }).await?;
        // `subscribe` returns before the server has it, and fred may drop a refusal. A connection
        // that is subscribed answers `PING` with an array.
        if !matches!(self.ping().await?, Reply::Array(_)) {
            return Err(TransportError::Refused("NOPERM the subscription was refused".into()));
        }
        let (messages, connection) = (messages.take_until(self.broken()).boxed(), Arc::new(self));
        Ok(Subscription {
            messages,
            ping: Box::new(move || {
                connection.ping().map_ok(drop).map_err(TransportError::into_error).boxed()
            }),
        })
    }

    fn ping(&self) -> BoxFuture<'static, Result<Reply>> {
        let client = self.client.clone();
        self.unless_ended(async move { call(&client, "PING", Vec::new()).await })
    }

    /// A command that is sent after the router has ended is never answered.
    fn unless_ended<T>(
        &self,
        request: impl Future<Output = Result<T, fred::error::Error>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let ended = self.ended.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                answer = request => answer.map_err(failure),
                error = ended => Err(failure(error)),
            }
        })
    }
}

impl Drop for FredConnection {
    fn drop(&mut self) {
        self.close();
    }
}

impl Connection for FredConnection {
    fn send(&self, mut commands: Vec<Command>) -> BoxFuture<'static, Result<Vec<Reply>>> {
        let client = self.client.clone();
        self.unless_ended(async move {
            if commands.len() == 1
                && let Some(command) = commands.pop()
            {
                return Ok(vec![send(&client, command).await?]);
            }
            // Each is queued at its first poll, and they are polled in order.
            coop::unconstrained(try_join_all(
                commands.into_iter().map(|command| send(&client, command)),
            ))
            .await
        })
    }

    fn broken(&self) -> BoxFuture<'static, ()> {
        self.ended.clone().map(drop).boxed()
    }

    fn close(&self) {
        self.router.abort();
    }
}

/// fred has one kind for all that the network does, and the server's own words in these two.
fn failure(error: fred::error::Error) -> TransportError {
    match error.kind() {
        ErrorKind::IO | ErrorKind::Canceled => TransportError::Closed(Error::unavailable(error)),
        ErrorKind::Auth | ErrorKind::Unknown => TransportError::Refused(error.details().to_owned()),
        _ => Error::unavailable(error).into(),
    }
}

async fn send(client: &Client, command: Command) -> Result<Reply, fred::error::Error> {
    call(client, command.name(), command.into_args()).await
}

async fn call(
    client: &Client,
    name: &'static str,
    args: Vec<Bytes>,
) -> Result<Reply, fred::error::Error> {
    let name = CustomCommand::new_static(name, ClusterHash::Random, false);
    client.custom_raw(name, args.into_iter().map(Value::Bytes).collect()).await.map(reply)
}

fn reply(frame: Resp3Frame) -> Reply {
    match frame {
        Resp3Frame::Number { data, .. } => Reply::Int(data),
        Resp3Frame::BlobString { data, .. } | Resp3Frame::SimpleString { data, .. } => {
            Reply::Bytes(data)
        }
        Resp3Frame::Array { data, .. } => Reply::Array(data.into_iter().map(reply).collect()),
        Resp3Frame::SimpleError { data, .. } => Reply::Error(data.to_string()),
        _ => Reply::Nil,
    }
}
