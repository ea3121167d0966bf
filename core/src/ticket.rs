//! A held lock as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use crc::{CRC_32_ISO_HDLC, Crc};

use crate::backend::Token;
use crate::deadline::whole_millis;
use crate::lease::Grant;
use crate::options::{MIN_LEASE, Options, check_name};
use crate::{Error, Mode, Result};

/// Names the format. A later one gets another number, and this one is still read.
const FORMAT: &str = "tenure1.";
const CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// A held lock on its way to another process.
///
/// [`Guard::ticket`](crate::Guard::ticket) and [`Guard::detach`](crate::Guard::detach) make one,
/// `Display` and `FromStr` turn it into URL-safe text and back, and
/// [`Locks::resume`](crate::Locks::resume) makes it a guard again, once. Whoever has the text can
/// take the lock, so `Debug` shows only its name.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> tenure::Result<()> {
/// # let locks = tenure::connect("memory://").await?;
/// let text = locks.lock("export:7").await?.detach().to_string();
/// // In the process that is sent `text`:
/// let guard = locks.resume(text.parse()?).await?;
/// # guard.release().await }
/// ```
#[derive(Clone, Eq, PartialEq)]
pub struct Ticket {
    pub(crate) name: Arc<str>,
    pub(crate) token: Token,
    pub(crate) fence: i64,
    mode: Mode,
    renews: bool,
    lease: Duration,
    /// What was left of each when the ticket was made.
    min_hold: Duration,
    max_hold: Option<Duration>,
}

impl Ticket {
    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn new(grant: &Grant) -> Self {
        let left = |end| whole_millis(grant.clock.until(end));
        let min_hold = left(grant.min_hold_ends);
        Self {
            name: grant.claim.name.clone(),
            token: grant.claim.token,
            fence: grant.fence,
            mode: grant.claim.mode,
            renews: grant.renewal.renews,
            lease: grant.renewal.lease,
            min_hold,
            max_hold: grant.renewal.max_hold_ends.map(|end| left(end).max(min_hold).max(MIN_LEASE)),
        }
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            lease: Some(self.lease),
            no_renewal: !self.renews,
            min_hold: self.min_hold,
            max_hold: self.max_hold,
            mode: self.mode,
            label: None,
        }
    }

    /// Big-endian fields, then the name, then a checksum of both.
    fn encode(&self) -> Vec<u8> {
        let millis = |duration: Duration| (duration.as_millis() as u32).to_be_bytes();
        let mut bytes = [
            &self.token.to_bits().to_be_bytes()[..],
            &self.fence.to_be_bytes(),
            &self.mode.limit().to_be_bytes(),
            &[self.renews.into()],
            &millis(self.lease),
            &millis(self.min_hold),
            &millis(self.max_hold.unwrap_or_default()),
            self.name.as_bytes(),
        ]
        .concat();
        bytes.extend(CHECKSUM.checksum(&bytes).to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let millis = |bytes| Duration::from_millis(u32::from_be_bytes(bytes).into());

        let (mut rest, checksum) = bytes.split_last_chunk()?;
        if CHECKSUM.checksum(rest) != u32::from_be_bytes(*checksum) {
            return None;
        }
        Some(Self {
            token: Token::from_bits(u128::from_be_bytes(take(&mut rest)?)),
            fence: i64::from_be_bytes(take(&mut rest)?),
            mode: Mode::from_limit(u32::from_be_bytes(take(&mut rest)?)),
            renews: take(&mut rest)? == [1],
            lease: millis(take(&mut rest)?),
            min_hold: millis(take(&mut rest)?),
            max_hold: Some(millis(take(&mut rest)?)).filter(|most| !most.is_zero()),
            name: str::from_utf8(rest).ok().filter(|name| check_name(name).is_ok())?.into(),
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}{}", URL_SAFE_NO_PAD.encode(self.encode()))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(encoded) = text.trim().strip_prefix(FORMAT) else {
            return Err(Error::invalid(format!("not a ticket: it should start with {FORMAT:?}")));
        };
        let ticket = URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|bytes| Self::decode(&bytes));
        ticket.ok_or_else(|| Error::invalid("the ticket is damaged or cut short"))
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("name", &self.name).finish_non_exhaustive()
    }
}
