//! The suite that proves a backend of tenure's distributed locks.
//!
//! Write a [`Fixture`], name it in [`suite!`], and give that test target `harness = false`:
//!
//! ```no_run
//! use tenure_backend_memory::MemoryBackend;
//! use tenure_conformance::{BoxError, Fixture};
//!
//! struct Memory(MemoryBackend);
//!
//! impl Fixture for Memory {
//!     type Backend = MemoryBackend;
//!
//!     async fn start() -> Result<Self, BoxError> {
//!         Ok(Self(MemoryBackend::new()))
//!     }
//!
//!     async fn client(&self) -> Result<MemoryBackend, BoxError> {
//!         Ok(self.0.clone())
//!     }
//! }
//!
//! tenure_conformance::suite!(Memory);
//! ```
//!
//! Each case is then a named test under `cargo test` and nextest. One that needs a capability which
//! the backend does not declare is ignored, with the reason. A failure names the broken [`Promise`]
//! and shows the calls that broke it.
//!
//! [`Suite`] runs several fixtures in one binary, [`Runner`] runs cases from your own code, and
//! [`Faulty`] is the wrapper through which the cases lose, delay and repeat calls.
//!
//! # Slow stores and noisy machines
//!
//! A case fails at once only on evidence that no delay can explain, such as a grant that was
//! received before the previous lease can have ended. When a delay could explain what it saw, and
//! it has measured one, it says so on standard error and runs again with leases twice as long. It
//! fails if that happens four times in a row.
#![forbid(unsafe_code)]

mod case;
mod cases;
mod client;
mod contract;
mod faulty;
mod fixture;
mod history;
mod promise;
mod referee;
mod runner;
mod scene;
mod stalls;
mod suite;
mod verdict;

pub use case::Case;
pub use faulty::{Call, Fault, Faulty, Stall};
pub use fixture::{BoxError, Fixture};
pub use promise::Promise;
pub use runner::{Failure, Outcome, Runner, seed};
pub use suite::Suite;
