//! The files that running processes have mapped, each parsed once.

use super::comms::Mpi;
use crate::process::{Mapping, is_preloaded_library};
use nix::unistd::Pid;
use rtrace_binary::elf::{Binary, FileId};
use rustc_hash::FxHashMap;
use std::{fs::File, rc::Rc};

pub struct ParsedFile {
    pub binary: Binary,
    /// Set if the file is an MPI library, or has one linked in.
    pub mpi: Option<Mpi>,
}

/// A file as one process has mapped it.
pub struct LoadedFile {
    pub parsed: Rc<ParsedFile>,
    pub mapping: Mapping,
    pub bias: u64,
}

#[derive(Default)]
pub struct Files(FxHashMap<FileId, Option<Rc<ParsedFile>>>);

impl Files {
    /// Returns the process's files, and its mappings of libraries that cannot be opened because they have been deleted.
    pub fn loaded_by(&mut self, pid: Pid) -> (Vec<LoadedFile>, Vec<Mapping>) {
        let (mut loaded, mut missing) = (vec![], vec![]);
        for mapping in Mapping::all(pid) {
            match mapping.open(pid) {
                Some(file) => loaded.extend(self.parse(file).and_then(|parsed| {
                    let linked = parsed.binary.with(|image| image.code_address(mapping.offset))?;
                    Some(LoadedFile { parsed, bias: mapping.range.start.wrapping_sub(linked), mapping })
                })),
                None => missing.extend(mapping.path.to_string_lossy().contains(".so").then_some(mapping)),
            }
        }
        (loaded, missing)
    }

    fn parse(&mut self, file: File) -> Option<Rc<ParsedFile>> {
        let read = |file| {
            let binary = Binary::open(file).ok()?;
            // The preloaded library defines `PMPI_Init` too.
            Some(Rc::new(ParsedFile {
                mpi: binary.with(Mpi::of).filter(|_| !is_preloaded_library(&binary.path)),
                binary,
            }))
        };
        self.0.entry(FileId::from(&file.metadata().ok()?)).or_insert_with(|| read(file)).clone()
    }
}
