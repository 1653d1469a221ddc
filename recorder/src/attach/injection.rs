//! Makes a running process load the preloaded library from a memfd of its own, and call its `rtrace_attach`.

use super::{
    files::{Files, LoadedFile},
    safe_point::stop_at_safe_point,
};
use crate::{
    arch::has_shadow_stacks,
    fast::library_name,
    process::{Environment, Mapping, Memory, can_reach_recorder, has_own_seccomp_filter, is_preloaded_library},
    sampling::Modules,
    select::Origin,
};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use parking_lot::Mutex;
use procfs::process::Process;
use rtrace_binary::{
    code::{SIGNAL_RETURN, data_used_by},
    elf::Image,
};
use rtrace_daemon::{RemoteCall, Tracee};
use rtrace_probes::{
    layout::{ADDRESS_VARIABLE, ATTACH_FUNCTION},
    preloaded_library,
};
use std::{ffi::OsStr, fs};

/// The addresses that the calls need in the process's C library.
struct CLibrary {
    memfd_create: u64,
    dlopen: u64,
    signal_return: u64,
    /// From the thread pointer to `errno`.
    errno_offset: u64,
}

fn symbol(image: &Image<'_>, name: &str) -> Option<u64> {
    image.definitions().find(|symbol| symbol.name == name).map(|symbol| symbol.address)
}

impl CLibrary {
    /// `None` unless the process has glibc as a shared library.
    fn find(loaded: &[LoadedFile], memory: &Memory) -> Option<Self> {
        let mut runtimes = loaded.iter().filter(|file| Origin::of(&file.parsed.binary.path) == Origin::Runtime);
        runtimes.find_map(|file| {
            file.parsed.binary.with(|image| {
                let loaded = |name| Some(symbol(image, name)?.wrapping_add(file.bias));
                loaded("gnu_get_libc_version")?;
                let (range, errno_slot) =
                    (&file.mapping.range, *data_used_by(image, symbol(image, "__errno_location")?).first()?);
                let code = image.bytes_from(range.start.wrapping_sub(file.bias))?;
                let find = |start: u64, code: &[u8]| Some(start + memchr::memmem::find(code, SIGNAL_RETURN)? as u64);
                let in_vdso = || memory.vdso().and_then(|(start, code)| find(start, &code));
                Some(Self {
                    memfd_create: loaded("memfd_create")?,
                    // Before glibc 2.34, `dlopen` is in a library that the process may lack.
                    dlopen: loaded("dlopen").or_else(|| loaded("__libc_dlopen_mode"))?,
                    signal_return: find(range.start, code).or_else(in_vdso)?,
                    errno_offset: memory.read(file.bias, errno_slot)?,
                })
            })
        })
    }

    fn call(&self, thread: &Tracee, function: u64, text: &str, flags: i32) -> Result<()> {
        let second_argument = flags.cast_unsigned().into();
        thread.call(&RemoteCall { function, text, second_argument, signal_return: self.signal_return })
    }
}

/// The error completes the sentence "it keeps uprobes, since". The calling thread must end afterwards.
pub fn inject(pid: Pid, address: &str, modules: &Mutex<Modules>) -> Result<()> {
    let memory = Memory::writable(pid).ok().context("rtrace may not write to its memory")?;
    let (name, mut files) = (library_name(), Files::default());
    let is_other_library = |it: &Mapping| is_preloaded_library(&it.path) && !it.path.to_string_lossy().contains(&name);
    let is_launched = Environment::of(pid).get(&ADDRESS_VARIABLE.to_string_lossy()).is_some();
    ensure!(!is_launched && !Mapping::all(pid).iter().any(is_other_library), "another rtrace has loaded its library");
    ensure!(can_reach_recorder(pid), "it is in another network namespace");
    ensure!(!has_own_seccomp_filter(pid), "it has a seccomp filter");
    ensure!(!has_shadow_stacks(pid), "it has shadow stacks");
    let c_library =
        CLibrary::find(&files.loaded_by(pid).0, &memory).context("it is not linked to glibc 2.27 or later")?;
    let mut entry = || {
        let library = files.loaded_by(pid).0.into_iter().find(|file| is_preloaded_library(&file.mapping.path))?;
        let linked = library.parsed.binary.with(|image| symbol(image, ATTACH_FUNCTION.to_str().ok()?))?;
        Some(linked.wrapping_add(library.bias))
    };
    let known = entry();

    let thread = stop_at_safe_point(pid, &memory, modules)?;
    let errno = thread.thread_pointer()?.wrapping_add(c_library.errno_offset);
    let saved_errno: i32 = memory.read(errno, 0).context("its errno cannot be found")?;
    let loaded = if known.is_some() { Ok(()) } else { load(pid, &thread, &c_library, &name) };
    memory.write(errno, &saved_errno.to_ne_bytes())?;
    let entry = loaded.and_then(|()| known.or_else(entry).context("its loader has refused the library"))?;
    c_library.call(&thread, entry, address, 0)
}

/// The memfd stays open, so that debuggers find the library under the name by which the loader knows it.
fn load(pid: Pid, thread: &Tracee, c_library: &CLibrary, name: &str) -> Result<()> {
    let find = || {
        let mut links = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|link| link.path());
        links.find(|link| fs::read_link(link).is_ok_and(|path| path.to_string_lossy().contains(name)))
    };
    if find().is_none() {
        c_library.call(thread, c_library.memfd_create, name, libc::MFD_CLOEXEC.cast_signed())?;
    }
    let link = find().context("it cannot open another file")?;
    fs::write(&link, preloaded_library()).context("the library cannot be written to it")?;
    let own_pid = Process::new(pid.as_raw())?.status()?.nspid.and_then(|ids| ids.last().copied());
    let descriptor = link.file_name().map(OsStr::to_string_lossy).unwrap_or_default();
    // The loader would return this library to a job that later opens a file by the same name, so that name is unusual.
    let path = format!("/proc/{}/fd/../fd/{descriptor}", own_pid.unwrap_or(pid.as_raw()));
    c_library.call(thread, c_library.dlopen, &path, libc::RTLD_NOW)
}
