//! The rules of one lock, as functions of its state, an operation and the time.
//!
//! The memory backend and `tenure-store` apply them. Nothing here is for applications, or stable.
#![forbid(unsafe_code)]

mod event;
mod lock;

pub use self::event::Event;
pub use self::lock::{Environment, Holder, Lock, Standing, Time, Waiter};
