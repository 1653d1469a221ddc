//! rtrace's messages to its user, and its own exit status.

use std::{fmt::Display, io::Write};

/// The exit status if rtrace itself has failed. `env` and `timeout` use it too, since jobs rarely do.
pub const FAILURE: u8 = 125;

/// Prints a message on stderr. Errors are ignored: a closed or broken stderr must not cost the archive.
pub fn tell(message: impl Display) {
    _ = std::io::stderr().write_all(format!("rtrace: {message}\n").as_bytes());
}
