//! Single uprobes, for kernels without `uprobe_multi`. Each is a perf event, and takes some 80 ms to close.

#![allow(unsafe_code)]

use super::{
    link::Scope,
    syscall::{LinkToEvent, bpf},
};
use crate::protocol::Site;
use aya_obj::generated::{bpf_attach_type::BPF_PERF_EVENT, bpf_cmd::BPF_LINK_CREATE};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use std::{
    ffi::CStr,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::LazyLock,
};

/// The perf event type of uprobes, if the kernel has them.
pub static EVENT_TYPE: LazyLock<Option<u32>> =
    LazyLock::new(|| std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type").ok()?.trim().parse().ok());

/// Links a program to one site. The link keeps the perf event open.
pub fn link(program: &OwnedFd, path: &CStr, site: &Site, scope: Scope, on_return: bool) -> nix::Result<OwnedFd> {
    let (type_, size) = (EVENT_TYPE.ok_or(Errno::EOPNOTSUPP)?, size_of::<perf_event_attr>() as u32);
    let mut event = perf_event_attr {
        type_,
        size,
        config: site.semaphore << 32 | u64::from(on_return),
        ..perf_event_attr::default()
    };
    (event.__bindgen_anon_3.config1, event.__bindgen_anon_4.config2) = (path.as_ptr() as u64, site.file_offset);
    // The program runs on all processors, whichever one the event names.
    let (pid, cpu) = if let Scope::Process(pid) = scope { (pid.as_raw(), -1) } else { (-1, 0) };
    // SAFETY: the kernel only reads the attributes and the path, and a new descriptor has no other owner.
    let event = unsafe {
        let opened = perf_event_open_sys::perf_event_open(&raw mut event, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into());
        OwnedFd::from_raw_fd(Errno::result(opened)?)
    };
    let (program, attach_type) = (program.as_raw_fd(), BPF_PERF_EVENT as u32);
    // SAFETY: the request has no address in it.
    unsafe {
        bpf(
            BPF_LINK_CREATE,
            &LinkToEvent { program, event: event.as_raw_fd(), attach_type, flags: 0, cookie: site.cookie },
        )
    }
}
