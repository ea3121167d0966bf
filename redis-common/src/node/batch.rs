//! Sending operations to a node.
//!
//! A batch goes out at once, from its caller's task. It first waits in an outbox for others to join it
//! only where that costs nothing, or saves much: when there is no session yet, when replicas are
//! confirming an earlier batch, or when single operations are crowding the connection.

use std::iter;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::smallvec;
use tenure_core::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::pipeline::Pipeline;
use super::session::Session;
use super::{Node, connection_lost, replicas};
use crate::Few;
use crate::operation::{Effect, Job};
use crate::transport::Reply;

/// One for each operation, in order.
type Replies = Few<Result<Reply>>;

/// To the task that will send the next merged batch, until that has begun to.
pub(super) type Outbox = Mutex<Option<mpsc::UnboundedSender<Posted>>>;

pub(super) struct Posted {
    operations: Few<Job>,
    since: Instant,
    caller: oneshot::Sender<Replies>,
}

impl Node {
    /// `confirms` says that the operations may have to wait for replicas.
    pub(crate) async fn send(self: &Arc<Self>, operations: &[Job], confirms: bool) -> Replies {
        let (since, fail) = (Instant::now(), |error| smallvec![Err(error); operations.len()]);
        match self.session() {
            Some(session) if session.is_silent(since) => {
                fail(Error::unavailable("it has stopped answering").without_effect())
            }
            Some(session)
                if !confirms && (operations.len() > 1 || session.main.in_flight() < 2) =>
            {
                exchange(&session, operations, since).await
            }
            _ => {
                let (caller, replies) = oneshot::channel();
                self.post(Posted { operations: operations.into(), since, caller }, confirms);
                replies.await.unwrap_or_else(|_| fail(connection_lost()))
            }
        }
    }

    fn post(self: &Arc<Self>, batch: Posted, confirms: bool) {
        let mut outbox = self.outboxes[usize::from(confirms)].lock();
        let open = outbox.take().filter(|open| !open.is_closed()).unwrap_or_else(|| {
            let (open, waiting) = mpsc::unbounded_channel();
            tokio::spawn(self.clone().merge(waiting, confirms));
            open
        });
        let _ = outbox.insert(open).send(batch);
    }

    /// Sends the batches whose callers still wait, as one.
    async fn merge(self: Arc<Self>, mut waiting: mpsc::UnboundedReceiver<Posted>, confirms: bool) {
        let _turn = if confirms { Some(self.confirming.lock().await) } else { None };
        let session = self.next_session().await;
        if !confirms {
            tokio::task::yield_now().await;
        }
        self.outboxes[usize::from(confirms)].lock().take();
        let (mut operations, mut callers, mut oldest) = (Vec::new(), Vec::new(), Instant::now());
        let batches = iter::from_fn(|| waiting.try_recv().ok());
        for batch in batches.filter(|batch| !batch.caller.is_closed()) {
            callers.push((batch.caller, batch.operations.len()));
            operations.extend(batch.operations);
            oldest = oldest.min(batch.since);
        }
        let replies: Replies = match session {
            Ok(session) => exchange(&session, &operations, oldest).await,
            Err(error) => smallvec![Err(error); operations.len()],
        };
        let mut replies = replies.into_iter();
        for (caller, count) in callers {
            let _ = caller.send(replies.by_ref().take(count).collect());
        }
    }
}

/// Sends one pipeline. Its callers have waited `since` then, and give up a fixed time after that.
async fn exchange(session: &Session, operations: &[Job], since: Instant) -> Replies {
    let now = Instant::now();
    let refusal = session.refusal(now);
    let refusal = |operation: &Job| refusal.clone().filter(|_| operation.effect() == Effect::Takes);
    let sent: Few<_> = operations.iter().filter(|operation| refusal(operation).is_none()).collect();
    session.note_sending(&sent);
    let (pipeline, commands) = Pipeline::new(session, &sent, since, now);
    let mut answers = match replicas::send(session, &sent, commands, now).await {
        Ok((replies, shortfall)) => Ok(pipeline.read(session, &sent, replies, shortfall)),
        Err(error) => Err(error),
    };
    let mut next =
        || answers.as_mut().map_err(|error| error.clone())?.next().unwrap_or(Ok(Reply::Nil));
    operations.iter().map(|operation| refusal(operation).map_or_else(&mut next, Err)).collect()
}
