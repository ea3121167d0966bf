//! The proxy's state: its connections, the bytes on their way, and the rules that decide their fate.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

pub(super) type SharedNetwork = Arc<Mutex<Network>>;

const SUBSCRIBE: &[u8] = b"SUBSCRIBE\r\n";
/// How much of earlier requests is kept, to find a trigger that two reads have split.
const OVERLAP: usize = 2048;
/// How much of a connection's first requests is kept, to tell who opened it.
const GREETING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    Delay(Direction, Duration),
    Hold(Direction),
    DropReplies,
    CutAtReply,
    Cut,
    HideServerClose,
}

/// Changes the bytes of one read.
pub(super) type Edit = fn(&[u8]) -> Vec<u8>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Reach {
    All,
    Open,
    Later,
    Sender,
}

#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub(super) reach: Reach,
    /// Only subscribers, only the others, or both.
    pub(super) subscribers: Option<bool>,
    /// Only those whose first requests have these bytes.
    pub(super) greeting: Option<Vec<u8>>,
    pub(super) trigger: Option<Vec<u8>>,
}

impl Selection {
    fn admits(&self, link: &Link) -> bool {
        let has_greeted = |bytes: &Vec<u8>| memchr::memmem::find(&link.greeting, bytes).is_some();
        self.subscribers.is_none_or(|wanted| wanted == link.subscriber)
            && self.greeting.as_ref().is_none_or(has_greeted)
    }
}

#[derive(Debug)]
pub(super) struct Rule {
    selection: Selection,
    /// Emptied when the fault is lifted.
    effects: Vec<Effect>,
    /// The connections in reach, once it has started.
    ids: Option<std::ops::Range<u64>>,
    pub(super) struck: bool,
}

impl Rule {
    pub(super) fn new(selection: Selection, effects: Vec<Effect>) -> Self {
        Self { selection, effects, ids: None, struck: false }
    }

    pub(super) fn has_started(&self) -> bool {
        self.ids.is_some()
    }

    fn covers(&self, link: &Link) -> bool {
        !self.effects.is_empty()
            && self.ids.as_ref().is_some_and(|ids| ids.contains(&link.id))
            && self.selection.admits(link)
    }
}

#[derive(Debug)]
struct Link {
    id: u64,
    client: Arc<TcpStream>,
    server: Option<Arc<TcpStream>>,
    /// By [`Direction`].
    pipes: [Pipe; 2],
    /// The first request bytes, and the latest.
    greeting: Vec<u8>,
    recent: Vec<u8>,
    subscriber: bool,
    lost_replies: bool,
    sent_to_closed_server: bool,
    client_gone: bool,
}

#[derive(Debug, Default)]
struct Pipe {
    /// Bytes, and when they are due.
    queue: VecDeque<(Instant, Vec<u8>)>,
    ended: bool,
    closed: bool,
    ready: Arc<Condvar>,
}

impl Link {
    fn pipe(&mut self, direction: Direction) -> &mut Pipe {
        &mut self.pipes[direction as usize]
    }

    fn cut(&mut self) {
        self.client_gone = true;
        let _ = self.client.shutdown(Shutdown::Both);
    }

    fn wake(&self) {
        for pipe in &self.pipes {
            pipe.ready.notify_one();
        }
    }

    /// Whether the last `fresh` bytes of requests complete `needle`.
    fn just_sent(&self, needle: &[u8], fresh: usize) -> bool {
        let start = self.recent.len().saturating_sub(fresh + needle.len() - 1);
        memchr::memmem::find(&self.recent[start..], needle).is_some()
    }
}

/// What a writer does next.
pub(super) enum Next {
    Send(Vec<u8>),
    WaitUntil(Instant),
    Wait,
    Close,
}

#[derive(Debug, Default)]
pub(super) struct Network {
    /// Also the id of the next connection.
    pub(super) accepted: u64,
    links: BTreeMap<u64, Link>,
    rules: Vec<Rule>,
    /// By [`Direction`].
    pub(super) edits: [Option<Edit>; 2],
}

impl Network {
    /// Registers a connection. Gives its id, and what wakes its two writers.
    pub(super) fn open(
        &mut self,
        client: Arc<TcpStream>,
        server: Option<Arc<TcpStream>>,
    ) -> (u64, [Arc<Condvar>; 2]) {
        let id = self.accepted;
        self.accepted += 1;
        let link = Link {
            id,
            client,
            server,
            pipes: Default::default(),
            greeting: Vec::new(),
            recent: Vec::new(),
            subscriber: false,
            lost_replies: false,
            sent_to_closed_server: false,
            client_gone: false,
        };
        let ready = link.pipes.each_ref().map(|pipe| Arc::clone(&pipe.ready));
        self.links.insert(id, link);
        (id, ready)
    }

    pub(super) fn close(&mut self) {
        for mut link in std::mem::take(&mut self.links).into_values() {
            link.cut();
            let _ = link.server.as_ref().map(|server| server.shutdown(Shutdown::Both));
            link.wake();
        }
    }

