//! Garbage collections in GHC's runtime, seen in the functions that keep its statistics.

use super::{runtime::add_runtime_probes, source::Source};
use crate::{
    options::Options,
    sites::{FileScan, RuntimeSites, address_of},
};
use anyhow::Result;
use rtrace_binary::elf::Binary;
use rtrace_probes::layout::{Action, Part, Runtime};

const START: &str = "stat_startGC";

#[derive(Default)]
pub struct Ghc;

impl Source for Ghc {
    fn is_enabled(&self, options: &Options) -> bool {
        options.selection.traces_runtimes
    }

    fn wants_function(&self, symbol: &str) -> bool {
        symbol == START
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        add_runtime_probes(file, "GHC", START, find_sites);
        Ok(())
    }
}

fn find_sites(binary: &Binary) -> Result<RuntimeSites> {
    let (mut probes, operands) = (RuntimeSites::default(), [Runtime::GHC.into(), Part::COLLECTION.into()]);
    for (function, action) in [(START, Action::BEGIN_PART), ("stat_endGC", Action::END_PART)] {
        let address = binary.with_symbols(|symbols| address_of(symbols, function))?;
        binary.with(|image| probes.on_entry(image, address, action, operands))?;
    }
    Ok(probes)
}
