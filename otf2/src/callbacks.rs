//! Callbacks through which libotf2 flushes, allocates buffers and takes locks.

use otf2_sys::*;
use parking_lot::{RawMutex, lock_api::RawMutex as _};
use std::{ffi::c_void, ptr};

/// Lets the library write out a full buffer whenever it asks.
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

/// Gives each writer a single chunk. When the library is refused a second chunk, it flushes the first to disk. Its
/// default allocator would buffer 128 MiB for each writer before flushing.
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
    // SAFETY: the slot contains null or a pointer from `allocate`.
    unsafe { libc::free(chunk.replace(ptr::null_mut())) }
}

/// With these set, several threads may use one archive.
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
    // SAFETY: the lock came from `create_lock`, and is destroyed once.
    drop(unsafe { Box::from_raw(lock.cast::<RawMutex>()) });
    OTF2_CALLBACK_SUCCESS
}

unsafe extern "C" fn lock(_: *mut c_void, lock: OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: the lock came from `create_lock`.
    unsafe { (*lock.cast::<RawMutex>()).lock() };
    OTF2_CALLBACK_SUCCESS
}

unsafe extern "C" fn unlock(_: *mut c_void, lock: OTF2_Lock) -> OTF2_CallbackCode {
    // SAFETY: the lock came from `create_lock`, and the library unlocks only what it has locked.
    unsafe { (*lock.cast::<RawMutex>()).unlock() };
    OTF2_CALLBACK_SUCCESS
}
