//! Native functions that `-f` or the attribute `RTRACE_FUNCTION` selects.

use super::source::Source;
use crate::{
    context::SessionContext,
    options::Options,
    sites::{FileScan, ProbedFunction},
};
use anyhow::Result;
use rtrace_binary::{code::Unprobeable, elf::Binary};
use rtrace_daemon::protocol::{Opened, Opening};
use rtrace_spool::Role;
use std::collections::BTreeMap;
use tracing::debug;

/// A warning names at most this many skipped functions.
const LISTED: usize = 8;

#[derive(Default)]
pub struct Functions;

impl Source for Functions {
    fn configure_probes(&self, options: &Options, opening: &mut Opening) {
        opening.has_budget = options.budget.is_some();
    }

    fn begin(&mut self, context: SessionContext<'_>, probes: Option<&Opened>) {
        if let Some(Opened { cost: Err(error), .. }) = probes.filter(|_| context.options.budget.is_some()) {
            context.spool.warn(format!("--budget has no effect: {error}"));
        }
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        if !file.may_match {
            return Ok(());
        }
        let mut skipped = BTreeMap::<_, Vec<_>>::new();
        for found in file.matcher.functions(file.binary, false) {
            let module = file.module()?;
            match found.method {
                Ok(method) => {
                    let id = file.registry.add_at(&found.names, Role::Function, module, found.address);
                    file.probes.functions.push(ProbedFunction { id, address: found.address, method });
                }
                Err(why) => skipped.entry(why).or_default().push(found.names.shown),
            }
        }
        debug!("selected {} functions in {}", file.probes.functions.len(), file.binary.path.display());
        skipped.into_iter().for_each(|(why, names)| file.spool.warn(skip_warning(file.binary, why, &names)));
        Ok(())
    }
}

fn skip_warning(binary: &Binary, why: Unprobeable, names: &[String]) -> String {
    let more = match names.len().saturating_sub(LISTED) {
        0 => String::new(),
        more => format!(" and {more} more, which `rtrace list` shows"),
    };
    format!("skipped in {}, since {why}: {}{more}", binary.name(), names[..names.len().min(LISTED)].join(", "))
}
