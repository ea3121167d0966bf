//! The task that turns a backend's calls into exchanges with its store. A lock is in one exchange at a time.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tenure_core::backend::{HEARTBEAT, Listeners, Notice, Outcome, Turn};
use tenure_core::{Error, Result};
use tenure_rules::Time;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use crate::call::{Call, Response};
use crate::clock::Clock;
use crate::draft::{Draft, WINDOW};
use crate::slot::{Client, Slot};
use crate::{Answer, Reply, Request, Store, Wakes};

/// So that one can be prepared or committed while the store works on another.
const EXCHANGES_AT_ONCE: usize = 2;
/// An exchange takes half of the locks that are ready, within these bounds.
const KEYS_PER_EXCHANGE: RangeInclusive<usize> = 128..=512;
/// A client whose writes to a record have lost for this long reserves it.
const PATIENCE: Duration = Duration::from_millis(10);
/// With no wakes, up to this many locks are read at each heartbeat. More wait for their renewals.
const MOST_POLLED: usize = 100;
/// In heartbeats.
const SWEEP_INTERVAL: u64 = 30;
const SWEEP_SIZE: usize = 4096;

/// Gets each response with the index of its call. Once it is closed, calls that have not been sent are dropped.
pub(crate) type Caller = UnboundedSender<(usize, Result<Response>)>;

pub(crate) enum Message {
    Calls(Vec<(Arc<str>, Call)>, Caller),
    Wake(Arc<str>),
    Listening(bool),
}

/// The end of something that the worker has started.
enum Done {
    /// With the time that it took.
    Exchange(Vec<Sent>, Result<Reply>, Duration),
    Delay(Arc<str>),
    Sweep(Vec<String>),
    Listening,
}

struct Sent {
    name: Arc<str>,
    /// How many of its calls were there by then.
    calls: usize,
    /// `None` for a read.
    draft: Option<Draft>,
}

struct Entry {
    slot: Slot,
    calls: VecDeque<(Call, Option<(Caller, usize)>)>,
    /// It is in `ready`, or in an exchange.
    is_scheduled: bool,
    /// When the first of the writes that have lost in a row was answered.
    losing_since: Option<Instant>,
}

pub(crate) struct Worker {
    store: Arc<dyn Store>,
    listeners: Arc<Listeners>,
    client: Client,
    /// Until the store is told to listen.
    wakes: Option<Wakes>,
    clock: Clock,
    /// Of the last exchange.
    round_trip: Duration,
    entries: HashMap<Arc<str>, Entry>,
    ready: VecDeque<Arc<str>>,
    exchanges: usize,
    running: FuturesUnordered<BoxFuture<'static, Done>>,
}

impl Worker {
    pub(crate) fn new(store: Arc<dyn Store>, listeners: Arc<Listeners>, wakes: Wakes) -> Self {
        let (client, wakes) = (Client { id: wakes.client, listens: false }, Some(wakes));
        let (clock, round_trip, entries, ready, exchanges, running) = Default::default();
        Self {
            store,
            listeners,
            client,
            wakes,
            clock,
            round_trip,
            entries,
            ready,
            exchanges,
            running,
        }
    }

