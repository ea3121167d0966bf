//! A node's task during one session: sending batches, and making sure that the server is there.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select_all;
use tenure_core::backend::Notice;
use tenure_core::{Error, Result};
use tokio::time::{Instant, sleep_until};

use super::batch::{BATCH_LIMIT, Pipeline, Shape};
use super::connector::Connector;
use super::dialer::Dialer;
use super::flights::Flights;
use super::session::Session;
use super::{Caller, Job};
use crate::health::Health;
use crate::operation::Effect;
use crate::transport::{Command, Reply};
use crate::witness::Question;

/// How long replicas get to confirm one pipeline.
const WAIT_LIMIT: Duration = Duration::from_millis(500);
/// The most operations that one `WAIT` confirms.
const CONFIRM_LIMIT: usize = 8 * BATCH_LIMIT;
/// How often the server's health is checked while nothing is held or sent.
const IDLE_CHECK: Duration = Duration::from_secs(2);
const BRISKEST_PACE: Duration = Duration::from_millis(25);

pub(super) struct Sender<'a> {
    node: &'a mut Connector,
    session: Arc<Session>,
    main: Flights<Cargo>,
    /// At most one, with the number of replicas that it needs.
    confirming: Flights<(Batch, usize)>,
    /// Waiting for `confirming` to be free.
    unconfirmed: Vec<Job>,
    /// Races a connection that has gone silent. A slow server is as slow to accept a new one, so
    /// only a dead connection loses.
    dialer: Dialer,
    /// The time between ticks: the ping interval, or less while a short lease is being renewed.
    pace: Duration,
    next_tick: Instant,
    /// `None` while a check is in flight.
    last_check: Option<Instant>,
    last_health: Instant,
}

enum Cargo {
    Batch(Batch),
    Check(Option<Question>),
}

struct Batch {
    shape: Shape,
    callers: Vec<(Caller, Effect)>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(node: &'a mut Connector, session: Session) -> Self {
        let (now, pace) = (Instant::now(), node.context.settings.options.ping_interval());
        Self {
            node,
            session: Arc::new(session),
            main: Flights::new(),
            confirming: Flights::new(),
            unconfirmed: Vec::new(),
            dialer: Dialer::default(),
            pace,
            next_tick: now + pace,
            last_check: Some(now),
            last_health: now,
        }
    }

    /// Serves until the session fails, or another has been opened to take its place.
    pub(super) async fn run(mut self, is_reconnection: bool) -> Result<Session> {
        let mut broken = select_all(self.session.connections().map(|each| each.broken()));
        let mut tick = pin!(sleep_until(self.next_tick));
        let session = self.session.clone();
        self.see_replicas(&session.health)?;
        *self.node.traffic.session.lock() = Some(session);
        self.tell_holders(is_reconnection);
        loop {
            self.send_backlog();
            if tick.deadline() != self.next_tick {
                tick.as_mut().reset(self.next_tick);
            }
            tokio::select! {
                biased;
                (replies, cargo) = self.main.landing() => match cargo {
                    Cargo::Batch(batch) => batch.answer(&self.session, replies, None)?,
                    Cargo::Check(question) => self.take_check(replies?, question)?,
                },
                (replies, (batch, needed)) = self.confirming.landing() => {
                    self.take_confirmation(replies, batch, needed)?;
                }
                _ = &mut broken => return Err(Error::unavailable("the connection was lost")),
                Ok(successor) = self.dialer.outcome() => return Ok(successor),
                () = &mut tick => self.tick(),
                1.. = self.node.inbox.recv_many(&mut self.node.backlog, BATCH_LIMIT) => self.gather().await,
            }
            if !self.dialer.is_idle() && !self.is_stalled(Instant::now()) {
                self.dialer.stop();
            }
        }
    }

    /// Lets the tasks that are ready to run add their operations to the batch.
    async fn gather(&mut self) {
        let Connector { inbox, backlog, traffic, .. } = &mut *self.node;
        if backlog.len() < BATCH_LIMIT && traffic.is_crowded.load(Ordering::Relaxed) {
            tokio::task::yield_now().await;
            while backlog.len() < BATCH_LIMIT
                && let Ok(job) = inbox.try_recv()
            {
                backlog.push(job);
            }
        }
        traffic.is_crowded.store(traffic.pending.load(Ordering::Relaxed) > 2, Ordering::Relaxed);
    }

