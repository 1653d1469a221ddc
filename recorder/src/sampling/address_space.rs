//! Finds the code at an address in one process.

use super::modules::{Module, Modules, VDSO};
use crate::{
    clock::now,
    patching::AreaRows,
    process::{Mapping, Memory, is_preloaded_library},
};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_binary::code::ADDRESS_MASK;
use rtrace_interpreters::Jvm;
use std::{
    cell::{LazyCell, OnceCell},
    sync::Arc,
};

/// After an address was not found, the mappings are read again, but no more often than this.
const MIN_AGE: u64 = 50_000_000;
/// The page in which the kernel runs probed instructions, and to which return probes return.
const PROBE_PAGE: &str = "[uprobes";

pub enum Code {
    /// A file, and its load bias.
    Module(Arc<Module>, u64),
    Anonymous,
    ProbePage,
}

pub struct AddressSpace {
    pid: Pid,
    /// Sorted by address. A file is opened only when a sample needs it.
    mappings: Vec<(Mapping, OnceCell<Code>)>,
    /// `None` if the mappings are known to have changed.
    read_at: Option<u64>,
    /// The indexes of the mappings that have been checked since `doubt`. `None` if none needs a check.
    checked: Option<Vec<usize>>,
    /// Set once the process has loaded a JVM. The inner value is `None` if that cannot be read.
    jvm: Option<Option<Box<Jvm>>>,
    pub areas: AreaRows,
}

impl AddressSpace {
    pub fn new(pid: Pid) -> Self {
        Self { pid, mappings: vec![], read_at: None, checked: None, jvm: None, areas: AreaRows::default() }
    }

    pub fn invalidate(&mut self) {
        self.read_at = None;
    }

    /// For a sampler that is not told of new mappings: another library may have taken the place of a known one.
    pub fn doubt(&mut self) {
        self.checked = Some(vec![]);
    }

    /// Reads the mappings if they have changed, or if `address` is in none of them.
    pub fn prepare_for(&mut self, address: u64) {
        let index = self.index_of(address);
        if let Some((index, checked)) = index.zip(self.checked.as_mut()).filter(|(at, checked)| !checked.contains(at)) {
            checked.push(index);
            self.read_at.take_if(|_| !self.mappings[index].0.is_still_there(self.pid));
        }
        if self.read_at.is_some_and(|time| index.is_some() || now() < time + MIN_AGE) {
            return;
        }
        (self.read_at, self.checked) = (Some(now()), None);
        let present = Mapping::executable(self.pid);
        // The last samples of a process that has ended still need its mappings.
        if !present.is_empty() {
            let memory = LazyCell::new(|| Memory::of(self.pid));
            for anonymous in present.iter().filter(|mapping| mapping.path.as_os_str().is_empty()) {
                self.areas.update(&memory, anonymous.range.start);
            }
            let mut old = std::mem::take(&mut self.mappings);
            let entry = |mapping: Mapping| {
                let same = old.iter_mut().find(|(known, _)| *known == mapping);
                (mapping, same.map(|(_, code)| std::mem::take(code)).unwrap_or_default())
            };
            self.mappings = present.into_iter().map(entry).collect();
        }
    }

    pub fn jvm(&mut self, memory: &Memory, modules: &Mutex<Modules>) -> Option<&mut Jvm> {
        if self.jvm.is_none() {
            let (library, _) = self.mappings.iter().find(|(mapping, _)| mapping.path.ends_with("libjvm.so"))?;
            let &Code::Module(ref module, bias) = self.code_at(library.range.start, modules)? else { return None };
            self.jvm = Some(module.with(|image| Jvm::new(image, bias, memory)).map(Box::new));
        }
        self.jvm.as_mut()?.as_deref_mut()
    }

    /// Whether the address is in rtrace's trampolines or its library, which may have no file once the process has ended.
    pub fn is_tracer(&self, address: u64) -> bool {
        self.areas.contains(address)
            || self.index_of(address).is_some_and(|index| is_preloaded_library(&self.mappings[index].0.path))
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let last = self.mappings.partition_point(|(mapping, _)| mapping.range.start <= address).checked_sub(1)?;
        // The probe page is the highest there is. A return address into it may have lost its high bits with its signature.
        let highest = self.mappings.len() - 1;
        let is_highest = self.mappings[highest].0.range.start & ADDRESS_MASK == address;
        self.mappings[last].0.range.contains(&address).then_some(last).or(is_highest.then_some(highest))
    }

    /// `None` if the address is not executable.
    pub fn code_at(&self, address: u64, modules: &Mutex<Modules>) -> Option<&Code> {
        let (mapping, code) = &self.mappings[self.index_of(address)?];
        let in_file = || {
            let module = modules.lock().of(self.pid, mapping)?;
            let linked = module.with(|image| image.code_address(mapping.offset))?;
            Some(Code::Module(module, mapping.range.start.wrapping_sub(linked)))
        };
        Some(code.get_or_init(|| match mapping.path.to_string_lossy() {
            name if name.starts_with(PROBE_PAGE) => Code::ProbePage,
            name if name == VDSO || mapping.path.is_absolute() => in_file().unwrap_or(Code::Anonymous),
            _ => Code::Anonymous,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        io::{Read, Write},
        process::{Command, Stdio},
    };

    #[test]
    fn code_is_found_after_its_process_has_ended() {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid::from_raw(cat.id().cast_signed());
        let (mut space, address) = (AddressSpace::new(pid), Mapping::executable(pid)[0].range.start);
        space.prepare_for(address);
        cat.wait().unwrap();
        assert!(matches!(space.code_at(address, &Mutex::default()), Some(Code::Module(..))));
    }
}
