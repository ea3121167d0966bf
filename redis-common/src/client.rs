//! Getting requests to the right servers, and their replies back.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all, select_ok};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tenure_core::backend::{Action, HEARTBEAT, REQUEST_LIMIT};
use tenure_core::{Error, Result};
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep_until, timeout};

use crate::context::{Context, despite_panics, within};
use crate::node::Node;
use crate::operation::{Effect, Encoded, Request, Resend, read_yes};
use crate::router::{Router, unserved};
use crate::script::{AGAIN, NO};
use crate::server_error::{Code, server_error};
use crate::transport::{Reply, Task};
use crate::{Few, subscriber};

/// Enough for a moved slot, a split one, and a server without the script, one after another.
const MOST_RESENDS: usize = 8;

pub(crate) struct Client {
    pub(crate) router: Arc<Router>,
    /// Follows the topology and listens for messages. Locked while it is started.
    background: tokio::sync::Mutex<Option<Task>>,
    /// Where that was first started.
    pub(crate) runtime: OnceLock<runtime::Id>,
}

/// Takes the reply to the request with this index.
pub(crate) type OnReply<'a> = dyn Fn(usize, Result<Reply>) + Sync + 'a;

/// A request, and what its replies so far say of how to send it.
struct Job<'a> {
    index: usize,
    request: Request<'a>,
    resend: Resend,
    resends: usize,
    redirect: Option<Arc<Node>>,
}

/// Jobs that can share a pipeline: they go to one node, and all or none may wait for its replicas.
struct Group<'a> {
    node: Arc<Node>,
    confirms: bool,
    jobs: Few<Job<'a>>,
    operations: Few<Encoded>,
}

impl Client {
    /// It connects when it is first used.
    pub(crate) fn new(context: Context) -> Self {
        let router = Arc::new(Router::new(context));
        Self { router, background: Default::default(), runtime: OnceLock::new() }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.router.context
    }

    /// Finds the primaries and starts the tasks, on the current runtime, unless they are running.
    pub(crate) async fn start(&self) -> Result<()> {
        let mut background = self.background.lock().await;
        if background.as_ref().is_none_or(Task::is_finished) {
            self.router.refresh().await?;
            self.runtime.get_or_init(|| Handle::current().id());
            let router = self.router.clone();
            *background = Some(Task::new(tokio::spawn(async move {
                let listen = despite_panics(|| subscriber::listen(&router));
                tokio::join!(despite_panics(|| router.follow()), listen);
            })));
        }
        Ok(())
    }

    /// Returns when a primary is ready for locks, and the others and the subscriber have had a moment.
    pub(crate) async fn connect(&self) -> Result<()> {
        let Context { keys, wants_messages, has_tried_subscribing, .. } = self.context();
        wants_messages.notify_one();
        let connecting = within(REQUEST_LIMIT, async {
            self.start().await?;
            let slots = self.router.witness_slots();
            if slots.is_empty() {
                return Err(unserved(keys.slot(keys.prefix().as_bytes())));
            }
            select_ok(slots.into_iter().map(|slot| Box::pin(self.probe(slot)))).await
        });
        let (ready, others) = connecting.await?;
        let others = join_all(others.into_iter().map(|probe| timeout(HEARTBEAT, probe)));
        let (_, others) =
            tokio::join!(timeout(HEARTBEAT, has_tried_subscribing.notified()), others);
        let ready = others.into_iter().flatten().flatten().fold(ready, Instant::max);
        if ready > Instant::now() {
            sleep_until(ready).await;
        }
        Ok(())
    }

    /// Makes sure that the primary of `slot` can hold locks, and returns when it will be ready to.
    async fn probe(&self, slot: u16) -> Result<Instant> {
        let reply = match self.send_one(Request::Probe(slot)).await {
            // A failover can take the connection away under it.
            Err(error) if error.may_have_had_effect() => self.send_one(Request::Probe(slot)).await,
            reply => reply,
        };
        read_yes(&reply?)?;
        self.router.node_for(slot).map_or(Ok(Instant::now()), |node| node.ready_at())
    }

    pub(crate) async fn send_one(&self, request: Request<'_>) -> Result<Reply> {
        let reply = Mutex::new(Ok(Reply::Nil));
        self.send([request], &|_, answer| *reply.lock() = answer).await;
        reply.into_inner()
    }

