//! What an event source is given when it is asked for its probes in a file, and where it puts them.

use super::{
    cookies::{ProbedFunction, Sites},
    registry::Registry,
    runtime::RuntimeSites,
};
use crate::{helper::ProbeSettings, select::Matcher, spool::SpoolWriter};
use anyhow::Result;
use rtrace_binary::elf::{Binary, Image};
use std::{fs::File, path::Path};

/// A file that the job has mapped, or is predicted to map.
pub struct CallScan<'s, 'i, 'a> {
    pub image: &'s Image<'i>,
    pub file: &'s File,
    pub path: &'s Path,
    /// The file is an MPI library, has one linked in, or is a Fortran binding.
    pub defines_mpi_calls: bool,
    pub matcher: &'s mut Matcher<'a>,
    pub settings: &'a ProbeSettings,
    pub spool: &'a SpoolWriter,
}

/// A file that the job has mapped, and the probes that the sources have found in it so far.
pub struct FileScan<'s, 'a> {
    pub binary: &'s Binary,
    /// `-f` or `RTRACE_FUNCTION` may select functions in the file. If so, its debug file has been loaded.
    pub may_match: bool,
    /// The name and the address of each function for which some source's `wants_function` is true.
    pub functions: &'s [(String, u64)],
    pub matcher: &'s mut Matcher<'a>,
    pub registry: &'s mut Registry<'a>,
    pub spool: &'a SpoolWriter,
    /// The file's module id, once `module` has assigned it.
    pub module: Option<u32>,
    pub probes: FileProbes,
}

impl FileScan<'_, '_> {
    pub fn module(&mut self) -> Result<u32> {
        match self.module {
            Some(module) => Ok(module),
            None => Ok(*self.module.insert(self.registry.add_module(self.binary)?)),
        }
    }

    /// Whether `-x` excludes this name in this file.
    pub fn excludes(&self, name: &str) -> bool {
        self.matcher.excludes_name(name, &self.binary.path)
    }

    pub fn add_sites(&mut self, set: SiteSet) {
        if !set.sites.cookies.is_empty() {
            self.probes.sets.push(set);
        }
    }
}

/// All probes in a file, apart from those on MPI calls.
#[derive(Default)]
pub struct FileProbes {
    /// Functions that are recorded as regions. Placement chooses between return probes and probes on their exits.
    pub functions: Vec<ProbedFunction>,
    /// Sites that are placed as they are.
    pub sets: Vec<SiteSet>,
    pub runtime: RuntimeSites,
    /// The file's code can pause and resume the recording.
    pub has_switches: bool,
}

/// Sites that share a link.
pub struct SiteSet {
    pub sites: Sites,
    /// The user has asked for these events, and is warned if their probes go in late.
    pub is_requested: bool,
}

impl FileProbes {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.sets.is_empty() && self.runtime.sites.is_empty()
    }
}