    fn send_backlog(&mut self) {
        if self.node.backlog.is_empty() && self.unconfirmed.is_empty() {
            return;
        }
        let now = Instant::now();
        // If a replica has just become known, the next check opens the connection that it takes.
        let needed = if self.session.has_replicas() { self.node.replicas().needed(now) } else { 0 };
        let mut jobs = mem::take(&mut self.node.backlog);
        if let Some(refusal) = self.session.refusal(now) {
            for job in jobs.extract_if(.., |job| job.operation.effect == Effect::Takes) {
                let _ = job.caller.send(Err(refusal.clone()));
            }
        }
        for job in &jobs {
            if let Effect::Renews(lease) = job.operation.effect {
                self.pace = self.pace.min((lease / 6).max(BRISKEST_PACE));
                self.next_tick = self.next_tick.min(now + self.pace);
            }
        }
        if needed > 0 {
            let needs_confirming = |job: &mut Job| job.operation.effect.needs_confirming();
            self.unconfirmed.extend(jobs.extract_if(.., needs_confirming));
        } else {
            jobs.append(&mut self.unconfirmed);
        }

        if let Some((commands, batch)) = self.pack(jobs, None, now) {
            self.main.launch(&*self.session.main, commands, Cargo::Batch(batch), now);
        }
        while self.confirming.is_empty() && !self.unconfirmed.is_empty() {
            let jobs =
                self.unconfirmed.drain(..self.unconfirmed.len().min(CONFIRM_LIMIT)).collect();
            if let Some(((commands, batch), on)) =
                self.pack(jobs, Some(needed), now).zip(self.session.confirming.as_deref())
            {
                self.confirming.launch(on, commands, (batch, needed), now);
            }
        }
    }

    /// The commands for the jobs whose callers still wait, followed by `WAIT` for `replicas`.
    fn pack(
        &self,
        mut jobs: Vec<Job>,
        replicas: Option<usize>,
        now: Instant,
    ) -> Option<(Vec<Command>, Batch)> {
        jobs.retain(|job| !job.caller.is_closed());
        jobs.first()?;
        jobs.sort_by_key(|job| job.operation.slot);
        let callers = |job: Job| {
            let effect = job.operation.effect;
            (job.operation, (job.caller, effect))
        };
        let (operations, callers): (Vec<_>, _) = jobs.into_iter().map(callers).unzip();
        let Pipeline { mut commands, shape } = Pipeline::new(&self.session, &operations, now);
        commands.extend(replicas.map(|replicas| {
            Command::new("WAIT", [&replicas.to_string(), &WAIT_LIMIT.as_millis().to_string()])
        }));
        Some((commands, Batch { shape, callers }))
    }

    fn take_confirmation(
        &mut self,
        replies: Result<Vec<Reply>>,
        batch: Batch,
        needed: usize,
    ) -> Result<()> {
        let shortfall = match replies.as_deref().unwrap_or_default().last() {
            Some(Reply::Int(confirmed)) if *confirmed >= needed as i64 => None,
            Some(Reply::Int(confirmed)) => {
                self.node.context.trouble.notify_one();
                let why = match self.node.replicas().lack_vouching(Instant::now()) {
                    true => ", and no majority of Sentinels or primaries vouches for this one",
                    false => "",
                };
                Some(Error::unavailable(format!(
                    "only {confirmed} of {needed} replicas confirmed{why}"
                )))
            }
            Some(Reply::Error(error)) => {
                let is_missing = error.starts_with("NOPERM") || error.contains("unknown command");
                if is_missing && self.node.replicas().do_without_wait() {
                    tracing::warn!(target: "tenure", %error, "without WAIT, a failover can lose a lock");
                }
                Some(Error::unavailable(error.as_str()).context("replicas cannot confirm"))
            }
            _ => Some(Reply::Nil.unexpected()),
        };
        batch.answer(&self.session, replies, shortfall)?;
        self.apply_replicas()
    }

