//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ports that systems give to outgoing connections, also with [`BUS_OFFSET`] added.
const RANGE: Range<u16> = 12_000..22_000;
/// A Cluster node also listens this far above its port.
pub(crate) const BUS_OFFSET: u16 = 10_000;

/// A free TCP port that no other testbed, in any process, takes until this is dropped.
///
/// Nothing listens on it, so by itself it is the address of a server that is down.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the claim: the kernel gives it to one process, and takes
    /// it back however that process ends.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a port.
    pub fn reserve() -> Self {
        // At random, so that a client left over from one test does not meet the next one's server.
        (0..1_000)
            .find_map(|_| Self::claim(fastrand::u16(RANGE)))
            .expect("no free port on loopback")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `redis://127.0.0.1:PORT/`.
    pub fn url(&self) -> String {
        format!("redis://{}/", loopback(self.number))
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind(loopback(number)).ok()?;
        (is_free(number) && is_free(number + BUS_OFFSET)).then_some(Self { number, _claim: claim })
    }
}

/// Binds without listening: a child being spawned on another thread briefly shares our sockets, and
/// a listening one would keep the server from binding.
fn is_free(number: u16) -> bool {
    TcpSocket::new_v4()
        .and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind(loopback(number))
        })
        .is_ok()
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
