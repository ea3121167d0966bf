//! Getting one request to the right server, and its reply back.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use tenure_core::backend::{Claim, HEARTBEAT, REQUEST_LIMIT, Token};
use tenure_core::{Error, Result};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use crate::context::{Context, within};
use crate::explain::server_error;
use crate::node::Node;
use crate::operation::{Detour, Effect, Request, read_yes};
use crate::router::{Router, unserved};
use crate::script::{AGAIN, NO};
use crate::settings::Address;
use crate::subscriber;
use crate::transport::{Reply, Task};

/// Enough for a moved slot, a split one, and a server without the script, one after another.
const MOST_DETOURS: usize = 8;

/// Errors with which a server turns a whole call away before it runs.
const REFUSALS: [&str; 6] = ["TRYAGAIN", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "BUSY ", "NOPERM"];

pub(crate) struct Client {
    pub(crate) router: Arc<Router>,
    /// Follows the topology and listens for messages. Locked while it is started.
    background: tokio::sync::Mutex<Option<Task>>,
    /// Tokens with a request that may grant the lock and went unanswered, and when. It may still be
    /// on its way, so their releases bury them.
    unanswered: Mutex<BTreeMap<Token, Instant>>,
}

impl Client {
    /// It connects when it is first used.
    pub(crate) fn new(context: Context) -> Self {
        let router = Arc::new(Router::new(context));
        Self { router, background: Default::default(), unanswered: Mutex::default() }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.router.context
    }

    /// Finds the primaries and starts the tasks, on the current runtime, unless they are running.
    /// Returns something that completes when the subscriber has had its first try.
    pub(crate) async fn start(&self) -> Result<oneshot::Receiver<Infallible>> {
        let (tried, subscribing) = oneshot::channel();
        let mut background = self.background.lock().await;
        if background.as_ref().is_none_or(Task::has_ended) {
            self.router.refresh().await?;
            let router = self.router.clone();
            *background = Some(Task::spawn(async move {
                tokio::join!(router.follow(), subscriber::listen(&router, tried));
            }));
        }
        Ok(subscribing)
    }

    /// Returns when a primary is ready for locks, and the others and the subscriber have had a moment.
    pub(crate) async fn connect(&self) -> Result<()> {
        let connecting = within(REQUEST_LIMIT, async {
            let subscribing = self.start().await?;
            let slots = self.router.witness_slots();
            if slots.is_empty() {
                return Err(unserved(
                    self.context().keys.slot(self.context().keys.prefix().as_bytes()),
                ));
            }
            let probes = slots.into_iter().map(|slot| Box::pin(self.probe(slot)));
            Ok((subscribing, select_ok(probes).await?))
        });
        let (subscribing, (ready, others)) = connecting.await?;
        let others = others.into_iter().map(|probe| timeout(HEARTBEAT, probe));
        let (_, others) = tokio::join!(timeout(HEARTBEAT, subscribing), join_all(others));
        let ready = others.into_iter().flatten().flatten().fold(ready, Instant::max);
        if ready > Instant::now() {
            sleep_until(ready).await;
        }
        Ok(())
    }

    /// Makes sure that the primary of `slot` can hold locks, and returns when it will be ready to.
    async fn probe(&self, slot: u16) -> Result<Instant> {
        let reply = match self.send(Request::Probe(slot)).await {
            // A failover can take the connection away under it.
            Err(error) if error.may_have_had_effect() => self.send(Request::Probe(slot)).await,
            reply => reply,
        };
        read_yes(&reply?)?;
        self.router.node_for(slot).map_or(Ok(Instant::now()), |node| node.ready_at())
    }

    /// Sends a request that may give the claim's token the lock.
    pub(crate) async fn take(&self, claim: &Claim, request: Request<'_>) -> Result<Reply> {
        let mut unanswered = Unanswered { client: self, token: Some(claim.token) };
        let reply = self.send(request).await;
        if !reply.as_ref().is_err_and(Error::may_have_had_effect) {
            unanswered.token = None;
        }
        reply
    }

    pub(crate) async fn release(&self, claim: &Claim, holds_on: bool) -> Result<Reply> {
        let buries = self.unanswered.lock().contains_key(&claim.token);
        let reply = self.send(Request::Release { claim, holds_on, buries }).await?;
        if buries {
            self.unanswered.lock().remove(&claim.token);
        }
        Ok(reply)
    }

    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Reply> {
        let (mut detour, mut detours, mut redirect) = (Detour::default(), 0, None);
        loop {
            let operation = request.encode(self.context(), detour);
            let node = match redirect.clone().or_else(|| self.router.node_for(operation.slot)) {
                Some(node) => node,
                None => Box::pin(self.find_node(operation.slot)).await?,
            };
            // Many locks may be gone, and that news must not wait for replicas.
            if let Request::Extend(claim) = request
                && detours == 0
                && node.should_check_before_renewing()
                && let gone @ Reply::Int(NO) = Box::pin(self.send(Request::Check(claim))).await?
            {
                return Ok(gone);
            }
            let error = match node.send(operation).await? {
                Reply::Int(AGAIN) => continue,
                Reply::Error(error) => error,
                reply => {
                    if let Request::Release { claim, holds_on: false, .. } = request {
                        self.router.note_release(&node, claim);
                    }
                    return Ok(reply);
                }
            };

            detours += 1;
            let can_go_alone = matches!(request.effect(), Effect::Renews(_) | Effect::Releases);
            match error.split(' ').collect::<Vec<_>>()[..] {
                _ if detours > MOST_DETOURS => return Err(failure(&node.address, error)),
                ["NOSCRIPT", ..] => detour.with_source = true,
                [code @ ("MOVED" | "ASK"), _, target]
                    if let Some(target) = parse(&node.address, target) =>
                {
                    detour.asking = code == "ASK";
                    redirect = Some(self.router.node_at(&target));
                    if code == "MOVED" {
                        self.context().trouble.notify_one();
                    }
                }
                ["TRYAGAIN", ..] if can_go_alone => {
                    (detour.alone, detour.asking, redirect) = (true, false, None);
                }
                _ => return Err(failure(&node.address, error)),
            }
        }
    }

    async fn find_node(&self, slot: u16) -> Result<Arc<Node>> {
        self.start().await?;
        self.router.node_for(slot).ok_or_else(|| {
            self.context().trouble.notify_one();
            unserved(slot)
        })
    }
}

fn parse(sender: &Address, target: &str) -> Option<Address> {
    let (host, port) = target.rsplit_once(':')?;
    Some(sender.peer(host, port.parse().ok()?))
}

fn failure(address: &Address, message: String) -> Error {
    let was_refused = REFUSALS.iter().any(|code| message.starts_with(code));
    let error = server_error(&message).context(format_args!("Redis at {address}"));
    if was_refused { error.without_effect() } else { error }
}

/// Notes its token as unanswered when dropped, which also covers a request that is given up on.
struct Unanswered<'a> {
    client: &'a Client,
    token: Option<Token>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut unanswered = self.client.unanswered.lock();
        if unanswered.insert(token, Instant::now()).is_none() && unanswered.len().is_power_of_two()
        {
            // By now the server refuses these requests as late.
            unanswered.retain(|_, when| when.elapsed() < REQUEST_LIMIT);
        }
    }
}
