//! Turns libotf2's error codes and error callback into [`Error`].

use otf2_sys::*;
use std::{
    ffi::{CStr, c_char, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

#[derive(Debug, thiserror::Error)]
#[error("libotf2: {0}")]
pub struct Error(pub(crate) String);

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The first error that libotf2 has reported. It is global to the process, as the library's error callback is.
static FIRST_ERROR: AtomicI32 = AtomicI32::new(OTF2_SUCCESS);

pub fn first_error() -> Option<OTF2_ErrorCode> {
    Some(FIRST_ERROR.load(Relaxed)).filter(|&code| code != OTF2_SUCCESS)
}

/// Forgets earlier errors, and has libotf2 report new ones to this module instead of printing them to stderr.
pub fn capture_errors() {
    FIRST_ERROR.store(OTF2_SUCCESS, Relaxed);
    static REGISTER: std::sync::Once = std::sync::Once::new();
    // SAFETY: the callback is a plain function that uses none of its pointers.
    REGISTER.call_once(|| _ = unsafe { OTF2_Error_RegisterCallback(Some(on_error), null_mut()) });
}

/// This callback also sees failed writes that no function of libotf2 returns.
extern "C" fn on_error<VaList>(
    _: *mut c_void,
    _: *const c_char,
    _: u64,
    _: *const c_char,
    code: OTF2_ErrorCode,
    _: *const c_char,
    _: VaList,
) -> OTF2_ErrorCode {
    if code > OTF2_SUCCESS {
        _ = FIRST_ERROR.compare_exchange(OTF2_SUCCESS, code, Relaxed, Relaxed);
    }
    code
}

#[inline]
pub fn check(code: OTF2_ErrorCode) -> Result {
    if code == OTF2_SUCCESS { Ok(()) } else { Err(describe(code)) }
}

pub fn non_null<T>(pointer: *mut T) -> Result<*mut T> {
    if pointer.is_null() { Err(describe(OTF2_ERROR_INVALID)) } else { Ok(pointer) }
}

/// Prefers the first reported error, which is more specific than the code that libotf2's outermost function returns.
#[cold]
fn describe(code: OTF2_ErrorCode) -> Error {
    // SAFETY: the library returns a static string for any code.
    let text = unsafe { CStr::from_ptr(OTF2_Error_GetDescription(first_error().unwrap_or(code))) };
    Error(text.to_string_lossy().into_owned())
}
