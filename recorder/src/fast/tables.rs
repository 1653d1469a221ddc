//! Tells a process which of its functions are MPI's, and without eBPF the spool which of its files call them.

use super::{Stage, memory};
use crate::{
    calls::Calls,
    functions::{Mapping, binding_frames},
    journal::now,
    namer::News,
    placement::Traits,
    select::Chooser,
};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::elf::{Binary, FileId, Image};
use rtrace_probes::{
    calls::changes_types,
    layout::{BindingFrame, BindingReturn, Hook, Library, MAX_CALLS, MAX_HOOKS, Table},
};
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fs::File, io::Write, rc::Rc};
use zerocopy::{FromZeros, IntoBytes};

/// A file of the job. Its addresses are as it was linked.
struct Known {
    binary: Binary,
    /// Set if it calls MPI.
    module: Option<u32>,
    library: Option<Library>,
    hooks: Vec<Hook>,
    returns: Vec<(u64, BindingFrame)>,
}

pub struct Tables<'a> {
    stage: Stage<'a>,
    chooser: Chooser<'a>,
    calls: Calls,
    files: FxHashMap<FileId, Option<Rc<Known>>>,
    /// The process, the module and its bias.
    stated: FxHashSet<(Pid, u32, u64)>,
}

impl<'a> Tables<'a> {
    pub fn new(stage: Stage<'a>) -> Self {
        // The kernel's probes have the ids below.
        let (calls, chooser) = (Calls::numbered_from(MAX_CALLS as u16), Chooser::new(&stage.options.selection));
        Self { stage, chooser, calls, files: FxHashMap::default(), stated: FxHashSet::default() }
    }

    pub fn make(&mut self, pid: Pid) -> Result<File> {
        self.stated.retain(|&(owner, ..)| owner != pid);
        let (mut table, mut hooks, mut returns) = (Table::new_zeroed(), vec![], vec![]);
        for (known, bias) in self.loaded_by(pid, |mapping| mapping.path.to_string_lossy().contains("mpi")) {
            if let Some(library) = known.library {
                ensure!(
                    table.load_address == 0 || table.load_address == bias,
                    "it has two MPI libraries; trace it without --fast"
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
        let mut file = memory::file("rtrace-table", bytes.len())?;
        file.write_all(&bytes)?;
        Ok(file)
    }

    pub fn note_callers(&mut self, pid: Pid) {
        for (known, bias) in self.loaded_by(pid, |_| true) {
            let Some(module) = known.module.filter(|&module| self.stated.insert((pid, module, bias))) else { continue };
            let linked = known.binary.with(|image| image.code());
            let (start, end) = (linked.start.wrapping_add(bias), linked.end.wrapping_add(bias));
            self.stage.journal.state(&Metadata::Mapped {
                pid: pid.as_raw().cast_unsigned(),
                time: now(),
                module,
                start,
                end,
                bias,
            });
            self.stage.namer.tell(News::Mapped { module, range: start..end, bias });
        }
    }

    fn loaded_by(&mut self, pid: Pid, is_wanted: fn(&Mapping) -> bool) -> Vec<(Rc<Known>, u64)> {
        let load = |mapping: Mapping| {
            let known = self.know(mapping.open(pid)?)?;
            let linked = known.binary.with(|image| image.code_address(mapping.offset))?;
            Some((known, mapping.range.start.wrapping_sub(linked)))
        };
        Mapping::all(pid).into_iter().filter(is_wanted).filter_map(load).collect()
    }

    /// `None` for a file that has nothing to do with MPI.
    fn know(&mut self, file: File) -> Option<Rc<Known>> {
        let id = FileId::from(&file.metadata().ok()?);
        if !self.files.contains_key(&id) {
            let known = self.study(file).map(Rc::new);
            self.files.insert(id, known);
        }
        self.files[&id].clone()
    }

    fn study(&mut self, file: File) -> Option<Known> {
        let binary = Binary::open(file).ok()?;
        let traits = binary.with(|image| Traits::of(image, &binary.path));
        // Those of the kernel's probes count up from 1.
        let module = traits.calls_mpi.then(|| u32::MAX - self.files.len() as u32);
        if let Some(id) = module {
            self.stage.namer.tell(News::Module { id, file: binary.file.try_clone().ok()? });
        }
        let describe = |image: &Image<'_>| {
            let (library, calls) = self.calls.add(image, &binary.path, &mut self.chooser, self.stage.journal);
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
        is_of_interest.then_some(Known { binary, module, library, hooks, returns })
    }
}
