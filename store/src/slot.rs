//! What a client knows of one lock.

use std::sync::Arc;
use std::time::Duration;

use tenure_core::Result;
use tenure_core::backend::{Notice, Token, Turn};
use tenure_rules::{Lock, Standing, Time};

use crate::call::{Response, info};
use crate::contents::Contents;
use crate::draft::Draft;
use crate::{ClientId, Record};

/// How long a client remembers a write that got no answer, after that write's window.
const DOUBT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) listens: bool,
}

pub(crate) struct Slot {
    /// The record's holders, and this client's waiters.
    pub(crate) lock: Lock,
    /// The record as it was last seen, but for its holders. At first that is a guess that there is none.
    pub(crate) version: Option<i64>,
    pub(crate) contents: Contents,
    reserved: Option<(ClientId, Time)>,
    /// The end of the window of a write that got no answer, until a later one has won. It may still land, as
    /// its commit can be slow.
    pub(crate) doubt: Option<Time>,
}

impl Slot {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let (version, reserved, contents, doubt) = Default::default();
        Self { lock: Lock::new(name), version, reserved, contents, doubt }
    }

    /// Whether the client is likely to come back to it.
    pub(crate) fn is_of_use(&self, client: Client, now: Time) -> bool {
        self.own_holders(client, now).next().is_some()
            || self.lock.end_of_places().max(self.doubt.map(|end| end + DOUBT_LIMIT)) > Some(now)
    }

    /// The client's tokens that hold the lock.
    fn own_holders(&self, client: Client, now: Time) -> impl Iterator<Item = Token> {
        self.lock.holders().iter().filter_map(move |(token, it)| {
            let holds = it.standing == Standing::Holding && it.expires > now;
            (holds && it.client == client.id).then_some(*token)
        })
    }

    /// How much longer only another client may write it.
    pub(crate) fn reserved_for(&self, client: Client, now: Time) -> Duration {
        let until = self.reserved.filter(|(other, _)| *other != client.id).map(|(_, until)| until);
        until.unwrap_or_default().saturating_sub(now)
    }

    /// So that the next write is sent, and finds out.
    pub(crate) fn forget_reservation(&mut self) {
        self.reserved = None;
    }

    /// Takes in the record, and returns a notice for each of the client's holders that another has forced out.
    pub(crate) fn see(
        &mut self,
        record: Option<Record>,
        client: Client,
        now: Time,
    ) -> Result<Vec<Notice>> {
        let own: Vec<_> = self.own_holders(client, now).collect();
        self.reserved = record.as_ref().and_then(|it| it.reserved);
        match record {
            Some(record) => {
                self.adopt(Contents::decode(&record)?, Some(record.version), record.written)
            }
            None => self.adopt(Contents::default(), None, Time::ZERO),
        }
        // After a write that got no answer, the client may have let go itself.
        let lost = own.into_iter().filter(|it| !self.lock.is_held_by(*it) && self.doubt.is_none());
        Ok(lost.map(|token| Notice::Revoked { token }).collect())
    }

    /// Takes in a draft that needed no write.
    pub(crate) fn accept(&mut self, draft: &mut Draft) {
        std::mem::swap(&mut self.lock, &mut draft.lock);
    }

    /// Takes in a draft whose write has won.
    pub(crate) fn commit(&mut self, draft: &mut Draft, version: i64, client: Client, time: Time) {
        self.accept(draft);
        (self.doubt, self.reserved) = (None, None);
        if draft.contents.holders.iter().any(|it| it.fence.is_none()) {
            draft.responses.pop();
            draft.responses.push(Ok(Response::Outcome(Turn::Granted(version).into())));
        }
        let is_kept = draft.write.as_ref().is_some_and(|write| write.data.is_some());
        self.adopt(std::mem::take(&mut draft.contents), is_kept.then_some(version), time);
        // The draft only guessed the time, and a report says how much is left.
        for response in &mut draft.responses {
            if let Ok(Response::Info(report)) = response {
                let others = self.contents.queues.iter().filter(|it| it.client != client.id);
                *report = info(&self.lock, others, time);
            }
        }
    }

    fn adopt(&mut self, mut contents: Contents, version: Option<i64>, written: Time) {
        self.lock.set_holders(
            contents.holders.drain(..).map(|it| it.resolve(version.unwrap_or(0), written)),
        );
        (self.contents, self.version) = (contents, version);
    }
}
