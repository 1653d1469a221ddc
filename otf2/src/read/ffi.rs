//! Converts the strings and arrays that libotf2 hands out.

use otf2_sys::{OTF2_ErrorCode, OTF2_SUCCESS};
use std::{ffi::CStr, ptr::null_mut};

/// Copies and frees a string that `get` has libotf2 allocate.
pub fn take_string(get: impl FnOnce(*mut *mut libc::c_char) -> OTF2_ErrorCode) -> Option<String> {
    let mut text = null_mut();
    // SAFETY: the library has allocated a terminated string for its caller to free.
    (get(&raw mut text) == OTF2_SUCCESS && !text.is_null()).then(|| unsafe {
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        copy
    })
}

/// # Safety
/// Unless `count` is 0, `start` points to `count` elements.
pub unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller guarantees that the elements exist.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
