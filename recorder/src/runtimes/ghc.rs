//! GHC's runtime, which keeps statistics at the start and the end of each garbage collection.

use super::{Manner, Probes, Runtime, probes::address_of};
use anyhow::Result;
use rtrace_binary::elf::Binary;
use rtrace_probes::layout::{self, Action, Part};

const START: &str = "stat_startGC";

pub struct Ghc;

impl Runtime for Ghc {
    fn id(&self) -> layout::Runtime::Type {
        layout::Runtime::GHC
    }

    fn name(&self) -> &'static str {
        "GHC"
    }

    fn manner(&self) -> Manner {
        Manner::Detected(START)
    }

    fn probes(&self, binary: &Binary) -> Result<Probes> {
        let mut probes = Probes::default();
        for (function, action) in [(START, Action::BEGIN_PART), ("stat_endGC", Action::END_PART)] {
            let address = binary.with_symbols(|symbols| address_of(symbols, function))?;
            binary
                .with(|image| probes.on_entry(image, address, action, [self.id().into(), Part::COLLECTION.into()]))?;
        }
        Ok(probes)
    }
}
