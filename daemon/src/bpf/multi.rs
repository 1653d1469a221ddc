//! `uprobe_multi` programs and links, which aya 0.14 lacks. The programs share the maps that aya has created.

#![allow(unsafe_code)]

use super::syscall::{CreateLink, LoadBtf, LoadProgram, bpf};
use super::{has_single_probes, single};
use crate::protocol::Site;
use anyhow::{Context, Result, bail};
use aya::{
    Btf, Ebpf,
    maps::{Map, MapData},
};
use aya_obj::{
    Function, Object, ProgramSection,
    generated::{
        bpf_attach_type::BPF_TRACE_UPROBE_MULTI,
        bpf_cmd,
        bpf_map_type::BPF_MAP_TYPE_HASH,
        bpf_prog_type::{BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_SYSCALL},
    },
};
use nix::{errno::Errno, unistd::Pid};

use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::Arc,
};
use zerocopy::FromZeros;

const SLEEPABLE: u32 = 1 << 4;
const ON_RETURN: u32 = 1;

pub struct Program {
    own: OwnedFd,
    /// It goes wherever this one does, and runs just before it.
    pub(super) forerunner: Option<Arc<Program>>,
}

/// Closing it removes its probes, and then waits some tens of milliseconds for those that are still running.
pub struct Link(#[expect(dead_code, reason = "held to be closed")] Vec<OwnedFd>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process that maps the file.
    Everyone,
    Process(Pid),
}

/// The programs, fitted to the running kernel, and their types as the kernel has taken them.
pub(super) struct Fitted {
    object: Object,
    types: OwnedFd,
}

pub(super) fn fit(object: &[u8], kernel: &Btf) -> Result<Fitted> {
    let mut object = Object::parse(object)?;
    let features = aya::features().btf().context("the kernel does not take BTF")?;
    let types = object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?.to_bytes();
    let request = LoadBtf { data: types.as_ptr() as u64, bytes: types.len() as u64, log: 0 };
    // SAFETY: `types` outlives the call.
    let types = unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, &request) }?;
    object.relocate_btf(kernel)?;
    Ok(Fitted { object, types })
}

impl Fitted {
    pub(super) fn bind(&mut self, maps: &Ebpf) -> Result<()> {
        let definitions = std::mem::take(&mut self.object.maps);
        let descriptors = maps.maps().filter_map(|(name, map)| Some((name, descriptor(map)?, definitions.get(name)?)));
        let text = self.object.functions.keys().map(|&(section, _)| section).collect();
        self.object.relocate_maps(descriptors, &text)?;
        Ok(self.object.relocate_calls(&text)?)
    }

    pub(super) fn load(&self, name: &str) -> Result<Program> {
        let program = self.object.programs.get(name).context("a probe is missing")?;
        let flags =
            if matches!(program.section, ProgramSection::UProbe { sleepable: true, .. }) { SLEEPABLE } else { 0 };
        let own = load_function(&self.object.functions[&program.function_key()], &program.license, &self.types, flags)?;
        Ok(Program { own, forerunner: None })
    }
}

fn descriptor(map: &Map) -> Option<i32> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::RingBuf(data)
        | Map::PerfEventArray(data)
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

fn load_function(function: &Function, license: &CStr, types: &OwnedFd, flags: u32) -> Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let mut request = LoadProgram {
        flags,
        attach_type: if has_single_probes() { 0 } else { BPF_TRACE_UPROBE_MULTI as u32 },
        btf: types.as_raw_fd(),
        function_bytes: function.func_info_rec_size as u32,
        functions: functions.as_ptr() as u64,
        function_count: function.func_info.func_info.len() as u64,
        ..program_request(&function.instructions, license)
    };
    request.name[..15].iter_mut().zip(function.name.bytes()).for_each(|(to, byte)| *to = byte);
    // SAFETY: all that the request points to outlives the call.
    if let Ok(program) = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) } {
        return Ok(program);
    }
    let mut log = vec![0; 1 << 20];
    let request = LoadProgram { log_level: 1, log_bytes: log.len() as u32, log: log.as_mut_ptr() as u64, ..request };
    // SAFETY: as above, and the kernel writes no more than `log_bytes` to the log.
    match unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) } {
        Ok(program) => Ok(program),
        Err(error) => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let verdict = log.lines().rev().nth(1).unwrap_or(error.desc());
            bail!("the kernel's verifier refuses {}: {verdict}", function.name)
        }
    }
}