    /// Sends requests, and passes on each reply as it comes.
    pub(crate) async fn send<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
        on_reply: &OnReply<'_>,
    ) {
        let resend = Resend::default();
        let job = |(index, request)| Job { index, request, resend, resends: 0, redirect: None };
        let jobs = requests.into_iter().enumerate().map(job).collect();
        self.run(jobs, on_reply).await;
    }

    async fn run<'a>(&self, mut jobs: Few<Job<'a>>, on_reply: &OnReply<'_>) {
        while !jobs.is_empty() {
            let start =
                if self.router.is_running() { Ok(()) } else { Box::pin(self.start()).await };
            let mut groups = Few::new();
            for job in jobs.drain(..) {
                let index = job.index;
                if let Err(error) = start.clone().and_then(|()| self.add(job, &mut groups)) {
                    on_reply(index, Err(error));
                }
            }
            if groups.len() == 1 {
                jobs = self.run_group(groups.remove(0), on_reply).await;
            } else {
                join_all(
                    groups
                        .into_iter()
                        .map(|group| self.run_apart(group, on_reply))
                        .collect::<Vec<_>>(),
                )
                .await;
            }
        }
    }

    /// Sees one of several groups through, so that a slow server holds up no other.
    fn run_apart<'a, 'b: 'a>(
        &'a self,
        group: Group<'b>,
        on_reply: &'a OnReply<'a>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move { self.run(self.run_group(group, on_reply).await, on_reply).await })
    }

    fn add<'a>(&self, mut job: Job<'a>, groups: &mut Few<Group<'a>>) -> Result<()> {
        let context = self.context();
        let mut operation = job.request.encode(context, job.resend);
        let Some(node) = job.redirect.clone().or_else(|| self.router.node_for(operation.slot))
        else {
            context.trouble.notify_one();
            return Err(unserved(operation.slot));
        };
        let mut confirms = operation.effect.needs_confirming() && node.may_have_replicas();
        // Many locks may be gone, and that news must not wait for replicas.
        if let (Request::Act(claim, Action::Extend), 0, true) = (job.request, job.resends, confirms)
            && node.is_in_doubt()
        {
            job.request = Request::Check(claim);
            (operation, confirms) = (job.request.encode(context, job.resend), false);
        }
        if operation.effect == Effect::Takes && !context.is_subscribed.load(Ordering::Relaxed) {
            context.wants_messages.notify_one();
        }
        let fits = |group: &Group| Arc::ptr_eq(&group.node, &node) && group.confirms == confirms;
        let index = groups.iter().position(fits).unwrap_or(groups.len());
        if index == groups.len() {
            groups.push(Group { node, confirms, jobs: Few::new(), operations: Few::new() });
        }
        let Group { jobs, operations, .. } = &mut groups[index];
        // Operations on one slot can share a script call, if they are next to each other.
        let position = operations.partition_point(|other| other.slot <= operation.slot);
        jobs.insert(position, job);
        operations.insert(position, operation);
        Ok(())
    }

    /// Returns the jobs that are to be sent again.
    async fn run_group<'a>(&self, group: Group<'a>, on_reply: &OnReply<'_>) -> Few<Job<'a>> {
        let Group { node, confirms, jobs, operations } = group;
        let note_unanswered = |job: &Job<'_>| {
            if let (Request::Act(claim, _), true) = (job.request, job.request.effect().may_take()) {
                self.context().common.unanswered.insert(claim.token);
            }
        };
        let in_flight =
            scopeguard::guard(jobs, |given_up| given_up.iter().for_each(note_unanswered));
        let (replies, mut again) = (node.send(operations, confirms).await, Few::new());
        for (mut job, reply) in ScopeGuard::into_inner(in_flight).into_iter().zip(replies) {
            let outcome = reply.and_then(|reply| self.handle_reply(&mut job, &node, reply));
            if outcome.as_ref().is_err_and(Error::may_have_had_effect) {
                note_unanswered(&job);
            }
            match outcome.map_err(|error| node.named(error)).transpose() {
                Some(reply) => on_reply(job.index, reply),
                None => again.push(job),
            }
        }
        again
    }

    /// The final reply, or `None` if the job has been changed and is to be sent again.
    fn handle_reply(&self, job: &mut Job<'_>, node: &Node, reply: Reply) -> Result<Option<Reply>> {
        let message = match (job.request, reply) {
            (_, Reply::Int(AGAIN)) => return Ok(None),
            (_, Reply::Error(message)) => message,
            (Request::Check(claim), Reply::Int(holds)) if holds != NO => {
                (job.request, job.resends) = (Request::Act(claim, Action::Extend), job.resends + 1);
                return Ok(None);
            }
            (request, reply) => {
                if let Request::Act(claim, Action::Release) = request {
                    self.router.note_release(node, claim);
                }
                return Ok(Some(reply));
            }
        };
        job.resends += 1;
        let can_go_alone = matches!(job.request.effect(), Effect::Renews(_) | Effect::Releases);
        match Code::of(&message) {
            _ if job.resends > MOST_RESENDS => return Err(server_error(&message)),
            Code::NoScript => job.resend.with_source = true,
            Code::Redirect { is_lasting, host, port } => {
                job.resend.asking = !is_lasting;
                job.redirect = Some(self.router.node_at(&node.server.address.peer(host, port)));
                if is_lasting {
                    self.context().trouble.notify_one();
                }
            }
            Code::SplitSlot if can_go_alone => {
                (job.resend.alone, job.resend.asking, job.redirect) = (true, false, None);
            }
            Code::SplitSlot | Code::NotNow | Code::Denied => {
                return Err(server_error(&message).without_effect());
            }
            Code::Other => return Err(server_error(&message)),
        }
        Ok(None)
    }
}
