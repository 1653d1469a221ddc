//! [`Archive`] writes an archive and [`read::Reader`] reads one. Both are a safe layer over libotf2, except that this
//! crate decodes the locations' files itself. Different threads may write or read different locations at the same time.

#![allow(unsafe_code, reason = "this crate exists to wrap a C library")]

mod archive;
mod callbacks;
mod definitions;
mod error;
mod events;
pub mod read;
mod types;

pub use archive::Archive;
pub use definitions::Definitions;
pub use error::{Error, Result};
pub use events::Events;
pub use types::*;
