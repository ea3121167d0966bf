//! One operation of the script: how it is written, and what its replies mean.
//!
//! `lua/batch.lua` and `lua/dispatch.lua` are the other side of this.

use std::time::Duration;

use tenure_core::backend::{Action, Claim, Force, Place, Turn};
use tenure_core::{Error, Holder, LockInfo, LockState, Mode, Result};

use crate::context::Context;
use crate::script::{self, LATE, NO, RESTING, REVOKED};
use crate::transport::Reply;

/// What the backend was asked to do.
#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    Act(&'a Claim, Action),
    /// Whether the token holds the lock, by a renewal that gains no time and is not confirmed.
    Check(&'a Claim),
    Force(&'a str, Force),
    Inspect(&'a str),
    /// Whether the primary of this slot takes writes.
    Probe(u16),
}

/// What sending an operation must take into account.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Effect {
    /// It may give a token the lock. It waits out a restart, and replicas must confirm it.
    Takes,
    /// It puts back a lock that the token has elsewhere, so it need not wait out a restart.
    Restores,
    /// It renews a lease of this length. Replicas must confirm it, and it can do without helpers.
    Renews(Duration),
    /// It can do without helpers, at the cost of not handing over.
    Releases,
    Other,
}

impl Effect {
    /// Whether it may leave the token with a lock that it did not have, and so must not come late.
    pub(crate) fn may_take(self) -> bool {
        matches!(self, Self::Takes | Self::Restores)
    }

    pub(crate) fn needs_confirming(self) -> bool {
        matches!(self, Self::Takes | Self::Restores | Self::Renews(_))
    }
}

/// A request as the script takes it.
pub(crate) struct Encoded {
    pub(crate) code: u8,
    /// The key, the record and the terms, end to end.
    bytes: Vec<u8>,
    key_ends: usize,
    record_ends: usize,
    pub(crate) slot: u16,
    pub(crate) effect: Effect,
    pub(crate) resend: Resend,
}

impl Encoded {
    pub(crate) fn key(&self) -> &[u8] {
        &self.bytes[..self.key_ends]
    }

    pub(crate) fn record(&self) -> &[u8] {
        &self.bytes[self.key_ends..self.record_ends]
    }

    pub(crate) fn terms(&self) -> &[u8] {
        &self.bytes[self.record_ends..]
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// How an operation is sent again after the server has turned it away.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) struct Resend {
    /// The server does not know the script.
    pub(crate) with_source: bool,
    /// Its slot is being imported.
    pub(crate) asking: bool,
    /// Its slot is split between two servers, so it goes with its own key and no other.
    pub(crate) alone: bool,
}

impl Request<'_> {
    pub(crate) fn effect(self) -> Effect {
        let Self::Act(claim, action) = self else { return Effect::Other };
        match action {
            Action::Restore(_) => Effect::Restores,
            Action::Extend => Effect::Renews(claim.lease),
            Action::Release | Action::HoldOn => Effect::Releases,
            _ => Effect::Takes,
        }
    }

    pub(crate) fn encode(self, context: &Context, resend: Resend) -> Encoded {
        let (name, claim) = match self {
            Self::Act(claim, _) | Self::Check(claim) => (&*claim.name, Some(claim)),
            Self::Force(name, _) | Self::Inspect(name) => (name, None),
            Self::Probe(_) => ("", None),
        };
        let (prefix, effect) = (context.keys.prefix(), self.effect());
        let label = claim.map_or("", |claim| &claim.label);
        let mut buffer = Vec::with_capacity(prefix.len() + name.len() + label.len() + 128);
        match self {
            Self::Probe(slot) => buffer.extend(context.keys.witness(slot)),
            _ => put(&mut buffer, [prefix.as_bytes(), name.as_bytes()]),
        }
        let (key_ends, slot) = (buffer.len(), context.keys.slot(&buffer));
        if let Some(claim) = claim {
            put(&mut buffer, [b"tenure1:h:", &claim.token.to_hex(), b":"]);
        }
        if effect.may_take() {
            put(&mut buffer, [context.id.as_bytes(), b":", label.as_bytes(), b":"]);
        }
        let record_ends = buffer.len();
        let code = match self {
            Self::Act(claim, action) => put_terms(claim, action, context, &mut buffer),
            Self::Check(_) => {
                buffer.push(b'1');
                script::OP_EXTEND
            }
            Self::Force(_, Force::Revoke) => script::OP_REVOKE,
            Self::Force(_, Force::Delete) => script::OP_DELETE,
            Self::Inspect(_) => script::OP_INSPECT,
            Self::Probe(_) => script::OP_PROBE,
        };
        Encoded { code: code as u8, bytes: buffer, key_ends, record_ends, slot, effect, resend }
    }
}

/// Returns the operation's code. `lua/dispatch.lua` lists the terms of each.
fn put_terms(claim: &Claim, action: Action, context: &Context, buffer: &mut Vec<u8>) -> char {
    let (lease, limit) = (claim.lease.as_millis() as u64, claim.mode.limit().into());
    let floor = claim.fence_floor.max(0) as u64;
    let Place { attempt, arrival, .. } =
        if let Action::Enqueue(place) = action { place } else { Place::new(1, None) };
    let in_full = [attempt.into(), lease, limit, floor, arrival.unwrap_or(0)];
    let is_plain = in_full == [1, lease, 1, 0, 0];
    let release = || match context.common.unanswered.contains(claim.token) {
        true => script::OP_RELEASE_AND_TOMBSTONE,
        false => script::OP_RELEASE,
    };
    let (code, numbers): (char, &[u64]) = match action {
        Action::TryAcquire if is_plain => (script::OP_PLAIN_TRY, &[lease]),
        Action::Enqueue(_) if is_plain => (script::OP_PLAIN_WAIT, &[lease]),
        Action::TryAcquire => (script::OP_TRY, &in_full),
        Action::Enqueue(_) => (script::OP_WAIT, &in_full),
        Action::Extend => (script::OP_EXTEND, &[lease]),
        Action::Restore(fence) => (script::OP_RESTORE, &[lease, limit, fence.max(0) as u64]),
        Action::Release => (release(), &[]),
        Action::HoldOn => (release(), &[lease]),
        Action::SwapToken(_) => (script::OP_SWAP_TOKEN, &[lease]),
        // The script answers an unknown code with an error.
        _ => ('?', &[]),
    };
    for (index, number) in numbers.iter().enumerate() {
        buffer.extend((index > 0).then_some(b' '));
        buffer.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
    }
    if let Action::SwapToken(old) = action {
        put(buffer, [b" ", &old.to_hex()]);
    }
    code
}

fn put<const N: usize>(buffer: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| buffer.extend_from_slice(part));
}

