//! With `--io`, the calls of HDF5 that reach files become regions, around the MPI-IO and system calls that they make.

use super::source::Source;
use crate::{
    options::Options,
    select::ProbeMethod,
    sites::{FileScan, ProbedFunction},
};
use anyhow::Result;
use rtrace_binary::{Names, code::CodeContext};
use rtrace_spool::Role;

const CALLS: [&str; 12] = [
    "H5Fcreate",
    "H5Fopen",
    "H5Fflush",
    "H5Fclose",
    "H5Dcreate2",
    "H5Dopen2",
    "H5Dread",
    "H5Dread_multi",
    "H5Dwrite",
    "H5Dwrite_multi",
    "H5Dflush",
    "H5Dclose",
];

#[derive(Default)]
pub struct Hdf5;

impl Source for Hdf5 {
    fn is_enabled(&self, options: &Options) -> bool {
        options.io
    }

    fn wants_function(&self, symbol: &str) -> bool {
        CALLS.contains(&symbol)
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        for (symbol, address) in file.functions.iter().filter(|(symbol, _)| self.wants_function(symbol)) {
            // `-f` may have selected it.
            if file.excludes(symbol) || file.probes.functions.iter().any(|known| known.address == *address) {
                continue;
            }
            let method = file.binary.with(|image| ProbeMethod::of(image, *address, 0, &CodeContext::default()));
            if let Ok((method, _)) = method {
                let id = file.registry.add(&Names::of(symbol, false), Role::Function);
                file.probes.functions.push(ProbedFunction { id, address: *address, method });
            }
        }
        Ok(())
    }
}
