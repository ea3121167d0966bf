//! Choosing connections, and what goes wrong with them.

use std::sync::Arc;
use std::time::Duration;

use super::network::Direction::{Replies, Requests};
use super::network::{Effect, Reach, Rule, Selection, SharedNetwork};

/// Some of a [`Proxy`](super::Proxy)'s connections.
#[derive(Clone, Debug)]
#[must_use = "this only chooses connections: say what happens to them"]
pub struct Connections {
    network: SharedNetwork,
    selection: Selection,
}

impl Connections {
    pub(super) fn new(network: &SharedNetwork, reach: Reach) -> Self {
        Self {
            network: Arc::clone(network),
            selection: Selection { reach, subscribers: None, greeting: None, trigger: None },
        }
    }

    /// Only those that have sent `SUBSCRIBE`, from that request on.
    pub fn subscribers(mut self) -> Self {
        self.selection.subscribers = Some(true);
        self
    }

    /// Only those that have not sent `SUBSCRIBE`.
    pub fn commands(mut self) -> Self {
        self.selection.subscribers = Some(false);
        self
    }

    /// Only those that began by sending `bytes`, such as a login.
    pub(crate) fn greeting(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.selection.greeting = Some(bytes.as_ref().to_vec());
        self
    }

    /// The fault starts when one of them next sends `bytes`, and affects that request too.
    pub fn after(mut self, bytes: impl AsRef<[u8]>) -> Self {
        assert!(!bytes.as_ref().is_empty(), "a trigger needs at least one byte");
        self.selection.trigger = Some(bytes.as_ref().to_vec());
        self
    }

    /// How many of them are open at the client's end.
    pub fn count(&self) -> usize {
        self.network.lock().count(&self.selection)
    }

    /// Adds half of `time` each way.
    pub fn round_trip(self, time: Duration) -> Fault {
        self.suffer([Effect::Delay(Requests, time / 2), Effect::Delay(Replies, time / 2)])
    }

    /// Delays each request by `time`. Order and throughput stay as they were.
    pub fn delay_requests(self, time: Duration) -> Fault {
        self.suffer([Effect::Delay(Requests, time)])
    }

    /// Delays each reply or message by `time`. Order and throughput stay as they were.
    pub fn delay_replies(self, time: Duration) -> Fault {
        self.suffer([Effect::Delay(Replies, time)])
    }

    /// Keeps requests until the fault is lifted. They then reach the server, even if the client has
    /// hung up or was cut off meanwhile.
    pub fn hold_requests(self) -> Fault {
        self.suffer([Effect::Hold(Requests)])
    }

    /// Keeps replies and messages until the fault is lifted.
    pub fn hold_replies(self) -> Fault {
        self.suffer([Effect::Hold(Replies)])
    }

    /// Holds everything both ways, as a dead network does. Neither end learns that the other has
    /// closed, so the server can restart unnoticed.
    pub fn silence(self) -> Fault {
        self.suffer([Effect::Hold(Requests), Effect::Hold(Replies)])
    }

    /// Discards replies and messages. When the fault is lifted, a command connection that lost any
    /// is cut, since its client would match later replies to the wrong requests.
    pub fn drop_replies(self) -> Fault {
        self.suffer([Effect::DropReplies])
    }

    /// Lets requests through, and cuts the connection in place of its next reply.
    pub fn cut_at_reply(self) -> Fault {
        self.suffer([Effect::CutAtReply])
    }

    /// Closes the connections, once. A request that triggers this never reaches the server.
    pub fn cut(self) -> Fault {
        self.suffer([Effect::Cut])
    }

    /// A client learns that the server has closed only when it next sends, as after a power cut.
    pub fn hide_server_close(self) -> Fault {
        self.suffer([Effect::HideServerClose])
    }

    fn suffer(self, effects: impl Into<Vec<Effect>>) -> Fault {
        let id = self.network.lock().add(Rule::new(self.selection, effects.into()));
        Fault { network: self.network, id }
    }
}

/// Something that goes wrong in a [`Proxy`](super::Proxy). Dropping this does not end it.
#[derive(Debug)]
pub struct Fault {
    network: SharedNetwork,
    id: usize,
}

impl Fault {
    /// Whether the request that it waited for has come. True at once if it waits for none.
    pub fn has_started(&self) -> bool {
        self.network.lock().rule(self.id).has_started()
    }

    /// Whether it has yet delayed, held or dropped any bytes, or cut a connection.
    pub fn has_struck(&self) -> bool {
        self.network.lock().rule(self.id).struck
    }

    /// Ends the fault. What it held goes on its way, in order.
    pub fn lift(&self) {
        self.network.lock().lift(|id| id == self.id);
    }
}