pub(crate) fn read_turn(reply: &Reply) -> Result<Turn> {
    match reply {
        Reply::Int(fence @ 1..) => Ok(Turn::Granted(*fence)),
        Reply::Int(NO) => Ok(Turn::Busy),
        Reply::Int(LATE) => {
            Err(Error::unavailable("the request reached the server too late").without_effect())
        }
        _ if let [arrival, after] = reply.items()
            && let (Some(arrival), Some(ask_again)) = (arrival.number(), millis(after)) =>
        {
            Ok(Turn::Queued { arrival, ask_again })
        }
        _ => Err(reply.unexpected()),
    }
}

pub(crate) fn read_yes(reply: &Reply) -> Result<bool> {
    Ok(read_turn(reply)? != Turn::Busy)
}

pub(crate) fn read_report(name: &str, reply: &Reply) -> Result<Option<LockInfo>> {
    let info = report(name, reply).ok_or_else(|| reply.unexpected())?;
    Ok(Some(info).filter(|info| info.state != LockState::Vacant || info.waiters > 0))
}

fn report(name: &str, reply: &Reply) -> Option<LockInfo> {
    let [waiters, foreign, holders @ ..] = reply.items() else { return None };
    let mut holders = holders.iter().map(holder).collect::<Option<Vec<_>>>()?;
    holders.sort_by_key(|(holder, _)| holder.fence);
    let state = match holders.iter().map(|(_, limit)| *limit).min() {
        _ if matches!(foreign, Reply::Int(_)) => LockState::Foreign { remaining: millis(foreign) },
        None => LockState::Vacant,
        Some(limit) => LockState::Held {
            mode: Mode::from_limit(limit),
            holders: holders.into_iter().map(|(holder, _)| holder).collect(),
        },
    };
    Some(LockInfo::new(name, state, waiters.number()?))
}

/// A holder and its limit.
fn holder(reply: &Reply) -> Option<(Holder, u32)> {
    let [Reply::Bytes(label), fence, left, limit, state] = reply.items() else { return None };
    let mut holder = Holder::new(String::from_utf8_lossy(label), fence.number()?, millis(left)?);
    holder.released = state.text()? == RESTING;
    holder.revoked = state.text()? == REVOKED;
    Some((holder, limit.number()?))
}

fn millis(reply: &Reply) -> Option<Duration> {
    reply.number().map(Duration::from_millis)
}
