//! The Lua scripts, put together from their files.

mod constants;

use std::sync::LazyLock;

pub(crate) use self::constants::*;

/// The names and texts of files in `lua/`.
macro_rules! files {
    ($($name:ident),*) => {
        &[$((stringify!($name), include_str!(concat!("../lua/", stringify!($name), ".lua")))),*]
    };
}

/// In the order in which they run. `scripts/check-lua` reads the names here.
const FILES: &[(&str, &str)] =
    files!(batch, index, plain, records, group, holders, queue, others, acquire, release, dispatch);

pub(crate) static SCRIPT: LazyLock<Script> = LazyLock::new(|| join(FILES));

pub(crate) static WITNESS_SCRIPT: LazyLock<Script> = LazyLock::new(|| join(files!(witness)));

pub(crate) struct Script {
    pub(crate) source: String,
    pub(crate) sha1: String,
}

/// Constants are written in place, because in Lua each would cost an allocation on every call.
fn join(files: &[(&str, &str)]) -> Script {
    let is_boundary = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let code = files.iter().flat_map(|(_, text)| text.lines()).map(str::trim_start);
    let mut source = String::new();
    for line in code.filter(|line| !line.starts_with("--")) {
        for piece in line.split_inclusive(is_boundary) {
            let word = piece.trim_end_matches(is_boundary);
            source += constant(word).as_deref().unwrap_or(word);
            source += &piece[word.len()..];
        }
        source.push('\n');
    }
    Script { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }
}

/// A constant as Lua writes it. That is how Rust prints it, but a span loses its brackets.
fn constant(word: &str) -> Option<String> {
    let (_, value) = ALL.iter().find(|(name, _)| *name == word)?;
    Some(format!("{value:?}").replace(['[', ']'], ""))
}
