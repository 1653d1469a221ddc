//! Finds out which BPF features the kernel has, by trying each. `RTRACE_PROBES` makes rtrace behave as on an older
//! kernel.

#![allow(unsafe_code)]

use super::{
    link::Scope,
    multi, single,
    syscall::{LoadProgram, SLEEPABLE, bpf},
};
use crate::protocol::Site;
use aya::maps::MapData;
use aya_obj::generated::{bpf_cmd, bpf_map_type::BPF_MAP_TYPE_HASH, bpf_prog_type::BPF_PROG_TYPE_SYSCALL};
use nix::{errno::Errno, unistd::Pid};
use std::{
    os::fd::{AsFd, AsRawFd},
    sync::LazyLock,
};

/// Whether `RTRACE_PROBES` names one of these modes.
pub fn is_forced(modes: &[&str]) -> bool {
    std::env::var("RTRACE_PROBES").is_ok_and(|mode| modes.contains(&&*mode))
}

/// Whether the kernel lacks `uprobe_multi` links. A kernel that has them gets as far as rejecting the trial link's
/// file.
pub fn has_single_probes() -> bool {
    static ANSWER: LazyLock<bool> =
        LazyLock::new(|| is_forced(&["single", "plain"]) || trial_link_error(0) != Some(Errno::EBADF));
    *ANSWER
}

/// Whether the kernel has some kind of uprobe that passes a cookie to its program.
pub fn has_probes() -> bool {
    !has_single_probes() || single::EVENT_TYPE.is_some() && has_cookies()
}

/// Whether a link for one process covers all its threads. In Linux 6.6 to 6.9 a multi link covered only the first. The
/// fix also rejects negative ids, which is what this function tests.
pub fn filters_by_process() -> bool {
    has_single_probes() || trial_link_error(-1) == Some(Errno::EINVAL)
}

/// The build of the probes to load, and a fallback in case the kernel's verifier refuses that build.
pub fn builds() -> (&'static [u8], Option<&'static [u8]>) {
    match is_forced(&["plain"]) || has_single_probes() && !may_allocate_in_maps() {
        true => (rtrace_probes::plain_object(), None),
        false => (rtrace_probes::object(), has_single_probes().then(rtrace_probes::plain_object)),
    }
}

/// The error with which the kernel refuses a link to the root folder, where no probe can go.
fn trial_link_error(pid: i32) -> Option<Errno> {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    // SAFETY: the instructions and the licence are static.
    let program = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &LoadProgram::uprobe(&RETURN_ZERO, c"GPL")) }.ok()?;
    multi::link(&program, c"/", &[Site::new(0, 0)], Scope::Process(Pid::from_raw(pid)), false).err()
}

fn has_cookies() -> bool {
    const RETURN_COOKIE: [u64; 2] = [0xae_0000_0085, 0x95];
    // SAFETY: the instructions and the licence are static.
    unsafe {
        bpf(bpf_cmd::BPF_PROG_LOAD, &LoadProgram { attach_type: 0, ..LoadProgram::uprobe(&RETURN_COOKIE, c"GPL") })
    }
    .is_ok()
}

/// Whether a hash map may allocate its entries as they are needed (Linux 6.1). An earlier kernel prints a warning when
/// it sees a uprobe program with such a map, even one that it then refuses. The trial is therefore a syscall program,
/// which such a kernel refuses without a warning.
fn may_allocate_in_maps() -> bool {
    const NO_PREALLOCATION: u32 = 1;
    const LOAD_MAP: u64 = 0x1118;
    let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_HASH as u32, 4, 4, 1, NO_PREALLOCATION);
    let Ok(map) = MapData::create(definition, "trial", None) else { return false };
    let code = [(map.fd().as_fd().as_raw_fd() as u64) << 32 | LOAD_MAP, 0, 0xb7, 0x95];
    let request = LoadProgram {
        kind: BPF_PROG_TYPE_SYSCALL as u32,
        attach_type: 0,
        flags: SLEEPABLE,
        ..LoadProgram::uprobe(&code, c"GPL")
    };
    // SAFETY: the instructions outlive the call, and the licence is static.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) }.is_ok()
}
