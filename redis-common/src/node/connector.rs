//! A node's task from one session to the next.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_core::Error;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};

use super::dialer::Dialer;
use super::replicas::Replicas;
use super::sender::Sender;
use super::session::Session;
use super::{Job, Shard, Traffic};
use crate::context::Context;
use crate::health::Health;
use crate::settings::Address;

/// The least time between attempts to connect, however many operations ask for one.
const REDIAL_GAP: Duration = Duration::from_millis(20);
/// The least time before a second attempt joins one that hangs. Every attempt costs a struggling
/// server a handshake, so only a process that holds locks, and must hear of a restart, tries sooner.
const OVERLAP_GAP: Duration = Duration::from_secs(2);

/// What outlasts a session.
pub(super) struct Connector {
    pub(super) context: Arc<Context>,
    pub(super) address: Address,
    pub(super) inbox: mpsc::UnboundedReceiver<Job>,
    /// Taken from the inbox, and not sent yet.
    pub(super) backlog: Vec<Job>,
    pub(super) traffic: Arc<Traffic>,
    shard: Arc<Mutex<Shard>>,
    replicas: Replicas,
    last_dial: Option<Instant>,
}

impl Connector {
    pub(super) fn new(
        context: &Arc<Context>,
        address: &Address,
        shard: &Arc<Mutex<Shard>>,
        inbox: mpsc::UnboundedReceiver<Job>,
        traffic: &Arc<Traffic>,
    ) -> Self {
        Self {
            context: context.clone(),
            address: address.clone(),
            inbox,
            backlog: Vec::new(),
            traffic: traffic.clone(),
            shard: shard.clone(),
            replicas: Replicas::new(context.settings.options.replicas, shard.lock().replicas),
            last_dial: None,
        }
    }

    /// With the topology's latest word.
    pub(super) fn replicas(&mut self) -> &mut Replicas {
        self.replicas.hear(self.shard.lock().replicas);
        &mut self.replicas
    }

    pub(super) async fn run(mut self) {
        let (mut successor, mut is_reconnection) = (None, false);
        loop {
            let session = match successor.take() {
                Some(session) => session,
                None => self.connect().await,
            };
            let sender = Sender::new(&mut self, session);
            match sender.run(std::mem::replace(&mut is_reconnection, true)).await {
                Ok(session) => successor = Some(session),
                Err(error) => {
                    tracing::warn!(target: "tenure", address = %self.address, %error, "connection ended");
                    self.context.trouble.notify_one();
                }
            }
        }
    }

    /// Tries until it is connected, even when idle: this may be the only process to know that the
    /// server has lost data, and must then say so within the grace. Operations wait for one attempt.
    async fn connect(&mut self) -> Session {
        let pace = self.context.settings.options.ping_interval();
        let mut ticks = interval_at(Instant::now() + pace, pace);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut dialer = Dialer::default();
        let mut is_due = true;
        loop {
            if is_due || !self.backlog.is_empty() && dialer.is_idle() {
                self.dial(&mut dialer);
                ticks.reset();
            }
            is_due = false;
            tokio::select! {
                biased;
                outcome = dialer.outcome() => match outcome {
                    Ok(session) => return session,
                    Err(error) => self.fail_backlog(&error),
                },
                _ = ticks.tick() => is_due = true,
                Some(job) = self.inbox.recv() => self.backlog.push(job),
            }
        }
    }

    /// Starts an attempt to connect, unless it is too soon after one that is still running.
    pub(super) fn dial(&mut self, dialer: &mut Dialer) {
        let now = Instant::now();
        let after_last = |gap| self.last_dial.map_or(now, |last| now.max(last + gap));
        let is_early = !dialer.is_idle() && now < after_last(OVERLAP_GAP);
        if is_early && !self.context.listeners.have_holders() {
            return;
        }
        let start = after_last(REDIAL_GAP);
        self.last_dial = Some(start);
        let (context, address) = (self.context.clone(), self.address.clone());
        let (shard, replicas) = (self.shard.clone(), *self.replicas());
        dialer.start(Box::pin(async move {
            if start > now {
                sleep_until(start).await;
            }
            let has_replicas = |health: &Health| replicas.seeing(health, now, now).most() > 0;
            Session::open(context, address, shard, has_replicas).await
        }));
    }

    fn fail_backlog(&mut self, error: &Error) {
        self.context.trouble.notify_one();
        for job in self.backlog.drain(..) {
            let _ = job.caller.send(Err(error.clone().without_effect()));
        }
    }
}
