//! `uprobe_multi` programs and links, which aya 0.14 lacks. The programs share the maps that aya has created.

#![allow(unsafe_code)]

use anyhow::{Context, Result, bail};
use aya::{Btf, Ebpf, maps::Map};
use aya_obj::{
    Function, Object,
    generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd, bpf_prog_type::BPF_PROG_TYPE_KPROBE},
};
use nix::{errno::Errno, unistd::Pid};
use rtrace_probes::layout::Cookie;
use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};
use zerocopy::{FromZeros, IntoBytes};

const SLEEPABLE: u32 = 1 << 4;
const ON_RETURN: u32 = 1;

#[derive(FromZeros)]
#[repr(C)]
struct LoadBtf {
    data: u64,
    log: u64,
    bytes: u64,
}

#[derive(FromZeros)]
#[repr(C)]
struct LoadProgram {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_bytes: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
    btf: i32,
    function_bytes: u32,
    functions: u64,
    function_count: u64,
}

#[derive(FromZeros)]
#[repr(C)]
struct CreateLink {
    program: i32,
    target: u32,
    attach_type: u32,
    flags: u32,
    path: u64,
    offsets: u64,
    semaphores: u64,
    cookies: u64,
    count: u32,
    probe_flags: u32,
    pid: i32,
    padding: u32,
}

/// # Safety
/// `command` returns a descriptor, and the addresses in `attributes` are valid for what it does with them.
unsafe fn bpf<T>(command: bpf_cmd, attributes: &T) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and a new descriptor has no other owner.
    unsafe {
        let result = libc::syscall(libc::SYS_bpf, command as u32, std::ptr::from_ref(attributes), size_of::<T>());
        Ok(OwnedFd::from_raw_fd(Errno::result(result)? as i32))
    }
}

pub struct Program(OwnedFd);

/// Closing it removes its probes, and then waits some tens of milliseconds for those that are still running.
pub struct Link(#[expect(dead_code, reason = "held to be closed")] OwnedFd);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process that maps the file.
    Everyone,
    Process(Pid),
}

#[derive(Clone, Copy)]
pub struct Site {
    pub file_offset: u64,
    pub cookie: Cookie,
}

/// The programs, fitted to the running kernel, and their types as the kernel has taken them.
pub(super) struct Fitted {
    object: Object,
    types: OwnedFd,
}

pub(super) fn fit(kernel: &Btf) -> Result<Fitted> {
    let mut object = Object::parse(rtrace_probes::object())?;
    let features = aya::features().btf().context("the kernel does not take BTF")?;
    let types = object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?.to_bytes();
    let request = LoadBtf { data: types.as_ptr() as u64, bytes: types.len() as u64, log: 0 };
    // SAFETY: `types` outlives the call.
    let types = unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, &request) }?;
    object.relocate_btf(kernel)?;
    Ok(Fitted { object, types })
}

pub(super) fn load<const N: usize>(
    Fitted { mut object, types }: Fitted,
    maps: &Ebpf,
    names: [&str; N],
) -> Result<[Program; N]> {
    let definitions = std::mem::take(&mut object.maps);
    let descriptors = maps.maps().filter_map(|(name, map)| Some((name, descriptor(map)?, definitions.get(name)?)));
    let text = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(descriptors, &text)?;
    object.relocate_calls(&text)?;

    let programs = names.iter().map(|&name| {
        let program = object.programs.get(name).context("a probe is missing")?;
        load_function(&object.functions[&program.function_key()], &program.license, &types)
    });
    programs.collect::<Result<Vec<_>>>()?.try_into().ok().context("a probe is missing")
}

fn descriptor(map: &Map) -> Option<i32> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::RingBuf(data)
        | Map::ArrayOfMaps(data)
        | Map::Unsupported(data) => Some(data.fd().as_fd().as_raw_fd()),
        _ => None,
    }
}

fn program_request<T>(instructions: &[T], license: &CStr) -> LoadProgram {
    LoadProgram {
        kind: BPF_PROG_TYPE_KPROBE as u32,
        attach_type: BPF_TRACE_UPROBE_MULTI as u32,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        ..LoadProgram::new_zeroed()
    }
}

fn load_function(function: &Function, license: &CStr, types: &OwnedFd) -> Result<Program> {
    let functions = function.func_info.func_info_bytes();
    let mut request = LoadProgram {
        flags: SLEEPABLE,
        btf: types.as_raw_fd(),
        function_bytes: function.func_info_rec_size as u32,
        functions: functions.as_ptr() as u64,
        function_count: function.func_info.func_info.len() as u64,
        ..program_request(&function.instructions, license)
    };
    request.name[..15].iter_mut().zip(function.name.bytes()).for_each(|(to, byte)| *to = byte);
    // SAFETY: all that the request points to outlives the call.
    if let Ok(program) = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) } {
        return Ok(Program(program));
    }
    let mut log = vec![0; 1 << 20];
    let request = LoadProgram { log_level: 1, log_bytes: log.len() as u32, log: log.as_mut_ptr() as u64, ..request };
    // SAFETY: as above, and the kernel writes no more than `log_bytes` to the log.
    match unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) } {
        Ok(program) => Ok(Program(program)),
        Err(error) => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let verdict = log.lines().rev().nth(1).unwrap_or(error.desc());
            bail!("the kernel's verifier refuses {}: {verdict}", function.name)
        }
    }
}

impl Program {
    pub fn attach(&self, file: &File, sites: &[Site], scope: Scope) -> nix::Result<Link> {
        self.link(&path_of(file), sites, scope, 0)
    }

    /// Each site must have the return address on top of the stack.
    pub fn attach_on_return(&self, file: &File, sites: &[Site], scope: Scope) -> nix::Result<Link> {
        self.link(&path_of(file), sites, scope, ON_RETURN)
    }

    fn link(&self, path: &CStr, sites: &[Site], scope: Scope, probe_flags: u32) -> nix::Result<Link> {
        let (offsets, cookies): (Vec<u64>, Vec<Cookie>) =
            sites.iter().map(|site| (site.file_offset, site.cookie)).unzip();
        let request = CreateLink {
            program: self.0.as_raw_fd(),
            attach_type: BPF_TRACE_UPROBE_MULTI as u32,
            path: path.as_ptr() as u64,
            offsets: offsets.as_ptr() as u64,
            cookies: cookies.as_bytes().as_ptr() as u64,
            count: sites.len() as u32,
            probe_flags,
            pid: if let Scope::Process(pid) = scope { pid.as_raw() } else { 0 },
            ..CreateLink::new_zeroed()
        };
        // SAFETY: the path and both arrays, of `count` 8-byte elements, outlive the call.
        unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &request) }.map(Link)
    }
}

fn path_of(file: &File) -> CString {
    CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}

/// The error with which the kernel refuses a link to the root folder, where no probe can go.
fn refusal(pid: i32) -> Option<Errno> {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    // SAFETY: the instructions and the licence are static.
    let program = Program(unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &program_request(&RETURN_ZERO, c"GPL")) }.ok()?);
    let site = Site { file_offset: 0, cookie: Cookie::new_zeroed() };
    program.link(c"/", &[site], Scope::Process(Pid::from_raw(pid)), 0).err()
}

/// A kernel that has these links gets as far as looking at the file.
pub fn supports_multi() -> bool {
    refusal(0) == Some(Errno::EBADF)
}

/// In its first releases (Linux 6.6 to 6.9) a link for one process covered only its first thread. The fix also rejects negative ids.
pub fn filters_by_process() -> bool {
    refusal(-1) == Some(Errno::EINVAL)
}
