//! Reaching the server.

use tenure::Locks;

use crate::exit::{self, Failure};

/// A default would give each host a lock of its own wherever the variable is lost, as under cron.
pub(crate) fn required(url: Option<String>) -> Result<String, Failure> {
    let message = "no server is given: pass --url, or set TENURE_URL (cron does not inherit it)";
    url.filter(|url| !url.trim().is_empty()).ok_or_else(|| Failure::new(exit::USAGE, message))
}

pub(crate) async fn connect(url: &str) -> Result<Locks, Failure> {
    refuse_memory(url)?;
    Ok(tenure::connect(url).await?)
}

pub(crate) fn refuse_memory(url: &str) -> Result<(), Failure> {
    if url.trim_start().to_ascii_lowercase().starts_with("memory:") {
        let message =
            "memory:// would exclude nobody, as no other process sees it: use sqlite:///path";
        return Err(Failure::new(exit::USAGE, message));
    }
    Ok(())
}
