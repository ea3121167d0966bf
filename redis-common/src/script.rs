//! The Lua scripts, put together from their files.

use std::sync::LazyLock;
use std::time::Duration;

use tenure_core::backend::{HEARTBEAT, PLACE_LIFETIME, REQUEST_LIMIT};

pub(crate) const NO: i64 = 0;
const YES: i64 = 1;
/// The batch is past its time, or the token is buried.
pub(crate) const LATE: i64 = -1;
/// The call's budget ran out before this operation was decided.
pub(crate) const AGAIN: i64 = -2;

pub(crate) const RESTING: &str = "r";
pub(crate) const REVOKED: &str = "v";

/// In the order in which they run. Each uses the locals of those before it.
const FILES: [&str; 8] = [
    include_str!("lua/batch.lua"),
    include_str!("lua/plain.lua"),
    include_str!("lua/group.lua"),
    include_str!("lua/holders.lua"),
    include_str!("lua/queue.lua"),
    include_str!("lua/turns.lua"),
    include_str!("lua/others.lua"),
    include_str!("lua/dispatch.lua"),
];

pub(crate) struct Script {
    pub(crate) source: String,
    pub(crate) sha1: String,
}

pub(crate) static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let source = join(&FILES);
    Script { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }
});

pub(crate) static WITNESS_SCRIPT: LazyLock<String> =
    LazyLock::new(|| join(&[include_str!("lua/witness.lua")]));

/// Constants are written in place, because in Lua each would cost an allocation on every call.
fn join(files: &[&str]) -> String {
    let code = files.iter().flat_map(|file| file.lines()).map(str::trim_start);
    let mut source = String::new();
    for line in code.filter(|line| !line.starts_with("--")) {
        let is_boundary = |character: char| !character.is_ascii_alphanumeric() && character != '_';
        for piece in line.split_inclusive(is_boundary) {
            let word = piece.trim_end_matches(is_boundary);
            source += constant(word).as_deref().unwrap_or(word);
            source += &piece[word.len()..];
        }
        source.push('\n');
    }
    source
}

fn constant(name: &str) -> Option<String> {
    let millis = |duration: Duration| duration.as_millis().to_string();
    let text = |text: &str| format!("'{text}'");
    let second = Duration::from_secs(1);
    Some(match name {
        "NO" => NO.to_string(),
        "YES" => YES.to_string(),
        "LATE" => LATE.to_string(),
        "AGAIN" => AGAIN.to_string(),
        "HOLDING" => text("h"),
        "OFFERED" => text("o"),
        "RESTING" => text(RESTING),
        "REVOKED" => text(REVOKED),
        "HEAD" => ("tenure1:h:".len() + 32 + ":".len()).to_string(),
        "HEARTBEAT" => millis(HEARTBEAT),
        "PLACE_LIFETIME" => millis(PLACE_LIFETIME),
        "SLOWEST_POLL" => millis(Duration::from_millis(50)),
        // How much later each waiter asks again than the one in front of it.
        "STAGGER" => millis(Duration::from_millis(5)),
        // A token stays buried until any batch that could carry it is late.
        "BURIAL" => millis(REQUEST_LIMIT + second),
        "HELPER_TTL" => text(&millis(REQUEST_LIMIT + 2 * second)),
        "FENCE_TTL" => millis(24 * 60 * 60 * second),
        "FENCE_LIMIT" => (1_i64 << 53).to_string(),
        _ => return None,
    })
}
