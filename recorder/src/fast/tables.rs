//! Builds the table that tells a process which MPI functions to redirect. Without eBPF, also writes to the spool where
//! the process has mapped the files that call MPI.

use crate::{
    context::SessionContext,
    mpi::{Calls, MpiTraits, announce_caller, binding_frames},
    process::Mapping,
    select::Matcher,
    shared_memory,
    symbolizer::Message,
};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::elf::{Binary, FileId, Image};
use rtrace_probes::{
    calls::changes_types,
    layout::{BindingFrame, BindingReturn, Hook, Library, MAX_CALLS, MAX_HOOKS, Table},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fs::File, io::Write, rc::Rc};
use zerocopy::{FromZeros, IntoBytes};

/// A file that defines or calls MPI functions. All addresses are link-time ones.
struct MpiFile {
    binary: Binary,
    /// The file's module id, if it calls MPI.
    module: Option<u32>,
    library: Option<Library>,
    hooks: Vec<Hook>,
    /// The frames of a Fortran binding, by return address.
    returns: Vec<(u64, BindingFrame)>,
}

pub struct Tables<'a> {
    context: SessionContext<'a>,
    matcher: Matcher<'a>,
    calls: Calls,
    files: FxHashMap<FileId, Option<Rc<MpiFile>>>,
    /// The mappings that are in the spool, as process, module and load bias.
    written: FxHashSet<(Pid, u32, u64)>,
}

impl<'a> Tables<'a> {
    pub fn new(context: SessionContext<'a>) -> Self {
        // The eBPF probes use the call ids below `MAX_CALLS`.
        let (calls, matcher) = (Calls::numbered_from(MAX_CALLS as u16), Matcher::new(&context.options.selection));
        Self { context, matcher, calls, files: FxHashMap::default(), written: FxHashSet::default() }
    }

    /// Returns a memfd with the table for the process.
    pub fn make(&mut self, pid: Pid) -> Result<File> {
        self.written.retain(|&(owner, ..)| owner != pid);
        let (mut table, mut hooks, mut returns) = (Table::new_zeroed(), vec![], vec![]);
        for (known, bias) in self.loaded_by(pid, |mapping| mapping.path.to_string_lossy().contains("mpi")) {
            if let Some(library) = known.library {
                ensure!(
                    table.load_address == 0 || table.load_address == bias,
                    "it has two MPI libraries; trace it with --probes uprobes"
                );
                (table.library, table.load_address) = (library, bias);
            }
            hooks.extend(known.hooks.iter().map(|&hook| Hook { function: hook.function.wrapping_add(bias), ..hook }));
            returns.extend(
                known
                    .returns
                    .iter()
                    .map(|&(address, frame)| BindingReturn { address: address.wrapping_add(bias), frame }),
            );
        }
        hooks.sort_by_key(|hook| hook.function);
        hooks.dedup_by_key(|hook| hook.function);
        returns.sort_by_key(|entry| entry.address);
        ensure!(hooks.len() <= MAX_HOOKS as usize, "it has more MPI functions than rtrace has room for");
        table.hooks[..hooks.len()].copy_from_slice(&hooks);
        (table.hook_count, table.return_count) = (hooks.len() as u32, returns.len() as u32);
        let bytes = [table.as_bytes(), returns.as_bytes()].concat();
        let mut file = shared_memory::file("rtrace-table", bytes.len())?;
        file.write_all(&bytes)?;
        Ok(file)
    }

    pub fn write_caller_mappings(&mut self, pid: Pid) {
        for (known, bias) in self.loaded_by(pid, |_| true) {
            if let Some(module) = known.module.filter(|&module| self.written.insert((pid, module, bias))) {
                announce_caller(self.context, pid, &known.binary, module, bias);
            }
        }
    }

    /// The process's MPI files, each with its load bias.
    fn loaded_by(&mut self, pid: Pid, is_wanted: fn(&Mapping) -> bool) -> Vec<(Rc<MpiFile>, u64)> {
        let load = |mapping: Mapping| {
            let known = self.get(mapping.open(pid)?)?;
            let linked = known.binary.with(|image| image.code_address(mapping.offset))?;
            Some((known, mapping.range.start.wrapping_sub(linked)))
        };
        Mapping::all(pid).into_iter().filter(is_wanted).filter_map(load).collect()
    }

    /// Analyses each file once. `None` for a file that neither defines nor calls MPI functions.
    fn get(&mut self, file: File) -> Option<Rc<MpiFile>> {
        let id = FileId::from(&file.metadata().ok()?);
        if !self.files.contains_key(&id) {
            let known = self.analyse(file).map(Rc::new);
            self.files.insert(id, known);
        }
        self.files[&id].clone()
    }

    fn analyse(&mut self, file: File) -> Option<MpiFile> {
        let binary = Binary::open(file).ok()?;
        let traits = binary.with(|image| MpiTraits::of(image, &binary.path));
        // These ids count down, because the modules of the eBPF probes count up from 1.
        let module = traits.calls_mpi.then(|| u32::MAX - self.files.len() as u32);
        if let Some(id) = module {
            self.context.symbolizer.send(Message::Module { id, file: binary.file.try_clone().ok()? });
        }
        let describe = |image: &Image<'_>| {
            let (library, calls) = self.calls.add(image, &binary.path, &mut self.matcher, self.context.spool);
            let library = calls.iter().any(|call| call.name == "MPI_Init").then_some(library);
            let hooks = calls.iter().filter(|call| call.id.is_some() || changes_types(call.name)).map(|call| Hook {
                function: call.address,
                call: call.id.unwrap_or(0).into(),
                changes_types: changes_types(call.name).into(),
                is_silent: call.id.is_none().into(),
                plan: call.plan,
            });
            (library, hooks.collect())
        };
        let (library, hooks): (_, Vec<_>) =
            if traits.can_be_redirected { binary.with(describe) } else { Default::default() };
        let is_binding = |image: &Image<'_>| image.definitions().any(|symbol| symbol.name.starts_with("pmpi_"));
        let returns = binary.with(|image| if is_binding(image) { binding_frames(image) } else { vec![] });
        let is_of_interest = module.is_some() || !hooks.is_empty() || !returns.is_empty();
        is_of_interest.then_some(MpiFile { binary, module, library, hooks, returns })
    }
}
