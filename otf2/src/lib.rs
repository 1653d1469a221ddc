//! Reads and writes OTF2 archives through libotf2. Each location's events may be read or written from a thread of its own.

#![allow(unsafe_code, reason = "this crate exists to wrap a C library")]

mod archive;
mod callbacks;
mod definitions;
mod events;
pub mod read;
mod types;

pub use archive::Archive;
pub use definitions::Definitions;
pub use events::Events;
pub use types::*;

use std::ffi::CStr;

#[derive(Debug, thiserror::Error)]
#[error("libotf2: {0}")]
pub struct Error(String);

pub type Result<T = ()> = std::result::Result<T, Error>;

#[inline]
fn check(code: otf2_sys::OTF2_ErrorCode) -> Result {
    if code == otf2_sys::OTF2_SUCCESS { Ok(()) } else { Err(describe(code)) }
}

/// The first fault that the library reported says more than the code that its outermost function returns.
#[cold]
fn describe(code: otf2_sys::OTF2_ErrorCode) -> Error {
    // SAFETY: the library returns a static string for any code.
    let text = unsafe { CStr::from_ptr(otf2_sys::OTF2_Error_GetDescription(callbacks::first_fault().unwrap_or(code))) };
    Error(text.to_string_lossy().into_owned())
}

fn non_null<T>(pointer: *mut T) -> Result<*mut T> {
    if pointer.is_null() { Err(describe(otf2_sys::OTF2_ERROR_INVALID)) } else { Ok(pointer) }
}
