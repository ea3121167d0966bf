//! Operations into script calls, and their replies back out.

use std::sync::atomic::Ordering;

use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::session::Session;
use crate::explain::server_error;
use crate::operation::{Effect, Operation, is_success};
use crate::script::{GRANTS_PAUSED, NEEDS_REPLICAS, NOT_SUBSCRIBED, SCRIPT};
use crate::transport::{Command, Reply};
use crate::witness::Question;

/// The most operations in one script call, which keeps the server busy for a few ms at worst.
pub(super) const BATCH_LIMIT: usize = 128;

/// Script calls that go out together.
pub(super) struct Pipeline {
    pub(super) commands: Vec<Command>,
    pub(super) shape: Shape,
}

/// What it takes to read a pipeline's replies.
pub(super) struct Shape {
    /// For each command, how many operations it carries.
    calls: Vec<usize>,
    /// The last command raises the witness's count, after its operations if it has any.
    question: Option<Question>,
}

/// What must hold for a pipeline's grants and renewals to count, and did not.
pub(super) struct Objections {
    replicas: Option<Error>,
    witness: Option<Error>,
}

impl Pipeline {
    /// Batches the operations, whose order it keeps. Those of one slot should be next to each other.
    pub(super) fn new(session: &Session, operations: &[Operation], now: Instant) -> Self {
        let may_grant = operations.iter().any(|each| each.effect.needs_confirming());
        // With replicas a release only offers the lock, and its heir's own request is the grant.
        let may_hand_over = !session.has_replicas()
            && operations.iter().any(|each| each.effect == Effect::Releases);
        // Where a restart cannot be told, renewals must not raise the count before others have seen it.
        let asks = (may_grant || may_hand_over) && session.own_grace(now).is_none();
        let question = asks.then(|| session.question(now)).flatten();

        let (mut commands, mut calls) = (Vec::with_capacity(1), Vec::with_capacity(1));
        let go_together = |one: &Operation, next: &Operation| {
            (one.slot, one.detour) == (next.slot, next.detour) && !one.detour.alone
        };
        let runs = operations.chunk_by(go_together);
        let mut batches = runs.flat_map(|run| run.chunks(BATCH_LIMIT)).peekable();
        let mut unasked = question.as_ref();
        while let Some(batch) = batches.next() {
            let Operation { slot, detour, .. } = batch[0];
            if detour.asking {
                commands.push(Command::new("ASKING", []));
                calls.push(0);
            }
            let can_ask = batches.peek().is_none() && !detour.alone && !detour.asking;
            let asked = unasked.take_if(|question| can_ask && question.witness.slot == slot);
            // A lone batch of releases knows for itself whether it has handed a lock over.
            let must_raise = asked.is_some() && (may_grant || !commands.is_empty());
            commands.push(script_call(session, batch, asked, must_raise, now));
            calls.push(batch.len());
        }
        if let Some(question) = unasked {
            commands.push(question.raise());
            calls.push(0);
        }
        Self { commands, shape: Shape { calls, question } }
    }
}

impl Shape {
    /// One result for each operation, in order, which [`Objections::apply`] may yet overrule. If a
    /// whole call was turned away, each of its operations gets that [`Reply::Error`].
    ///
    /// `shortfall` is why the replicas did not confirm the pipeline, if they had to and did not.
    pub(super) fn split(
        self,
        session: &Session,
        mut replies: Vec<Reply>,
        shortfall: Option<Error>,
    ) -> (impl Iterator<Item = Result<Reply>> + use<>, Objections) {
        let witness = self.question.zip(self.calls.last()).and_then(|(question, &count)| {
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
        let results = replies.map(|reply| match reply {
            Reply::Bytes(failure) => Err(server_error(&String::from_utf8_lossy(&failure))),
            reply => Ok(reply),
        });
        (results, Objections { replicas: shortfall, witness })
    }
}

impl Objections {
    pub(super) fn apply(&self, effect: Effect, result: Result<Reply>) -> Result<Reply> {
        match (&self.witness, &self.replicas, result?) {
            (_, _, reply @ Reply::Error(_)) => Ok(reply),
            // A place in the queue does not count either, since a message could turn it into a grant.
            (Some(error), _, _) if effect == Effect::Takes => Err(error.clone()),
            (_, Some(error), reply) if is_success(&reply) => Err(error.clone()),
            (_, _, reply) => Ok(reply),
        }
    }
}

fn script_call(
    session: &Session,
    batch: &[Operation],
    question: Option<&Question>,
    must_raise: bool,
    now: Instant,
) -> Command {
    let (context, first) = (&session.context, &batch[0]);
    let helpers = (!first.detour.alone).then(|| context.keys.helpers(first.slot));
    let helpers = helpers.as_ref().map_or(&[][..], |helpers| &helpers[..]);
    let witness = question.map(|question| &question.witness.key);
    let takes = batch.iter().any(|each| each.effect.may_take());
    let (name, script) =
        if first.detour.with_source { ("EVAL", &SCRIPT.source) } else { ("EVALSHA", &SCRIPT.sha1) };

    let size = script.len() + 288 + batch.iter().map(|each| each.size() + 1).sum::<usize>();
    let mut command = Command::with_capacity(name, 3 * batch.len() + 12, size);
    let mut number = itoa::Buffer::new();
    command.push(script.as_bytes());
    command.push(number.format(batch.len() + helpers.len() + witness.iter().len()).as_bytes());
    batch.iter().for_each(|each| command.push(each.key()));
    helpers.iter().chain(witness).for_each(|key| command.push(key));
    command.push(batch.iter().map(|each| each.letter));
    command.push(if takes { number.format(session.not_after(now)).as_bytes() } else { b"" });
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
