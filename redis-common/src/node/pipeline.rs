//! Operations into script calls, and their replies back out.

use std::sync::atomic::Ordering;
use std::{iter, mem};

use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::session::Session;
use crate::Few;
use crate::operation::{Effect, Job};
use crate::script::{GRANTS_PAUSED, NEEDS_REPLICAS, NOT_SUBSCRIBED, SCRIPT};
use crate::server_error::server_error;
use crate::transport::{Command, Reply};
use crate::witness::Snapshot;

/// The most operations in one script call, which keeps the server busy for a few ms at worst.
const CALL_LIMIT: usize = 128;

/// Script calls that go out together, and what it takes to read their replies.
pub(super) struct Pipeline {
    /// For each command, how many operations it carries.
    calls: Few<usize>,
    /// The last command raises the witness's count, after its operations if it has any.
    snapshot: Option<Snapshot>,
}

impl Pipeline {
    /// The commands for the operations, in order. Those of one slot should be next to each other. They
    /// grant nothing if they reach the server too long after `since`.
    pub(super) fn new(
        session: &Session,
        operations: &[&Job],
        since: Instant,
        now: Instant,
    ) -> (Self, Vec<Command>) {
        let may_grant = operations.iter().any(|each| each.effect().needs_confirming());
        // With replicas a release only offers the lock, and the next holder's own request is the grant.
        let may_hand_over = !session.has_replicas()
            && operations.iter().any(|each| each.effect() == Effect::Releases);
        // If the server names no run, every new connection may follow a restart. Renewals must then not
        // raise the witness before other processes have seen it.
        let raises = (may_grant || may_hand_over) && session.own_grace(now).is_none();
        let snapshot = raises.then(|| session.snapshot(now)).flatten();

        let (mut commands, mut calls) = (Vec::with_capacity(1), Few::new());
        let go_together = |one: &&Job, next: &&Job| {
            (one.slot, &one.resend) == (next.slot, &next.resend) && !one.resend.alone
        };
        let runs = operations.chunk_by(go_together);
        let mut chunks = runs.flat_map(|run| run.chunks(CALL_LIMIT)).peekable();
        // The last script call raises the witness if that is in its slot. Otherwise a command follows.
        let (mut to_raise, mut has_source) = (snapshot.as_ref(), false);
        while let Some(chunk) = chunks.next() {
            let Job { slot, resend, .. } = chunk[0];
            if resend.asking {
                commands.push(Command::new("ASKING", []));
                calls.push(0);
            }
            let can_raise = chunks.peek().is_none() && !resend.alone && !resend.asking;
            let raised = to_raise.take_if(|snapshot| can_raise && snapshot.witness.slot == *slot);
            // A lone call of releases knows for itself whether it has handed a lock over.
            let must_raise = raised.is_some() && (may_grant || !commands.is_empty());
            // The source is a hundred times the size of an operation, and once is enough.
            let call = match resend.with_source && !mem::replace(&mut has_source, true) {
                true => ("EVAL", &*SCRIPT.source),
                false => ("EVALSHA", &*SCRIPT.sha1),
            };
            commands.push(script_call(session, call, chunk, raised, must_raise, since, now));
            calls.push(chunk.len());
        }
        if let Some(snapshot) = to_raise {
            commands.push(snapshot.raise_command());
            calls.push(0);
        }
        (Self { calls, snapshot }, commands)
    }

    /// One result for each operation, in order. If a whole call was turned away, each of its operations
    /// gets that [`Reply::Error`]. Grants and renewals do not count if the witness objects, or if there
    /// is a `shortfall` of replicas.
    pub(super) fn read(
        self,
        session: &Session,
        operations: &[&Job],
        replies: Vec<Reply>,
        shortfall: Option<Error>,
    ) -> impl Iterator<Item = Result<Reply>> {
        // Releases that handed nothing over have no answer from the witness, and need none.
        let (mut answers, mut raised) = (Few::with_capacity(operations.len()), None);
        for (count, reply) in self.calls.into_iter().zip(replies) {
            raised = spread(reply, count, &mut answers);
        }
        let objection = self.snapshot.zip(raised).and_then(|(snapshot, raised)| {
            session.handle_raise(&snapshot, &raised, shortfall.is_none()).err()
        });
        answers.into_iter().zip(operations).map(move |(reply, operation)| {
            match (&reply, &objection, &shortfall) {
                (Reply::Bytes(failure), ..) => Err(server_error(&String::from_utf8_lossy(failure))),
                (Reply::Error(_), ..) => Ok(reply),
                // A place in the queue does not count either, since a message could turn it into a grant.
                (_, Some(error), _) if operation.effect() == Effect::Takes => Err(error.clone()),
                (Reply::Int(1..), _, Some(error)) => Err(error.clone()),
                _ => Ok(reply),
            }
        })
    }
}

/// Adds an answer for each of the `count` operations of a command, and returns the witness's if it has one.
fn spread(reply: Reply, count: usize, answers: &mut Few<Reply>) -> Option<Reply> {
    let (each, raised) = match reply {
        Reply::Array(items) if count > 0 && items.len() >= count => {
            let mut items = items.into_iter();
            answers.extend(items.by_ref().take(count));
            return items.next();
        }
        _ if count > 0
            && let Some(text) = reply.text() =>
        {
            let mut numbers =
                text.split(' ').map(|text| text.parse().map_or(Reply::Nil, Reply::Int));
            (numbers.next().unwrap_or(Reply::Nil), numbers.next())
        }
        Reply::Error(_) => (reply.clone(), Some(reply)),
        _ => (Reply::Nil, Some(reply)),
    };
    answers.extend(iter::repeat_n(each, count));
    raised
}

fn script_call(
    session: &Session,
    (name, script): (&'static str, &str),
    chunk: &[&Job],
    snapshot: Option<&Snapshot>,
    must_raise: bool,
    since: Instant,
    now: Instant,
) -> Command {
    let (context, first) = (&session.server.context, chunk[0]);
    let helpers = (!first.resend.alone).then(|| context.keys.helpers(first.slot));
    let helpers = helpers.as_ref().map_or(&[][..], |helpers| &helpers[..]);
    let witness = snapshot.map(|snapshot| &snapshot.witness.key);
    let takes = chunk.iter().any(|each| each.effect().may_take());

    let mut call =
        Command::with_capacity(name, 3 * chunk.len() + 12, script.len() + 288 + 160 * chunk.len());
    let mut number = itoa::Buffer::new();
    call.push([script, number.format(chunk.len() + helpers.len() + witness.iter().len())]);
    chunk.iter().for_each(|each| call.put(each.request.key(&context.keys)).end_arg());
    call.push(helpers.iter().chain(witness));
    // The codes come first, and are filled in with the arguments of each operation.
    let codes = call.size();
    let not_after = if takes { number.format(session.not_after(since)) } else { "" };
    call.push([&[0; CALL_LIMIT][..chunk.len()], not_after.as_bytes()]);
    for (index, each) in chunk.iter().enumerate() {
        call.bytes[codes + index] = each.put_args(context, &mut call) as u8;
    }
    let flags = [
        (NEEDS_REPLICAS, session.has_replicas()),
        (NOT_SUBSCRIBED, !context.is_subscribed.load(Ordering::Relaxed)),
        (GRANTS_PAUSED, session.unfit.is_some() || session.pause(now).is_some()),
    ];
    call.bytes.extend(flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag as u8)));
    call.end_arg();
    call.push(snapshot.map(Snapshot::state).into_iter().chain(must_raise.then_some("raise")));
    call
}