    /// Runs until every backend that uses it is dropped.
    pub(crate) async fn run(mut self, mut messages: UnboundedReceiver<Message>) {
        let (mut heartbeat, mut beats, mut received) = (interval(HEARTBEAT), 0.., Vec::new());
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        heartbeat.reset();
        loop {
            tokio::select! {
                count = messages.recv_many(&mut received, usize::MAX) => match count {
                    0 => return,
                    _ => received.drain(..).for_each(|message| self.receive(message)),
                },
                Some(done) = self.running.next() => self.finish(done),
                _ = heartbeat.tick() => self.tidy(beats.next().unwrap_or_default()),
            }
            while self.exchanges < EXCHANGES_AT_ONCE && !self.ready.is_empty() {
                self.start_exchange();
            }
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Calls(calls, caller) => {
                for (index, (name, call)) in calls.into_iter().enumerate() {
                    self.add(name, call, Some((caller.clone(), index)));
                }
            }
            Message::Wake(name) => self.add(name, Call::Refresh, None),
            Message::Listening(listens) => {
                match (std::mem::replace(&mut self.client.listens, listens), listens) {
                    (true, false) => self.listeners.notify(Notice::Reconnected),
                    (false, true) => self.refresh_all(),
                    _ => {}
                }
            }
        }
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Exchange(sent, reply, round_trip) => {
                self.round_trip = round_trip;
                self.end_exchange(sent, reply);
            }
            Done::Delay(name) => {
                self.entries.entry(name.clone()).and_modify(|it| it.slot.forget_reservation());
                self.schedule(name);
            }
            Done::Sweep(names) => {
                if names.len() == SWEEP_SIZE {
                    self.sweep(HEARTBEAT);
                }
                names.into_iter().for_each(|name| self.add(name.into(), Call::Refresh, None));
            }
            Done::Listening => {}
        }
    }

    fn add(&mut self, name: Arc<str>, call: Call, caller: Option<(Caller, usize)>) {
        let new = || Entry {
            slot: Slot::new(name.clone()),
            calls: VecDeque::new(),
            is_scheduled: false,
            losing_since: None,
        };
        self.entries.entry(name.clone()).or_insert_with(new).calls.push_back((call, caller));
        self.schedule(name);
    }

    /// Queues a lock that has calls, and forgets one that is of no more use.
    fn schedule(&mut self, name: Arc<str>) {
        let Some(entry) = self.entries.get_mut(&name).filter(|it| !it.is_scheduled) else { return };
        if !entry.calls.is_empty() {
            entry.is_scheduled = true;
            self.ready.push_back(name);
        } else if !entry.slot.is_of_use(self.client, self.clock.now().unwrap_or_default()) {
            self.entries.remove(&name);
        }
    }
}

/// Exchanges.
impl Worker {
    fn start_exchange(&mut self) {
        let half =
            (self.ready.len() / 2).clamp(*KEYS_PER_EXCHANGE.start(), *KEYS_PER_EXCHANGE.end());
        let count = half.min(self.ready.len());
        let mut names: Vec<_> = self.ready.drain(..count).collect();
        names.sort_unstable();
        let sent: Vec<_> = names.into_iter().filter_map(|name| self.prepare(name)).collect();
        if sent.is_empty() {
            return;
        }
        let request = |it: &Sent| Request {
            key: it.name.clone(),
            write: it.draft.as_ref().and_then(|it| it.write.clone()),
        };
        let (store, requests) = (self.store.clone(), Vec::from_iter(sent.iter().map(request)));
        self.exchanges += 1;
        self.running.push(Box::pin(async move {
            let began = Instant::now();
            let reply = contained(store.exchange(&requests)).await.and_then(|reply| {
                let is_whole = reply.answers.len() == requests.len();
                is_whole
                    .then_some(reply)
                    .ok_or_else(|| Error::unavailable("the store left out answers"))
            });
            Done::Exchange(sent, reply, began.elapsed())
        }));
    }

    fn prepare(&mut self, name: Arc<str>) -> Option<Sent> {
        let entry = self.entries.get_mut(&name)?;
        entry.calls.retain(|(_, caller)| caller.as_ref().is_none_or(|(it, _)| !it.is_closed()));
        let calls = entry.calls.iter().map(|(call, _)| call);
        let now = self.clock.now();
        let mut draft = now
            .map(|now| Draft::new(&entry.slot, calls, self.client, now))
            .filter(|it| it.write.is_some());
        let reserved = entry.slot.reserved_for(self.client, now.unwrap_or_default());
        if entry.calls.is_empty() || draft.is_some() && !reserved.is_zero() {
            // The other client's write is due after a part of that time.
            entry.is_scheduled = false;
            self.running.push(sleep(reserved / 4).map(|()| Done::Delay(name)).boxed());
            return None;
        }
        if let Some(write) = draft.as_mut().and_then(|it| it.write.as_mut())
            && entry.losing_since.is_some_and(|since| since.elapsed() > PATIENCE)
        {
            write.reserve = Some((self.round_trip * 3).clamp(PATIENCE, HEARTBEAT));
        }
        Some(Sent { name, calls: entry.calls.len(), draft })
    }

    fn end_exchange(&mut self, sent: Vec<Sent>, reply: Result<Reply>) {
        self.exchanges -= 1;
        match reply {
            Ok(Reply { time, answers }) => {
                self.clock.set(time);
                sent.into_iter()
                    .zip(answers)
                    .for_each(|(it, answer)| self.settle(it, Ok((answer, time))));
            }
            Err(error) => sent.into_iter().for_each(|it| self.settle(it, Err(error.clone()))),
        }
    }