    pub(super) fn count(&self, selection: &Selection) -> usize {
        self.links.values().filter(|link| !link.client_gone && selection.admits(link)).count()
    }

    pub(super) fn add(&mut self, rule: Rule) -> usize {
        let id = self.rules.len();
        let immediate = rule.selection.trigger.is_none();
        self.rules.push(rule);
        if immediate {
            self.start(id, self.accepted);
        }
        id
    }

    pub(super) fn rule(&self, id: usize) -> &Rule {
        &self.rules[id]
    }

    pub(super) fn lift(&mut self, chosen: impl Fn(usize) -> bool) {
        for (_, rule) in self.rules.iter_mut().enumerate().filter(|(id, _)| chosen(*id)) {
            rule.effects.clear();
        }
        for link in self.links.values_mut() {
            if link.lost_replies
                && !link.subscriber
                && !suffers(&self.rules, link, Effect::DropReplies)
            {
                link.cut();
            }
            link.wake();
        }
    }

    /// Takes bytes that a reader has read.
    pub(super) fn arrive(&mut self, id: u64, direction: Direction, bytes: &[u8]) {
        if direction == Direction::Requests {
            self.watch_request(id, bytes);
        }
        let Some(link) = self.links.get_mut(&id).filter(|link| !link.client_gone) else {
            return;
        };
        let mut due = Instant::now();
        let mut lost = false;
        for rule in &mut self.rules {
            if !rule.covers(link) {
                continue;
            }
            for &effect in &rule.effects {
                match (effect, direction) {
                    (Effect::Delay(way, time), _) if way == direction => due += time,
                    (Effect::Hold(way), _) if way == direction => {}
                    (Effect::DropReplies, Direction::Replies) => lost = true,
                    (Effect::CutAtReply, Direction::Replies) => link.cut(),
                    _ => continue,
                }
                rule.struck = true;
            }
        }
        link.lost_replies |= lost;
        if !lost && !link.client_gone {
            let pipe = link.pipe(direction);
            let edit = self.edits[direction as usize].unwrap_or(<[u8]>::to_vec);
            pipe.queue.push_back((due, edit(bytes)));
            pipe.ready.notify_one();
        }
    }

    /// Notes that a reader has reached the end of its stream.
    pub(super) fn end(&mut self, id: u64, direction: Direction) {
        if let Some(link) = self.links.get_mut(&id) {
            link.pipe(direction).ended = true;
            link.client_gone |= direction == Direction::Requests;
            link.wake();
        }
    }

    pub(super) fn next(&mut self, id: u64, direction: Direction) -> Next {
        let Some(link) = self.links.get_mut(&id) else {
            return Next::Close;
        };
        if suffers(&self.rules, link, Effect::Hold(direction)) {
            return Next::Wait;
        }
        let close_is_hidden = direction == Direction::Replies
            && !(link.sent_to_closed_server || link.client_gone)
            && suffers(&self.rules, link, Effect::HideServerClose);
        let pipe = link.pipe(direction);
        let now = Instant::now();
        if let Some((_, bytes)) = pipe.queue.pop_front_if(|(due, _)| *due <= now) {
            return Next::Send(bytes);
        }
        match pipe.queue.front() {
            Some(&(due, _)) => Next::WaitUntil(due),
            None if !pipe.ended || close_is_hidden => Next::Wait,
            None => {
                pipe.closed = true;
                if link.pipes.iter().all(|pipe| pipe.closed) {
                    self.links.remove(&id);
                }
                Next::Close
            }
        }
    }

    /// Learns what it can from a request: who subscribes, and which faults start.
    fn watch_request(&mut self, id: u64, bytes: &[u8]) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        link.greeting.extend(bytes.iter().take(GREETING - link.greeting.len()));
        link.recent.drain(..link.recent.len().saturating_sub(OVERLAP));
        link.recent.extend_from_slice(bytes);
        link.subscriber |= link.just_sent(SUBSCRIBE, bytes.len());
        if link.pipe(Direction::Replies).ended {
            link.sent_to_closed_server = true;
            link.wake();
        }
        for index in 0..self.rules.len() {
            let (rule, link) = (&self.rules[index], &self.links[&id]);
            if let Some(trigger) = &rule.selection.trigger
                && !rule.has_started()
                && !rule.effects.is_empty()
                && rule.selection.admits(link)
                && link.just_sent(trigger, bytes.len())
            {
                self.start(index, id);
            }
        }
    }

    fn start(&mut self, index: usize, sender: u64) {
        let rule = &mut self.rules[index];
        rule.ids = Some(match rule.selection.reach {
            Reach::All => 0..u64::MAX,
            Reach::Open => 0..self.accepted,
            Reach::Later => self.accepted..u64::MAX,
            Reach::Sender => sender..sender + 1,
        });
        if rule.effects.contains(&Effect::Cut) {
            for link in self.links.values_mut() {
                if rule.covers(link) {
                    link.cut();
                    rule.struck = true;
                }
            }
        }
    }
}

fn suffers(rules: &[Rule], link: &Link, effect: Effect) -> bool {
    rules.iter().any(|rule| rule.effects.contains(&effect) && rule.covers(link))
}
