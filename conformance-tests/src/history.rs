//! The record of a case's calls, which a failure shows.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_core::backend::{Action, Claim, Token};
use tenure_core::{ErrorKind, Mode, Result};
use tokio::time::Instant;

/// How many of the first and of the last calls a report shows.
const SHOWN: (usize, usize) = (20, 60);

pub(crate) struct History {
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    /// Tokens are shown by number, in order of appearance.
    tokens: HashMap<Token, usize>,
    last_tokens: HashMap<Arc<str>, Token>,
    slowest_call: Duration,
    has_seen_an_outage: bool,
}

struct Entry {
    client: char,
    request: String,
    is_call: bool,
    sent: Instant,
    answer: Option<(Instant, String)>,
}

/// A call, as its client's [`Recorder`] is told of it.
pub(crate) enum Request<'a> {
    Act(&'a Claim, Action),
    Name(&'static str, &'a str),
}

/// One client's pen.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub(crate) history: Arc<History>,
    pub(crate) client: char,
}

impl History {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), state: Mutex::default() }
    }

    pub(crate) fn slowest_call(&self) -> Duration {
        self.state.lock().slowest_call
    }

    /// Like [`slowest_call`](Self::slowest_call), but a call counts before it is answered, and for ever if the
    /// backend could not answer it.
    pub(crate) fn longest_wait(&self) -> Duration {
        let state = self.state.lock();
        let unanswered =
            state.entries.iter().filter(|entry| entry.is_call && entry.answer.is_none());
        let waits = unanswered.map(|entry| entry.sent.elapsed());
        if state.has_seen_an_outage {
            Duration::MAX
        } else {
            waits.fold(state.slowest_call, Duration::max)
        }
    }

    /// The number by which the token is shown.
    pub(crate) fn alias(&self, token: Token) -> usize {
        self.state.lock().alias(token)
    }

    /// Forgets the calls on other locks.
    pub(crate) fn keep_only(&self, name: &str) {
        let quoted = format!("{name:?}");
        self.state.lock().entries.retain(|entry| entry.request.contains(&quoted));
    }

    /// The token of the latest call on this lock.
    pub(crate) fn last_token_on(&self, name: &str) -> Option<Token> {
        self.state.lock().last_tokens.get(name).copied()
    }

    pub(crate) fn clear(&self) {
        let mut state = self.state.lock();
        state.entries.clear();
        state.tokens.clear();
    }

    fn write_entry(&self, f: &mut fmt::Formatter<'_>, entry: &Entry) -> fmt::Result {
        let millis = |moment: Instant| (moment - self.start).as_secs_f64() * 1e3;
        let Entry { client, request, sent, answer, .. } = entry;
        write!(f, "{:9.1} ", millis(*sent))?;
        match answer {
            Some((at, answer)) => {
                writeln!(f, "{:9.1}  {client}  {request} -> {answer}", millis(*at))
            }
            None => writeln!(f, "{:>9}  {client}  {request}", "-"),
        }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = &self.state.lock().entries;
        let (first, rest) = entries.split_at(entries.len().min(SHOWN.0));
        let (skipped, last) = rest.split_at(rest.len().saturating_sub(SHOWN.1));
        writeln!(f, "  sent ms  answered  client and call")?;
        first.iter().try_for_each(|entry| self.write_entry(f, entry))?;
        if !skipped.is_empty() {
            writeln!(f, "{:21}({} more)", "", skipped.len())?;
        }
        last.iter().try_for_each(|entry| self.write_entry(f, entry))
    }
}

impl State {
    fn describe(&mut self, request: &Request<'_>) -> String {
        match *request {
            Request::Name(method, name) => format!("{method}({name:?})"),
            Request::Act(claim, action) => {
                let claim = self.describe_claim(claim);
                let more = match action {
                    Action::SwapToken(old) => format!(", from token {}", self.alias(old)),
                    Action::Restore(fence) => format!(", fence {fence}"),
                    _ => String::new(),
                };
                format!("{}({claim}{more})", method(action))
            }
        }
    }

    fn describe_claim(&mut self, claim: &Claim) -> String {
        let Claim { name, token, lease, mode, fence_floor, .. } = claim;
        self.last_tokens.insert(name.clone(), *token);
        let mut text = format!("{name:?}, token {}, {lease:?}", self.alias(*token));
        if *mode != Mode::Exclusive {
            text += &format!(", {mode}");
        }
        if *fence_floor != 0 {
            text += &format!(", floor {fence_floor}");
        }
        text
    }

    fn alias(&mut self, token: Token) -> usize {
        let next = self.tokens.len() + 1;
        *self.tokens.entry(token).or_insert(next)
    }
}

impl Recorder {
    /// Records something that the backend never sees.
    pub(crate) fn note(&self, request: &Request<'_>, what: &str) {
        let mut state = self.history.state.lock();
        let request = format!("[{what}: {}]", state.describe(request));
        state.entries.push(self.entry(request, false));
    }

    pub(crate) async fn record<T: Debug>(
        &self,
        request: &Request<'_>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (index, sent) = {
            let mut state = self.history.state.lock();
            let entry = self.entry(state.describe(request), true);
            let place = (state.entries.len(), entry.sent);
            state.entries.push(entry);
            place
        };
        let answer = call.await;
        let text = match &answer {
            Ok(value) => format!("{value:?}"),
            Err(error) => format!("{error:?}"),
        };
        let mut state = self.history.state.lock();
        state.slowest_call = state.slowest_call.max(sent.elapsed());
        state.has_seen_an_outage |=
            answer.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unavailable);
        // The history may have been cleared meanwhile.
        if let Some(entry) = state.entries.get_mut(index).filter(|entry| entry.sent == sent) {
            entry.answer = Some((Instant::now(), format!("{text:.400}")));
        }
        answer
    }

    fn entry(&self, request: String, is_call: bool) -> Entry {
        Entry { client: self.client, request, is_call, sent: Instant::now(), answer: None }
    }
}

/// The name of the trait's method.
pub(crate) fn method(action: Action) -> &'static str {
    match action {
        Action::TryAcquire => "try_acquire",
        Action::Enqueue(_) => "enqueue",
        Action::Extend => "extend",
        Action::Release => "release",
        Action::HoldOn => "hold_on",
        Action::SwapToken(_) => "swap_token",
        Action::Restore(_) => "restore",
        _ => "an unknown method",
    }
}
