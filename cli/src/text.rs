//! Users' names and numbers, made fit for a terminal.

pub use rtrace_merge::list;
use std::path::Path;

/// As a shell takes it.
pub fn quoted(path: &Path) -> String {
    match path.to_str() {
        Some(text) => shlex::try_quote(text).unwrap_or_default().into(),
        None => format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii()),
    }
}

/// A program's name may hold anything, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter }).collect()
}

pub fn counted(count: impl TryInto<u64>, one: &str, many: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}

/// For a column of a table.
pub fn shortened(name: &str) -> String {
    printable(&rtrace_analysis::ShortNames::for_tables([name]).get(name))
}
