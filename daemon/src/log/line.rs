//! The format of a log line: `TIME HOST ROLE[PID] LEVEL TARGET: MESSAGE`.

use nix::unistd::gethostname;
use serde::{Deserialize, Serialize};
use std::{
    sync::{Mutex, PoisonError},
    time::SystemTime,
};
use tracing::Level;

/// A longer line is cut. With its prefix, a line goes to a pipe in one piece, and the journal does not split it.
const MAX_BYTES: usize = 3800;

static ROLE: Mutex<String> = Mutex::new(String::new());

/// Names this process in its log lines, such as "supervisor".
pub fn set_role(role: impl Into<String>) {
    *ROLE.lock().unwrap_or_else(PoisonError::into_inner) = role.into();
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    level: String,
    pub target: String,
    text: String,
}

impl Line {
    pub fn new(level: Level, target: &str, message: &str) -> Self {
        let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let (host, pid) = (gethostname().unwrap_or_default(), std::process::id());
        let role = ROLE.lock().unwrap_or_else(PoisonError::into_inner);
        let text = format!("{time} {} {role}[{pid}] {level} {target}: {message}", host.display());
        Self { level: level.to_string(), target: target.into(), text: escaped(&text) }
    }

    pub fn level(&self) -> Level {
        self.level.parse().unwrap_or(Level::TRACE)
    }

    pub fn bytes(&self) -> usize {
        self.target.len() + self.text.len()
    }

    /// The text with its newline. It is escaped again, since the line may have come from another process.
    pub fn printed(&self) -> String {
        escaped(&self.text) + "\n"
    }
}

/// Escapes all that is not printable, so that a user's text can neither start a line nor control a terminal.
fn escaped(text: &str) -> String {
    let mut line = String::with_capacity(text.len().min(MAX_BYTES));
    for character in text.chars() {
        if line.len() >= MAX_BYTES {
            return line + "...";
        }
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_always_one_short_line() {
        let printed = |message: &str| Line::new(Level::INFO, "rtrace", message).printed();
        assert!(printed("é\n\r\x1b[2J\u{2028}\"").ends_with(" INFO rtrace: é\\n\\r\\u{1b}[2J\\u{2028}\"\n"));
        assert!(printed(&"\n".repeat(50_000)).len() <= 4096);
    }
}
