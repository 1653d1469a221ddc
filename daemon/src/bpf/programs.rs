//! The uprobe programs. They are loaded here, since aya 0.14 cannot load a program for `uprobe_multi` links, and they
//! share the maps that aya has created.

#![allow(unsafe_code)]

use super::{
    features::has_single_probes,
    link::{Link, Scope},
    multi, single,
    syscall::{LoadBtf, LoadProgram, SLEEPABLE, bpf},
};
use crate::protocol::{self, Site};
use anyhow::{Context, Result, anyhow, bail};
use aya::{Btf, Ebpf, maps::Map};
use aya_obj::{
    Function, Object, ProgramSection,
    generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_cmd},
};
use std::{
    ffi::{CStr, CString},
    fs::File,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{Arc, OnceLock},
};

pub struct Program {
    descriptor: OwnedFd,
    /// Reads the perf counters, which a sleepable program may not do. It is linked to the same instructions, and runs
    /// just before this program.
    counter_reader: Option<Arc<OwnedFd>>,
}

impl Program {
    /// For a return probe, each site must have the return address on top of the stack.
    pub fn attach(&self, file: &File, sites: &[Site], scope: Scope, on_return: bool) -> nix::Result<Link> {
        let path = &CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        // The kernel runs the newest link first.
        let programs = [&self.descriptor].into_iter().chain(self.counter_reader.as_deref());
        let links: nix::Result<_> = match has_single_probes() {
            true => programs
                .flat_map(|program| sites.iter().map(move |site| single::link(program, path, site, scope, on_return)))
                .collect(),
            false => programs.map(|program| multi::link(program, path, sites, scope, on_return)).collect(),
        };
        links.map(Link)
    }
}

/// A program that is loaded on first use: many jobs never need it, and the kernel takes a while to verify it.
type LazyProgram = OnceLock<Result<Program, String>>;

pub struct Programs {
    pub enter: Program,
    leave: Program,
    site: LazyProgram,
    runtime: LazyProgram,
    object: RelocatedObject,
}

impl Programs {
    /// Loads the programs for MPI calls.
    pub(super) fn load(object: RelocatedObject, has_counters: bool) -> Result<Self> {
        let counter_reader = has_counters.then(|| object.load("before_probe").map(Arc::new)).transpose()?;
        let enter = Program { descriptor: object.load("on_enter")?, counter_reader: counter_reader.clone() };
        let leave = Program { descriptor: object.load("on_leave")?, counter_reader };
        Ok(Self { enter, leave, site: LazyProgram::new(), runtime: LazyProgram::new(), object })
    }

    pub fn get(&self, program: protocol::Program) -> Result<&Program> {
        match program {
            protocol::Program::Enter => Ok(&self.enter),
            protocol::Program::Leave => Ok(&self.leave),
            protocol::Program::Site => self.get_or_load(&self.site, "on_site"),
            protocol::Program::Runtime => self.get_or_load(&self.runtime, "on_runtime"),
        }
    }

    fn get_or_load<'a>(&self, program: &'a LazyProgram, name: &str) -> Result<&'a Program> {
        let load = || {
            let descriptor = self.object.load(name).map_err(|error| format!("{error:#}"))?;
            Ok(Program { descriptor, counter_reader: self.enter.counter_reader.clone() })
        };
        program.get_or_init(load).as_ref().map_err(|error| anyhow!("{error}"))
    }
}

/// The probes' object file, relocated for the running kernel's types.
pub(super) struct RelocatedObject {
    object: Object,
    /// The object's own BTF, loaded into the kernel.
    btf: OwnedFd,
}

impl RelocatedObject {
    pub fn new(object: &[u8], kernel_types: &Btf) -> Result<Self> {
        let mut object = Object::parse(object)?;
        let features = aya::features().btf().context("the kernel does not support BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?.to_bytes();
        let request = LoadBtf { data: types.as_ptr() as u64, bytes: types.len() as u64, log: 0 };
        // SAFETY: `types` outlives the call.
        let btf = unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, &request) }?;
        object.relocate_btf(kernel_types)?;
        Ok(Self { object, btf })
    }

    /// Points the programs at the maps that aya has created for the same object file.
    pub fn use_maps_of(&mut self, loaded: &Ebpf) -> Result<()> {
        let definitions = std::mem::take(&mut self.object.maps);
        let maps = loaded.maps().filter_map(|(name, map)| Some((name, descriptor(map)?, definitions.get(name)?)));
        let text = self.object.functions.keys().map(|&(section, _)| section).collect();
        self.object.relocate_maps(maps, &text)?;
        Ok(self.object.relocate_calls(&text)?)
    }

    fn load(&self, name: &str) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).context("a probe is missing")?;
        let flags =
            if matches!(program.section, ProgramSection::UProbe { sleepable: true, .. }) { SLEEPABLE } else { 0 };
        load_function(&self.object.functions[&program.function_key()], &program.license, &self.btf, flags)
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

fn load_function(function: &Function, license: &CStr, types: &OwnedFd, flags: u32) -> Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let mut request = LoadProgram {
        flags,
        attach_type: if has_single_probes() { 0 } else { BPF_TRACE_UPROBE_MULTI as u32 },
        btf: types.as_raw_fd(),
        function_bytes: function.func_info_rec_size as u32,
        functions: functions.as_ptr() as u64,
        function_count: function.func_info.func_info.len() as u64,
        ..LoadProgram::uprobe(&function.instructions, license)
    };
    request.name[..15].iter_mut().zip(function.name.bytes()).for_each(|(to, byte)| *to = byte);
    // SAFETY: all that the request points to outlives the call.
    if let Ok(program) = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) } {
        return Ok(program);
    }
    // The verifier is slower with a log, so only a second attempt asks for one.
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
