//! Asks the event sources for their probes in each of the job's files, and remembers the answers.

use super::{code::Code, context::FunctionContext, hooks::Hook, traits::FileTraits};
use crate::{
    process::{Mapping, is_preloaded_library},
    select::Origin,
    sites::{FileProbes, FileScan, Registry},
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_binary::elf::{Binary, FileId, path_of};
use rustc_hash::FxHashMap;
use std::{fs::File, rc::Rc};
use tracing::debug;

pub struct CodeFiles<'a> {
    context: FunctionContext<'a>,
    pub registry: Registry<'a>,
    /// `None` for a file that needs no probes and does not affect others.
    files: FxHashMap<FileId, Option<Rc<Code>>>,
}

impl<'a> CodeFiles<'a> {
    pub fn new(context: FunctionContext<'a>) -> Self {
        let registry = Registry::new(context.session.spool, context.session.symbolizer);
        Self { context, registry, files: FxHashMap::default() }
    }

    /// Scans a file the first time that it is seen. The result is `None` for a file of no interest, unless the file
    /// `is_required` because a probe must go at some address in it.
    pub fn get(&mut self, file: File, is_required: bool) -> Result<Option<Rc<Code>>> {
        let id = FileId::from(&file.metadata()?);
        if let Some(known) = self.files.get(&id).filter(|known| known.is_some() || !is_required) {
            return Ok(known.clone());
        }
        self.files.insert(id, None);
        let path = path_of(&file)?;
        if is_preloaded_library(&path) && !is_required {
            return Ok(None);
        }
        self.context.matcher.borrow_mut().note_file(&path);
        let Ok(binary) = Binary::open(file).inspect_err(|error| debug!("skipping a file: {error:#}")) else {
            return Ok(None);
        };
        let code = self.scan(binary, is_required)?.map(Rc::new);
        self.files.insert(id, code.clone());
        Ok(code)
    }

    /// A file that has been scanned already.
    pub fn known(&self, id: FileId) -> Option<&Code> {
        self.files.get(&id)?.as_deref()
    }

    pub fn of_module(&self, module: u32) -> Option<Rc<Code>> {
        self.files.values().flatten().find(|code| code.module == module).cloned()
    }

    pub fn mapped_by(&mut self, pid: Pid) -> Vec<Rc<Code>> {
        let files = Mapping::all(pid).into_iter().filter_map(|mapping| mapping.open(pid));
        files.filter_map(|file| self.get(file, false).ok()?).collect()
    }

    pub fn function_ids(&self) -> impl Iterator<Item = u32> {
        self.files.values().flatten().flat_map(|code| code.function_ids())
    }

    pub fn add_copy(&mut self, original: File, copy: File) -> Result<()> {
        let id = FileId::from(&copy.metadata()?);
        let code = self.scan(Binary::open(original)?, true)?;
        self.files.insert(id, code.map(|code| Rc::new(code.copied_to(copy))));
        Ok(())
    }

    pub fn remove_copy(&mut self, copy: FileId) -> Option<Rc<Code>> {
        self.files.remove(&copy).flatten()
    }

    fn scan(&mut self, mut binary: Binary, is_required: bool) -> Result<Option<Code>> {
        let FunctionContext { session, sources, matcher, .. } = self.context;
        let matcher = &mut *matcher.borrow_mut();
        let may_match = !is_preloaded_library(&binary.path) && matcher.may_match(&mut binary);
        if may_match {
            binary.add_debug_file(&matcher.selection.debug_files);
        }
        let (mut hooks, mut functions) = (vec![], vec![]);
        binary.with_symbols(|symbols| {
            for symbol in symbols.functions() {
                hooks.extend(Hook::of(symbol.name).map(|hook| (hook, symbol.address)));
                functions.extend(sources.wants_function(symbol.name).then(|| (symbol.name.into(), symbol.address)));
            }
        });
        let mut scan = FileScan {
            binary: &binary,
            may_match,
            functions: &functions,
            matcher,
            registry: &mut self.registry,
            spool: session.spool,
            module: None,
            probes: FileProbes::default(),
        };
        sources.probes(&mut scan)?;
        scan.registry.flush();

        let traits = binary.with(|image| FileTraits::of(image, Origin::of(&binary.path)));
        let has_sites = scan.module.is_some() || !scan.probes.is_empty() || !hooks.is_empty();
        let matters_to_uprobes = traits.calls_mpi || traits.is_binding || traits.unwinds_in_handlers;
        if !(has_sites || is_required || traits.switches_in_handlers || self.context.has_ebpf() && matters_to_uprobes) {
            return Ok(None);
        }
        let (module, probes) = (scan.module()?, scan.probes);
        Ok(Some(Code::new(binary, module, traits, probes, hooks)))
    }
}
