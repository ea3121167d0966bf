//! The way to one primary: group commit, confirmation by replicas, and reconnecting.
//!
//! Operations that are ready together go to the node's task, which sends them as one script call. A
//! lone operation on an idle connection is sent by its caller, which saves two hops between tasks.

mod batch;
mod connector;
mod dialer;
mod flights;
mod replicas;
mod sender;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tenure_core::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::batch::Pipeline;
use self::connector::Connector;
use self::session::Session;
use crate::context::Context;
use crate::operation::{Effect, Operation};
use crate::options::USUAL_GRACE;
use crate::settings::Address;
use crate::topology::ReplicaReport;
use crate::transport::{Reply, Task};
use crate::witness::{Wait, Witness};

pub(crate) struct Node {
    pub(crate) address: Address,
    inbox: mpsc::UnboundedSender<Job>,
    shard: Arc<Mutex<Shard>>,
    traffic: Arc<Traffic>,
    task: Task,
}

/// What callers and the node's task know of each other.
#[derive(Default)]
struct Traffic {
    /// Operations that have no reply yet.
    pending: AtomicUsize,
    /// There has been an operation since the last tick.
    was_used: AtomicBool,
    /// Operations have been coming together, so the next is unlikely to be alone.
    is_crowded: AtomicBool,
    session: Mutex<Option<Arc<Session>>>,
}

/// What the topology last said of a primary.
#[derive(Default)]
pub(crate) struct Shard {
    /// `None` if it serves no slot that a lock can be in.
    pub(crate) witness: Option<Arc<Witness>>,
    pub(crate) replicas: Option<ReplicaReport>,
}

struct Job {
    operation: Operation,
    caller: Caller,
}

type Caller = oneshot::Sender<Result<Reply>>;

impl Node {
    /// It connects at once, and stays connected.
    pub(crate) fn spawn(context: &Arc<Context>, address: &Address, shard: Shard) -> Arc<Self> {
        let (inbox, jobs) = mpsc::unbounded_channel();
        let (shard, traffic) = (Arc::new(Mutex::new(shard)), Arc::<Traffic>::default());
        let task = Task::spawn(Connector::new(context, address, &shard, jobs, &traffic).run());
        Arc::new(Self { address: address.clone(), inbox, shard, traffic, task })
    }

    pub(crate) fn update(&self, mut news: Shard) {
        let mut shard = self.shard.lock();
        // A majority is not asked each time, and its word runs out by itself.
        if let Some((new, old)) = news.replicas.as_mut().zip(shard.replicas) {
            new.vouched = new.vouched.or(old.vouched);
        }
        *shard = news;
    }

    /// When a short grace ends, or else now. Fails if it is unfit.
    pub(crate) fn ready_at(&self) -> Result<Instant> {
        let now = Instant::now();
        let Some(session) = self.traffic.session.lock().clone() else { return Ok(now) };
        match (&session.unfit, session.witness_wait(now)) {
            (Some(error), _) => Err(self.named(error.clone())),
            // The usual one can seem longer, as the server's clock is known only roughly.
            (_, Some(Wait::Grace(left))) if left < 2 * USUAL_GRACE => Ok(now + left),
            _ => Ok(now),
        }
    }

    /// Whether renewals may have to wait for replicas, on a server that may just have lost its locks.
    pub(crate) fn should_check_before_renewing(&self) -> bool {
        let session = self.traffic.session.lock().clone();
        session
            .is_none_or(|session| session.has_replicas() && session.wait(Instant::now()).is_some())
    }

    /// Whether its task is gone, with the runtime that it ran on or by [`retire`](Self::retire).
    pub(crate) fn has_ended(&self) -> bool {
        self.inbox.is_closed()
    }

    /// Closes the connections and fails what is pending.
    pub(crate) fn retire(&self) {
        self.task.abort();
    }

    pub(crate) async fn send(&self, operation: Operation) -> Result<Reply> {
        let pending = Pending::enter(&self.traffic);
        // Renewals go through the task, which watches how long they take.
        let may_go_alone = pending.is_only && !matches!(operation.effect, Effect::Renews(_));
        let reply = match may_go_alone.then(|| self.traffic.idle_session()).flatten() {
            Some(session) => send_alone(&session, operation).await,
            None => {
                let (caller, reply) = oneshot::channel();
                let _ = self.inbox.send(Job { operation, caller });
                reply.await.unwrap_or_else(|_| Err(Error::unavailable("the connection was lost")))
            }
        };
        reply.map_err(|error| self.named(error))
    }

    fn named(&self, error: Error) -> Error {
        error.context(format_args!("Redis at {}", self.address))
    }
}

async fn send_alone(session: &Session, operation: Operation) -> Result<Reply> {
    let now = Instant::now();
    if operation.effect == Effect::Takes
        && let Some(refusal) = session.refusal(now)
    {
        return Err(refusal);
    }
    let effect = operation.effect;
    let Pipeline { commands, shape } = Pipeline::new(session, &[operation], now);
    let (mut results, objections) = shape.split(session, session.main.send(commands).await?, None);
    objections.apply(effect, results.next().unwrap_or(Ok(Reply::Nil)))
}

impl Traffic {
    /// The session, if a caller may use it by itself.
    fn idle_session(&self) -> Option<Arc<Session>> {
        if self.is_crowded.load(Ordering::Relaxed) {
            return None;
        }
        self.session.lock().clone().filter(|session| !session.has_replicas())
    }
}

struct Pending<'a> {
    traffic: &'a Traffic,
    is_only: bool,
}

impl<'a> Pending<'a> {
    fn enter(traffic: &'a Traffic) -> Self {
        // Read first, as a write would take the cache line from the other threads every time.
        if !traffic.was_used.load(Ordering::Relaxed) {
            traffic.was_used.store(true, Ordering::Relaxed);
        }
        Self { traffic, is_only: traffic.pending.fetch_add(1, Ordering::Relaxed) == 0 }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.traffic.pending.fetch_sub(1, Ordering::Relaxed);
    }
}
