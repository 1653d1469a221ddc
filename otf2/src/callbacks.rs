//! The locks, memory and error reporting that libotf2 leaves to its caller.

use otf2_sys::*;
use parking_lot::{RawMutex, lock_api::RawMutex as _};
use std::{
    ffi::{c_char, c_void},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

static FIRST_FAULT: AtomicI32 = AtomicI32::new(OTF2_SUCCESS);

pub fn first_fault() -> Option<OTF2_ErrorCode> {
    Some(FIRST_FAULT.load(Relaxed)).filter(|&code| code != OTF2_SUCCESS)
}

pub fn forget_faults() {
    FIRST_FAULT.store(OTF2_SUCCESS, Relaxed);
}

/// Takes the place of the library's printing to stderr. It also sees failed writes that no function returns.
pub extern "C" fn note_fault(
    _: *mut c_void,
    _: *const c_char,
    _: u64,
    _: *const c_char,
    code: OTF2_ErrorCode,
    _: *const c_char,
    _: *mut __va_list_tag,
) -> OTF2_ErrorCode {
    if code > OTF2_SUCCESS {
        _ = FIRST_FAULT.compare_exchange(OTF2_SUCCESS, code, Relaxed, Relaxed);
    }
    code
}

pub static FLUSH: OTF2_FlushCallbacks =
    OTF2_FlushCallbacks { otf2_pre_flush: Some(always_flush), otf2_post_flush: None };

extern "C" fn always_flush(
    _: *mut c_void,
    _: OTF2_FileType,
    _: OTF2_LocationRef,
    _: *mut c_void,
    _: bool,
) -> OTF2_FlushType {
    OTF2_FLUSH as OTF2_FlushType
}

/// One chunk a writer. Being refused a second makes the library flush; its own pool would grow to 128 MiB first.
pub static MEMORY: OTF2_MemoryCallbacks =
    OTF2_MemoryCallbacks { otf2_allocate: Some(allocate), otf2_free_all: Some(free) };

unsafe extern "C" fn allocate(
    _: *mut c_void,
    _: OTF2_FileType,
    _: OTF2_LocationRef,
    chunk: *mut *mut c_void,
    bytes: u64,
) -> *mut c_void {
    // SAFETY: `chunk` is the writer's own slot, which starts as null.
    unsafe {
        if !(*chunk).is_null() {
            return ptr::null_mut();
        }
        *chunk = libc::malloc(bytes as usize);
        *chunk
    }
}

unsafe extern "C" fn free(_: *mut c_void, _: OTF2_FileType, _: OTF2_LocationRef, chunk: *mut *mut c_void, _: bool) {
    // SAFETY: the slot holds null or what `allocate` put there.
    unsafe { libc::free(chunk.replace(ptr::null_mut())) }
}

pub static LOCKING: OTF2_LockingCallbacks = OTF2_LockingCallbacks {
    otf2_release: None,
    otf2_create: Some(create_lock),
    otf2_destroy: Some(destroy_lock),
    otf2_lock: Some(lock),
    otf2_unlock: Some(unlock),
};

unsafe extern "C" fn create_lock(_: *mut c_void, lock: *mut OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: the library passes the place for a new lock.
    unsafe { *lock = Box::into_raw(Box::new(RawMutex::INIT)).cast() };
    OTF2_CALLBACK_SUCCESS
}

unsafe extern "C" fn destroy_lock(_: *mut c_void, lock: OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: it came from `create_lock`, and is destroyed once.
    drop(unsafe { Box::from_raw(lock.cast::<RawMutex>()) });
    OTF2_CALLBACK_SUCCESS
}

unsafe extern "C" fn lock(_: *mut c_void, lock: OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: it came from `create_lock`.
    unsafe { (*lock.cast::<RawMutex>()).lock() };
    OTF2_CALLBACK_SUCCESS
}

unsafe extern "C" fn unlock(_: *mut c_void, lock: OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: it came from `create_lock`, and the library unlocks only what it has locked.
    unsafe { (*lock.cast::<RawMutex>()).unlock() };
    OTF2_CALLBACK_SUCCESS
}