    fn settle(&mut self, sent: Sent, answer: Result<(Answer, Time)>) {
        let Some(entry) = self.entries.get_mut(&sent.name) else { return };
        let (notices, responses) = match entry.learn(sent.draft, sent.calls, answer, self.client) {
            Ok(settled) => settled,
            Err(error) => (Vec::new(), (0..sent.calls).map(|_| Err(error.clone())).collect()),
        };
        notices.into_iter().for_each(|notice| self.listeners.notify(notice));
        let mut is_queued = false;
        for ((_, caller), response) in entry.calls.drain(..responses.len()).zip(responses) {
            is_queued |=
                matches!(response, Ok(Response::Outcome(Outcome::Turn(Turn::Queued { .. }))));
            caller.map(|(caller, index)| caller.send((index, response)));
        }
        entry.is_scheduled = false;
        self.schedule(sent.name);
        if is_queued {
            self.listen();
        }
    }
}

impl Entry {
    /// Takes in the answer to a request that was made for the first `calls`. Returns the notices that are due, and
    /// the responses to those calls that need no more.
    fn learn(
        &mut self,
        draft: Option<Draft>,
        calls: usize,
        answer: Result<(Answer, Time)>,
        client: Client,
    ) -> Result<(Vec<Notice>, Vec<Result<Response>>)> {
        match (answer, draft) {
            (Ok((Answer::Written(version), time)), Some(mut draft)) => {
                self.slot.commit(&mut draft, version, client, time);
                self.losing_since = None;
                Ok((draft.notices, draft.responses))
            }
            (Ok((Answer::Written(_), _)), None) => {
                Err(Error::unavailable("the store wrote for a read"))
            }
            (Ok((Answer::Found(record), time)), _) => {
                let mut notices = self.slot.see(record, client, time)?;
                let mut draft = Draft::new(
                    &self.slot,
                    self.calls.iter().take(calls).map(|it| &it.0),
                    client,
                    time,
                );
                if draft.write.is_some() {
                    self.losing_since.get_or_insert_with(Instant::now);
                    return Ok((notices, Vec::new()));
                }
                self.losing_since = None;
                self.slot.accept(&mut draft);
                notices.append(&mut draft.notices);
                Ok((notices, draft.responses))
            }
            (Err(error), draft) => {
                let write = draft.and_then(|it| it.write).filter(|_| error.may_have_had_effect());
                self.slot.doubt = self.slot.doubt.max(write.map(|it| it.window.end));
                Err(error)
            }
        }
    }
}

/// Upkeep.
impl Worker {
    fn tidy(&mut self, beat: u64) {
        let Some(now) = self.clock.now() else { return };
        self.entries.retain(|_, it| !it.calls.is_empty() || it.slot.is_of_use(self.client, now));
        self.entries.shrink_to(2 * self.entries.len() + KEYS_PER_EXCHANGE.end());
        if !self.entries.is_empty() {
            self.listen();
        }
        if !self.client.listens && self.entries.len() <= MOST_POLLED {
            self.refresh_all();
        }
        if beat.is_multiple_of(SWEEP_INTERVAL) {
            self.sweep(Duration::ZERO);
        }
    }

    /// Finds out what no wake has told, such as that a holder was forced out.
    fn refresh_all(&mut self) {
        let idle = self.entries.iter().filter(|(_, entry)| entry.calls.is_empty());
        for name in Vec::from_iter(idle.map(|(name, _)| name.clone())) {
            self.add(name, Call::Refresh, None);
        }
    }

    /// Has the records deleted that nobody came back to.
    fn sweep(&mut self, after: Duration) {
        let store = self.store.clone();
        self.running.push(Box::pin(async move {
            sleep(after).await;
            Done::Sweep(contained(store.expired(SWEEP_SIZE)).await.unwrap_or_default())
        }));
    }

    /// A client that takes a lock for a moment saves the connection.
    fn listen(&mut self) {
        let Some(wakes) = self.wakes.take() else { return };
        let store = self.store.clone();
        self.running.push(Box::pin(async move {
            loop {
                let ended = AssertUnwindSafe(store.listen(&wakes)).catch_unwind().await;
                wakes.send(Message::Listening(false));
                if matches!(ended, Ok(Ok(()))) {
                    return Done::Listening;
                }
                sleep(HEARTBEAT).await;
            }
        }));
    }
}

/// Turns a store's panic or silence into an error.
pub(crate) async fn contained<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    match timeout(WINDOW + HEARTBEAT, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Error::unavailable("the store panicked")),
        Err(_) => Err(Error::unavailable("the store did not answer in time")),
    }
}
