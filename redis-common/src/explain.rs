//! Turning what a server or a client library said into an error that helps, and leaks nothing.

use tenure_core::Error;

use crate::script::SCRIPT;
use crate::settings::Endpoint;

/// What a server puts before the arguments of a command that it does not know.
const QUOTE: &str = ", with args beginning with";

/// The error for a server's own message. It may quote a password or a token, which is cut off.
pub(crate) fn server_error(message: &str) -> Error {
    let message = SCRIPT.locate(message.split(QUOTE).next().unwrap_or_default());
    if message.contains("user executing the script") {
        return Error::unavailable(format!("{message} (the server's ACL LOG names it)"));
    }
    Error::unavailable(message)
}

/// The error for a connection that failed before its first reply.
pub(crate) fn connect_error(endpoint: &Endpoint, error: Error) -> Error {
    let message = error.to_string();
    if message.contains(QUOTE) {
        return server_error(&message);
    }
    // In TLS 1.3 a server rejects a client after the handshake, and its alert can be lost.
    let signs = ["broken pipe", "reset", "closed", "eof", "end of file", "canceled"];
    if endpoint.tls.is_some() && signs.iter().any(|sign| message.to_lowercase().contains(sign)) {
        return error
            .context("the server hung up, and may want a client certificate that it trusts");
    }
    error
}
