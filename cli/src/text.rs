//! Formats names, paths and numbers for a terminal.

pub use rtrace_merge::list;
use std::path::Path;

/// A path, quoted so that it can be pasted into a shell.
pub fn quoted(path: &Path) -> String {
    match path.to_str() {
        Some(text) => shlex::try_quote(text).unwrap_or_default().into(),
        None => format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii()),
    }
}

/// Replaces control characters. A name from a program may contain anything, and must not control the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }).collect()
}

/// Such as "1 rank" or "1,024 ranks".
pub fn counted(count: impl TryInto<u64>, one: &str, many: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}

/// A function's name, shortened for a column of a table.
pub fn shortened(name: &str) -> String {
    printable(&rtrace_analysis::ShortNames::for_tables([name]).get(name))
}
