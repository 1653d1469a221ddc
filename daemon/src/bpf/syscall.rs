//! The `bpf(2)` commands that aya 0.14 does not offer. Each struct is the start of one variant of `union bpf_attr`.

#![allow(unsafe_code)]

use aya::maps::MapData;
use aya_obj::generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd, bpf_prog_type::BPF_PROG_TYPE_KPROBE};
use nix::errno::Errno;
use std::{
    ffi::CStr,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};
use zerocopy::FromZeros;

/// The flag for a program that may sleep, and so may take page faults.
pub const SLEEPABLE: u32 = 1 << 4;

#[derive(FromZeros)]
#[repr(C)]
pub struct LoadBtf {
    pub data: u64,
    pub log: u64,
    pub bytes: u64,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct LoadProgram {
    pub kind: u32,
    pub instruction_count: u32,
    pub instructions: u64,
    pub license: u64,
    pub log_level: u32,
    pub log_bytes: u32,
    pub log: u64,
    pub kernel_version: u32,
    pub flags: u32,
    pub name: [u8; 16],
    pub interface: u32,
    pub attach_type: u32,
    pub btf: i32,
    pub function_bytes: u32,
    pub functions: u64,
    pub function_count: u64,
}

impl LoadProgram {
    /// A request for a `uprobe_multi` program. It points to both arguments.
    pub fn uprobe<T>(instructions: &[T], license: &CStr) -> Self {
        Self {
            kind: BPF_PROG_TYPE_KPROBE as u32,
            attach_type: BPF_TRACE_UPROBE_MULTI as u32,
            instruction_count: instructions.len() as u32,
            instructions: instructions.as_ptr() as u64,
            license: license.as_ptr() as u64,
            ..Self::new_zeroed()
        }
    }
}

#[derive(FromZeros)]
#[repr(C)]
pub struct CreateLink {
    pub program: i32,
    pub target: u32,
    pub attach_type: u32,
    pub flags: u32,
    pub path: u64,
    pub offsets: u64,
    pub semaphores: u64,
    pub cookies: u64,
    pub count: u32,
    pub probe_flags: u32,
    pub pid: i32,
    pub padding: u32,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct LinkToEvent {
    pub program: i32,
    pub event: i32,
    pub attach_type: u32,
    pub flags: u32,
    pub cookie: u64,
}

/// # Safety
/// `command` returns a descriptor, and the addresses in `attributes` are valid for what it does with them.
pub unsafe fn bpf<T>(command: bpf_cmd, attributes: &T) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and a new descriptor has no other owner.
    unsafe {
        let result = libc::syscall(libc::SYS_bpf, command as u32, std::ptr::from_ref(attributes), size_of::<T>());
        Ok(OwnedFd::from_raw_fd(Errno::result(result)? as i32))
    }
}

/// Removes a task's entry from a task storage map, whose keys are pidfds.
pub fn delete_task(map: &MapData, pidfd: &OwnedFd) -> nix::Result<()> {
    let pidfd = pidfd.as_raw_fd();
    let request = [map.fd().as_fd().as_raw_fd() as u64, &raw const pidfd as u64];
    // SAFETY: the key, of four bytes as the map has it, outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_MAP_DELETE_ELEM as u32, &raw const request, size_of_val(&request))
    };
    Errno::result(result).map(drop)
}

/// Stores a perf event in a perf event array, which keeps the event open.
pub fn set_perf_event(map: &MapData, cpu: u32, event: &OwnedFd) -> nix::Result<()> {
    let event = event.as_raw_fd();
    let request = [map.fd().as_fd().as_raw_fd() as u64, &raw const cpu as u64, &raw const event as u64, 0];
    // SAFETY: the key and the value, of four bytes each as the map has them, outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_MAP_UPDATE_ELEM as u32, &raw const request, size_of_val(&request))
    };
    Errno::result(result).map(drop)
}
