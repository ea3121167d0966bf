//! Every feature of tenure's locks, on any store with compare-and-swap.
//!
//! A [`Store`] keeps versioned records and tells the time. It knows nothing of locks. A [`StoreBackend`]
//! keeps each lock in one record, and applies the rules in the client.
//!
//! Applications get this as `tenure::store`.
#![forbid(unsafe_code)]

mod backend;
mod call;
mod clock;
mod contents;
mod draft;
mod slot;
mod store;
mod worker;

pub use tenure_core::backend::async_trait;

pub use self::backend::StoreBackend;
pub use self::store::{Answer, ClientId, Record, Reply, Request, Store, Wakes, Write};