impl Program {
    /// For a return probe, each site must have the return address on top of the stack.
    pub fn attach(&self, file: &File, sites: &[Site], scope: Scope, on_return: bool) -> nix::Result<Link> {
        let path = &path_of(file);
        if !has_single_probes() {
            return self.link(path, sites, scope, if on_return { ON_RETURN } else { 0 });
        }
        let programs = [self].into_iter().chain(self.forerunner.as_deref());
        let links = programs
            .flat_map(|program| sites.iter().map(move |site| single::link(&program.own, path, site, scope, on_return)));
        links.collect::<nix::Result<_>>().map(Link)
    }

    fn link(&self, path: &CStr, sites: &[Site], scope: Scope, probe_flags: u32) -> nix::Result<Link> {
        let (offsets, (cookies, semaphores)): (Vec<u64>, (Vec<u64>, Vec<u64>)) =
            sites.iter().map(|site| (site.file_offset, (site.cookie, site.semaphore))).unzip();
        let request = |program: &Self| CreateLink {
            program: program.own.as_raw_fd(),
            attach_type: BPF_TRACE_UPROBE_MULTI as u32,
            path: path.as_ptr() as u64,
            offsets: offsets.as_ptr() as u64,
            semaphores: semaphores.as_ptr() as u64,
            cookies: cookies.as_ptr() as u64,
            count: sites.len() as u32,
            probe_flags,
            pid: if let Scope::Process(pid) = scope { pid.as_raw() } else { 0 },
            ..CreateLink::new_zeroed()
        };
        // SAFETY: the path and the arrays, of `count` 8-byte elements, outlive the call.
        let link = |program| unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &request(program)) };
        // The kernel runs the newest link first.
        [self].into_iter().chain(self.forerunner.as_deref()).map(link).collect::<nix::Result<_>>().map(Link)
    }
}

fn path_of(file: &File) -> CString {
    CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}

/// The error with which the kernel refuses a link to the root folder, where no probe can go.
pub(super) fn refusal(pid: i32) -> Option<Errno> {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    // SAFETY: the instructions and the licence are static.
    let own = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &program_request(&RETURN_ZERO, c"GPL")) }.ok()?;
    Program { own, forerunner: None }.link(c"/", &[Site::new(0, 0)], Scope::Process(Pid::from_raw(pid)), 0).err()
}

pub(super) fn has_cookies() -> bool {
    const RETURN_COOKIE: [u64; 2] = [0xae_0000_0085, 0x95];
    // SAFETY: the instructions and the licence are static.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &LoadProgram { attach_type: 0, ..program_request(&RETURN_COOKIE, c"GPL") }) }
        .is_ok()
}

/// Whether a hash map may allocate its entries as they are needed (Linux 6.1). An earlier kernel prints a warning when it
/// sees a uprobe program with such a map, even one that it then refuses. A program of this type it refuses in silence.
pub(super) fn may_allocate_in_maps() -> bool {
    const NO_PREALLOCATION: u32 = 1;
    const LOAD_MAP: u64 = 0x1118;
    let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_HASH as u32, 4, 4, 1, NO_PREALLOCATION);
    let Ok(map) = MapData::create(definition, "trial", None) else { return false };
    let code = [(map.fd().as_fd().as_raw_fd() as u64) << 32 | LOAD_MAP, 0, 0xb7, 0x95];
    let request = LoadProgram {
        kind: BPF_PROG_TYPE_SYSCALL as u32,
        attach_type: 0,
        flags: SLEEPABLE,
        ..program_request(&code, c"GPL")
    };
    // SAFETY: the instructions outlive the call, and the licence is static.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) }.is_ok()
}
