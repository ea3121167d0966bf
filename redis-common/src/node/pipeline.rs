//! Operations into script calls, and their replies back out.

use std::sync::atomic::Ordering;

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
        let mut to_raise = snapshot.as_ref();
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
            commands.push(script_call(session, chunk, raised, must_raise, since, now));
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
        mut replies: Vec<Reply>,
        shortfall: Option<Error>,
    ) -> impl Iterator<Item = Result<Reply>> {
        let objection = self.snapshot.zip(self.calls.last()).and_then(|(snapshot, &count)| {
            let answer = match replies.get_mut(self.calls.len() - 1)? {
                // Releases that handed nothing over have no answer, and need none.
                Reply::Array(items) if count > 0 => items.drain(count.min(items.len())..).next()?,
                reply => reply.clone(),
            };
            session.handle_raise(&snapshot, &answer, shortfall.is_none()).err()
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
                (_, Some(error), _) if operation.effect() == Effect::Takes => Err(error.clone()),
                (Reply::Int(1..), _, Some(error)) => Err(error.clone()),
                (reply, ..) => Ok(reply),
            }
        })
    }
}

fn script_call(
    session: &Session,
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
    let (name, script) =
        if first.resend.with_source { ("EVAL", &SCRIPT.source) } else { ("EVALSHA", &SCRIPT.sha1) };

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
