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

/// Not every server says which script an error is from. So this one starts with a blank line for each
/// line of the witness's, and its [`Script::locate`] serves for both.
pub(crate) static SCRIPT: LazyLock<Script> = LazyLock::new(|| join(FILES, &WITNESS_SCRIPT.origins));

pub(crate) static WITNESS_SCRIPT: LazyLock<Script> = LazyLock::new(|| join(files!(witness), &[]));

pub(crate) struct Script {
    pub(crate) source: String,
    pub(crate) sha1: String,
    /// For each line of the source, its file and its number there.
    origins: Vec<(&'static str, usize)>,
}

impl Script {
    /// Turns each `user_script:123` in a server's error into a place such as `queue.lua:45`.
    pub(crate) fn locate(&self, message: &str) -> String {
        // Servers differ in whether `@` comes before that name, and a space after it.
        let mut pieces = message.split("user_script:");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces.map(str::trim_start) {
            let rest = piece.trim_start_matches(|digit: char| digit.is_ascii_digit());
            let number = piece[..piece.len() - rest.len()].parse::<usize>().ok();
            text = match number.and_then(|number| self.origins.get(number.checked_sub(1)?)) {
                Some((file, line)) => format!("{}{file}.lua:{line}{rest}", text.trim_matches('@')),
                None => format!("{text}user_script:{piece}"),
            };
        }
        text
    }
}

/// Constants are written in place, because in Lua each would cost an allocation on every call.
fn join(files: &[(&'static str, &str)], skipped: &[(&'static str, usize)]) -> Script {
    let is_boundary = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let (mut source, mut origins) = ("\n".repeat(skipped.len()), skipped.to_vec());
    for &(file, text) in files {
        let lines = text.lines().map(str::trim_start).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.starts_with("--")) {
            for piece in line.split_inclusive(is_boundary) {
                let word = piece.trim_end_matches(is_boundary);
                source += constant(word).as_deref().unwrap_or(word);
                source += &piece[word.len()..];
            }
            source.push('\n');
            origins.push((file, number));
        }
    }
    Script { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source, origins }
}

/// A constant as Lua writes it. That is how Rust prints it, but a span loses its brackets.
fn constant(word: &str) -> Option<String> {
    let (_, value) = ALL.iter().find(|(name, _)| *name == word)?;
    Some(format!("{value:?}").replace(['[', ']'], ""))
}
