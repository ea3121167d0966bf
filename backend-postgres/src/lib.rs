//! tenure's locks in a PostgreSQL table, and [`fence`] for transactions under any of its locks.
//!
//! Applications get this as `tenure::postgres`.
#![forbid(unsafe_code)]

mod connections;
mod fence;
mod schema;
mod store;
mod survey;
mod wakes;

pub use self::fence::fence;
pub use self::schema::SCHEMA;
pub use self::store::PostgresStore;
pub use self::survey::ServerReport;
