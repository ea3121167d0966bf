//! Telling that a server has lost data, and how long it must then grant nothing.
//!
//! Each primary has a witness key whose count rises with every grant and renewal. A process shows the
//! server what it last knew of that key. If the key is another or its count is lower, the server has
//! forgotten something, and `lua/witness.lua` records a pause in the key for everyone to read. That
//! covers an empty restart, a flush, an old snapshot and a stale replica's promotion alike.
//!
//! The witness is consulted after a pipeline's operations and, like `WAIT`, decides whether their
//! grants count. So it works the same where it is in another Cluster slot than they are.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_core::{Error, Result};

use crate::Options;
use crate::explain::server_error;
use crate::options::USUAL_GRACE;
use crate::script::WITNESS_SCRIPT;
use crate::transport::{Command, Reply};

/// What this process knows of one witness key. It outlasts connections and failovers.
pub(crate) struct Witness {
    pub(crate) slot: u16,
    pub(crate) key: Vec<u8>,
    known: Mutex<Known>,
}

/// Times are the server's, in µs.
#[derive(Clone, Default)]
struct Known {
    /// Only a count that every replica has, since a failover may lose any other.
    count: u64,
    state: Arc<State>,
    /// When the server last had all this, or 0 if the replicas may not even have the key.
    seen: u64,
    /// The server has restarted or lost data, and the holders have yet to be told.
    has_news: bool,
}

/// All of the key but its counts. It is empty before the first answer.
#[derive(Default)]
struct State {
    text: String,
    since: u64,
    pause_ends: u64,
}

/// Why a server grants nothing, and for how much longer.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    /// It may have restarted, and those who would know have yet to speak.
    Grace(Duration),
    /// It is known to have lost data.
    Pause(Duration),
}

/// One consultation of a witness.
pub(crate) struct Question {
    pub(crate) witness: Arc<Witness>,
    known: Known,
    /// The server's time when it was sent, at the least.
    sent: u64,
}

/// What the server is told of the connection that asks.
pub(crate) struct Asker<'a> {
    pub(crate) options: &'a Options,
    pub(crate) run_id: Option<&'a str>,
    /// Only a connection's first call compares the run, or servers behind one address would take
    /// turns at starting the grace.
    pub(crate) is_first_call: bool,
}

impl Witness {
    pub(crate) fn new(slot: u16, key: Vec<u8>) -> Self {
        Self { slot, key, known: Mutex::default() }
    }

    pub(crate) fn ask(self: Arc<Self>, server_time: u64) -> Question {
        let known = self.known.lock().clone();
        Question { witness: self, known, sent: server_time }
    }

    pub(crate) fn wait(&self, options: &Options, server_time: u64) -> Option<Wait> {
        self.known.lock().state.wait(options, server_time)
    }

    /// Whether its grace begins later than a rough reading of the server's clock can explain.
    pub(crate) fn is_ahead_of(&self, server_time: u64) -> bool {
        Duration::from_micros(self.known.lock().state.since.saturating_sub(server_time))
            > USUAL_GRACE
    }

    /// Whether the server has restarted or lost data since this was last asked.
    pub(crate) fn take_news(&self) -> bool {
        mem::take(&mut self.known.lock().has_news)
    }
}

impl Question {
    /// Adds the three arguments of `consult_witness` that follow the key.
    pub(crate) fn push_arguments(&self, command: &mut Command, asker: &Asker) {
        let Known { count, state, seen, .. } = &self.known;
        let (pause, run) = (asker.options.pause().as_micros(), asker.run_id.unwrap_or("-"));
        command.push(format!("{count:016}").as_bytes());
        command.push(state.text.as_bytes());
        command.push(format!("{seen} {pause} {run} {}", u8::from(asker.is_first_call)).as_bytes());
    }

    /// The question as a call of its own. That has its source, so it never meets `NOSCRIPT`.
    pub(crate) fn command(&self, asker: &Asker, raises: bool) -> Command {
        let mut command = Command::new("EVAL", [&WITNESS_SCRIPT, "1"]);
        command.push(&self.witness.key);
        self.push_arguments(&mut command, asker);
        if raises {
            command.push(b"raise");
        }
        command
    }

    /// Takes the answer, and returns what applied when the question was sent. `is_confirmed` says
    /// that every replica has what the answer shows.
    pub(crate) fn answer(
        self,
        reply: &Reply,
        is_confirmed: bool,
        options: &Options,
    ) -> Result<Option<Wait>> {
        let (count, confirmed, state) = self.read(reply).ok_or_else(|| {
            let error = match reply.items().first().and_then(Reply::text) {
                Some(failure) => server_error(failure),
                None => reply.unexpected(),
            };
            error.context(format_args!("the key {}", self.witness.key.escape_ascii()))
        })?;
        let count = if is_confirmed { count } else { confirmed };
        let seen = if is_confirmed || count > 0 { self.sent } else { 0 };
        let wait = state.wait(options, self.sent);

        let mut known = self.witness.known.lock();
        let mut is_new_pause = false;
        if known.state.text == state.text {
            (known.count, known.seen) = (known.count.max(count), known.seen.max(seen));
        } else if known.state.text == self.known.state.text {
            // Otherwise a later answer may have overtaken this one, and the next question decides.
            let is_news = !known.state.text.is_empty() && known.state.since != state.since;
            is_new_pause = known.state.pause_ends != state.pause_ends;
            *known = Known { count, state, seen, has_news: known.has_news || is_news };
        }
        drop(known);
        if let (true, Some(Wait::Pause(left))) = (is_new_pause, wait) {
            tracing::warn!(target: "tenure", ?left, "the server has lost data, so grants are paused");
        }
        Ok(wait)
    }

    fn read(&self, reply: &Reply) -> Option<(u64, u64, Arc<State>)> {
        let mut parts = reply.text()?.splitn(3, ' ');
        let (count, confirmed) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let text = parts.next()?;
        if text == self.known.state.text {
            return Some((count, confirmed, self.known.state.clone()));
        }
        let field = |index| text.split(' ').nth(index)?.parse().ok();
        let state = State { text: text.to_owned(), since: field(1)?, pause_ends: field(3)? };
        Some((count, confirmed, Arc::new(state)))
    }
}

impl State {
    fn wait(&self, options: &Options, server_time: u64) -> Option<Wait> {
        if options.restart_grace.is_zero() {
            return None;
        }
        let left = |end: Duration| {
            end.checked_sub(Duration::from_micros(server_time)).filter(|left| !left.is_zero())
        };
        let pause = left(Duration::from_micros(self.pause_ends)).map(Wait::Pause);
        pause.or(left(Duration::from_micros(self.since) + options.restart_grace).map(Wait::Grace))
    }
}

impl Wait {
    /// What to tell an acquire.
    pub(crate) fn error(self) -> Error {
        match self {
            Self::Grace(left) => Error::unavailable(format!(
                "the server may have just restarted, and grants nothing for {} ms more (restart_grace)",
                left.as_millis()
            )),
            Self::Pause(left) => Error::unavailable(format!(
                "the server has lost data, and grants nothing for {:.1} s more, until the locks that \
                 it forgot have lapsed (loss_pause)",
                left.as_secs_f64()
            ))
            .during_pause(),
        }
    }
}
