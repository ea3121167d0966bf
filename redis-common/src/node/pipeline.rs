//! Operations into script calls, and their replies back out.

use std::sync::atomic::Ordering;

use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::session::Session;
use crate::Few;
use crate::operation::{Effect, Operation};
use crate::script::{GRANTS_PAUSED, NEEDS_REPLICAS, NOT_SUBSCRIBED, SCRIPT};
use crate::server_error::server_error;
use crate::transport::{Command, Reply};
use crate::witness::Question;

/// The most operations in one script call, which keeps the server busy for a few ms at worst.
const CALL_LIMIT: usize = 128;

/// Script calls that go out together, and what it takes to read their replies.
pub(super) struct Pipeline {
    /// For each command, how many operations it carries.
    calls: Few<usize>,
    /// The last command raises the witness's count, after its operations if it has any.
    question: Option<Question>,
}

impl Pipeline {
    /// The commands for the operations, in order. Those of one slot should be next to each other. They
    /// grant nothing if they reach the server too long after `since`.
    pub(super) fn new(
        session: &Session,
        operations: &[&Operation],
        since: Instant,
        now: Instant,
    ) -> (Self, Vec<Command>) {
        let may_grant = operations.iter().any(|each| each.effect.needs_confirming());
        // With replicas a release only offers the lock, and the next holder's own request is the grant.
        let may_hand_over = !session.has_replicas()
            && operations.iter().any(|each| each.effect == Effect::Releases);
        // Where a restart cannot be told, renewals must not raise the count before others have seen it.
        let asks = (may_grant || may_hand_over) && session.own_grace(now).is_none();
        let question = asks.then(|| session.question(now)).flatten();

        let (mut commands, mut calls) = (Vec::with_capacity(1), Few::new());
        let go_together = |one: &&Operation, next: &&Operation| {
            (one.slot, one.resend) == (next.slot, next.resend) && !one.resend.alone
        };
        let runs = operations.chunk_by(go_together);
        let mut batches = runs.flat_map(|run| run.chunks(CALL_LIMIT)).peekable();
        let mut unasked = question.as_ref();
        while let Some(batch) = batches.next() {
            let Operation { slot, resend, .. } = *batch[0];
            if resend.asking {
                commands.push(Command::new("ASKING", []));
                calls.push(0);
            }
            let can_ask = batches.peek().is_none() && !resend.alone && !resend.asking;
            let asked = unasked.take_if(|question| can_ask && question.witness.slot == slot);
            // A lone batch of releases knows for itself whether it has handed a lock over.
            let must_raise = asked.is_some() && (may_grant || !commands.is_empty());
            commands.push(script_call(session, batch, asked, must_raise, since, now));
            calls.push(batch.len());
        }
        if let Some(question) = unasked {
            commands.push(question.raise());
            calls.push(0);
        }
        (Self { calls, question }, commands)
    }

    /// One result for each operation, in order. If a whole call was turned away, each of its operations
    /// gets that [`Reply::Error`]. Grants and renewals do not count if the witness objects, or if there
    /// is a `shortfall` of replicas.
    pub(super) fn read(
        self,
        session: &Session,
        operations: &[&Operation],
        mut replies: Vec<Reply>,
        shortfall: Option<Error>,
    ) -> impl Iterator<Item = Result<Reply>> {
        let objection = self.question.zip(self.calls.last()).and_then(|(question, &count)| {
            let answer = match replies.get_mut(self.calls.len() - 1)? {
                // Releases that handed nothing over have no answer, and need none.
                Reply::Array(items) if count > 0 => items.drain(count.min(items.len())..).next()?,
                reply => reply.clone(),
            };
            session.take_raised(&question, &answer, shortfall.is_none()).err()
        });
        let calls = self.calls.into_iter().zip(replies);
        let replies = calls.flat_map(|(count, reply)| match reply {
            Reply::Array(replies) if replies.len() == count => replies,
            Reply::Error(_) => vec![reply; count],
            _ => vec![Reply::Nil; count],
        });
        replies.zip(operations).map(move |(reply, operation)| {
            match (reply, &objection, &shortfall) {
                (Reply::Bytes(failure), ..) => {
                    Err(server_error(&String::from_utf8_lossy(&failure)))
                }
                (reply @ Reply::Error(_), ..) => Ok(reply),
                // A place in the queue does not count either, since a message could turn it into a grant.
                (_, Some(error), _) if operation.effect == Effect::Takes => Err(error.clone()),
                (Reply::Int(1..), _, Some(error)) => Err(error.clone()),
                (reply, ..) => Ok(reply),
            }
        })
    }
}

fn script_call(
    session: &Session,
    batch: &[&Operation],
    question: Option<&Question>,
    must_raise: bool,
    since: Instant,
    now: Instant,
) -> Command {
    let (context, first) = (&session.server.context, batch[0]);
    let helpers = (!first.resend.alone).then(|| context.keys.helpers(first.slot));
    let helpers = helpers.as_ref().map_or(&[][..], |helpers| &helpers[..]);
    let witness = question.map(|question| &question.witness.key);
    let takes = batch.iter().any(|each| each.effect.may_take());
    let (name, script) =
        if first.resend.with_source { ("EVAL", &SCRIPT.source) } else { ("EVALSHA", &SCRIPT.sha1) };

    let size = script.len() + 288 + batch.iter().map(|each| each.size() + 1).sum::<usize>();
    let mut command = Command::with_capacity(name, 3 * batch.len() + 12, size);
    let mut number = itoa::Buffer::new();
    command.push(script.as_bytes());
    command.push(number.format(batch.len() + helpers.len() + witness.iter().len()).as_bytes());
    batch.iter().for_each(|each| command.push(each.key()));
    helpers.iter().chain(witness).for_each(|key| command.push(key));
    command.push(batch.iter().map(|each| each.code));
    command.push(if takes { number.format(session.not_after(since)).as_bytes() } else { b"" });
    for each in batch {
        command.push(each.record());
        command.push(each.terms());
    }
    let flags = [
        (NEEDS_REPLICAS, session.has_replicas()),
        (NOT_SUBSCRIBED, !context.is_subscribed.load(Ordering::Relaxed)),
        (GRANTS_PAUSED, session.unfit.is_some() || session.wait(now).is_some()),
    ];
    command.push(flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag as u8)));
    if let Some(question) = question {
        command.push(question.state().as_bytes());
        if must_raise {
            command.push(b"raise");
        }
    }
    command
}
