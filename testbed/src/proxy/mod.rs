//! A TCP proxy that misbehaves on request.
//!
//! It runs on plain threads: they outlive any runtime, and they sleep more precisely than tokio's
//! timer, whose step is a millisecond.

mod fault;
mod link;
mod listener;
mod network;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::fault::{Connections, Fault};
use self::listener::Listener;
use self::network::{Direction, Reach, SharedNetwork};
use crate::Port;

/// A proxy in front of one server on loopback. Dropping it closes its connections.
///
/// Pick [`Connections`], then say what goes wrong with them. Faults add up, and last until they are
/// [lifted](Fault::lift) or the proxy is [healed](Self::heal).
///
/// ```
/// # use std::time::Duration;
/// # let server = tenure_testbed::RedisServer::start();
/// let proxy = tenure_testbed::Proxy::start(server.port());
/// proxy.all().round_trip(Duration::from_millis(1));
/// proxy.all().subscribers().cut();
/// proxy.open_now().silence();
/// let late = proxy.sender_of("order:42").hold_requests();
/// late.lift();
/// proxy.heal();
/// ```
#[derive(Debug)]
pub struct Proxy {
    network: SharedNetwork,
    listener: Mutex<Option<Listener>>,
    port: Port,
    server_port: u16,
}

impl Proxy {
    /// Starts a faultless proxy for the server at `server_port`.
    pub fn start(server_port: u16) -> Self {
        let proxy = Self {
            network: Arc::default(),
            listener: Mutex::new(None),
            port: Port::reserve(),
            server_port,
        };
        proxy.accept();
        proxy
    }

    /// `redis://127.0.0.1:PORT/`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Every connection, open now or later.
    pub fn all(&self) -> Connections {
        Connections::new(&self.network, Reach::All)
    }

    /// The connections that are open when the fault starts. New ones work.
    pub fn open_now(&self) -> Connections {
        Connections::new(&self.network, Reach::Open)
    }

    /// The connections that are opened after the fault starts. Old ones work.
    pub fn opened_later(&self) -> Connections {
        Connections::new(&self.network, Reach::Later)
    }

    /// The one connection that next sends `bytes`, from that request on.
    pub fn sender_of(&self, bytes: impl AsRef<[u8]>) -> Connections {
        Connections::new(&self.network, Reach::Sender).after(bytes)
    }

    /// From now on, passes each read from a client through `edit`.
    pub fn edit_requests(&self, edit: fn(&[u8]) -> Vec<u8>) {
        self.network.lock().edits[Direction::Requests as usize] = Some(edit);
    }

    /// From now on, passes each read from the server through `edit`, to imitate another server.
    pub fn edit_replies(&self, edit: fn(&[u8]) -> Vec<u8>) {
        self.network.lock().edits[Direction::Replies as usize] = Some(edit);
    }

    /// How many connections are open at the client's end.
    pub fn connections(&self) -> usize {
        self.all().count()
    }

    /// How many connections there have been.
    pub fn accepted(&self) -> u64 {
        self.network.lock().accepted
    }

    /// Refuses new connections. Open ones go on, unless they are [cut](Connections::cut) too.
    pub fn refuse(&self) {
        *self.listener.lock() = None;
    }

    /// Takes new connections again.
    pub fn accept(&self) {
        let mut listener = self.listener.lock();
        listener
            .get_or_insert_with(|| Listener::start(self.port(), self.server_port, &self.network));
    }

    /// Lifts every fault, and takes new connections again.
    pub fn heal(&self) {
        self.network.lock().lift(|_| true);
        self.accept();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        self.network.lock().close();
    }
}
