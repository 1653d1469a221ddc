//! `uprobe_multi` links (Linux 6.6), which aya 0.14 lacks. One link has any number of probes in one file.

#![allow(unsafe_code)]

use super::{
    link::Scope,
    syscall::{CreateLink, bpf},
};
use crate::protocol::Site;
use aya_obj::generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd::BPF_LINK_CREATE};
use std::{
    ffi::CStr,
    os::fd::{AsRawFd, OwnedFd},
};
use zerocopy::FromZeros;

pub fn link(program: &OwnedFd, path: &CStr, sites: &[Site], scope: Scope, on_return: bool) -> nix::Result<OwnedFd> {
    const ON_RETURN: u32 = 1;
    let (offsets, (cookies, semaphores)): (Vec<u64>, (Vec<u64>, Vec<u64>)) =
        sites.iter().map(|site| (site.file_offset, (site.cookie, site.semaphore))).unzip();
    let request = CreateLink {
        program: program.as_raw_fd(),
        attach_type: BPF_TRACE_UPROBE_MULTI as u32,
        path: path.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        semaphores: semaphores.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        count: sites.len() as u32,
        probe_flags: if on_return { ON_RETURN } else { 0 },
        pid: if let Scope::Process(pid) = scope { pid.as_raw() } else { 0 },
        ..CreateLink::new_zeroed()
    };
    // SAFETY: the path and the arrays, of `count` 8-byte elements, outlive the call.
    unsafe { bpf(BPF_LINK_CREATE, &request) }
}