    fn tick(&mut self) {
        let now = Instant::now();
        if self.is_stalled(now) {
            self.node.context.trouble.notify_one();
            self.node.dial(&mut self.dialer);
        }
        let usual_pace = self.node.context.settings.options.ping_interval();
        if self.main.is_empty() && self.confirming.is_empty() {
            self.pace = usual_pace;
        }
        self.next_tick = now + self.pace;

        let replicas = *self.node.replicas();
        if replicas.want_vouching(now) {
            self.node.context.wants_vouching.store(true, Ordering::Relaxed);
            self.node.context.trouble.notify_one();
        }
        let is_busy = self.node.traffic.was_used.swap(false, Ordering::Relaxed)
            || self.node.context.listeners.have_holders()
            || replicas.are_unsettled()
            || self.session.awaits_witness();
        let wants_health = is_busy || now >= self.last_health + IDLE_CHECK;
        // Even an idle process asks the witness twice in each grace. It may be the only one to know.
        let grace = self.node.context.settings.options.restart_grace;
        let period = match wants_health {
            true => usual_pace / 2,
            false if grace.is_zero() => IDLE_CHECK,
            false => grace.saturating_sub(usual_pace) / 2,
        };
        if self.last_check.take_if(|last| now >= *last + period).is_some() {
            let (session, question) = (&self.session, self.session.question(now));
            let mut query = match session.unfit {
                _ if !wants_health && question.is_some() => Vec::new(),
                Some(_) => Health::full_query(),
                None => session.health.brief_query(),
            };
            query.extend(question.iter().map(|question| session.check(question)));
            self.main.launch(&*session.main, query, Cargo::Check(question), now);
        }
    }

    fn is_stalled(&self, now: Instant) -> bool {
        let patience = self.pace.max(2 * self.session.round_trip);
        self.main.silence(now) >= patience || self.confirming.silence(now) >= patience + WAIT_LIMIT
    }

    fn take_check(&mut self, mut replies: Vec<Reply>, question: Option<Question>) -> Result<()> {
        let now = Instant::now();
        self.last_check = Some(now);
        let answer = question.and_then(|question| Some((question, replies.pop()?)));
        if !replies.is_empty() {
            self.take_health(&Health::read(&replies)?)?;
        }
        if let Some((question, reply)) = answer {
            let is_confirmed = self.node.replicas().needed(now) == 0;
            self.session.take_checked(&question, &reply, is_confirmed);
        }
        self.tell_holders(false);
        if self.node.replicas().want_new_connection(now) {
            return Err(Error::unavailable("its replicas are gone, so it may have been deposed"));
        }
        Ok(())
    }

    fn take_health(&mut self, health: &Health) -> Result<()> {
        self.last_health = Instant::now();
        health.check_primary()?;
        self.session.set_clock(health);
        if self.session.unfit.is_some() && health.check_no_eviction().is_ok() {
            return Err(Error::unavailable("it no longer evicts keys, and can be used again"));
        }
        self.see_replicas(health)
    }

    /// Has holders confirm their locks, if the connection is new or the witness has news.
    fn tell_holders(&self, is_reconnection: bool) {
        if self.session.witness().is_some_and(|witness| witness.take_news()) || is_reconnection {
            self.node.context.listeners.notify(Notice::Reconnected);
        }
    }

    fn see_replicas(&mut self, health: &Health) -> Result<()> {
        let (replicas, now) = (self.node.replicas(), Instant::now());
        let before = mem::replace(replicas, replicas.seeing(health, self.session.opened, now));
        let replicas = replicas.needed(now);
        if replicas < before.needed(now) {
            let address = &self.node.address;
            tracing::warn!(target: "tenure", %address, replicas, "going on with fewer replicas");
        }
        self.apply_replicas()
    }

    /// Brings the session into line with the number of replicas that may be needed.
    fn apply_replicas(&mut self) -> Result<()> {
        let has_replicas = self.node.replicas().most() > 0;
        if has_replicas && self.session.confirming.is_none() {
            return Err(Error::unavailable(
                "a replica has come online, which takes a second connection",
            ));
        }
        self.session.has_replicas.store(has_replicas, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        *self.node.traffic.session.lock() = None;
        self.session.connections().for_each(|each| each.close());
        self.node.backlog.append(&mut self.unconfirmed);
    }
}

impl Batch {
    /// Gives each caller its reply, or why that does not count. Fails if the connection did.
    fn answer(
        self,
        session: &Session,
        replies: Result<Vec<Reply>>,
        shortfall: Option<Error>,
    ) -> Result<()> {
        let (results, objections) = match replies {
            Ok(replies) => self.shape.split(session, replies, shortfall),
            Err(error) => {
                for (caller, _) in self.callers {
                    let _ = caller.send(Err(error.clone()));
                }
                return Err(error);
            }
        };
        for ((caller, effect), result) in self.callers.into_iter().zip(results) {
            let _ = caller.send(objections.apply(effect, result));
        }
        Ok(())
    }
}
