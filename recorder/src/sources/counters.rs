//! The metrics that the probes read at every Enter and Leave: the kernel's per-thread counts, and perf counters.

use super::source::Source;
use crate::{context::SessionContext, options::Options};
use rtrace_daemon::protocol::{Opened, Opening};

#[derive(Default)]
pub struct Counters;

impl Source for Counters {
    /// An empty list asks for the default counters.
    fn is_enabled(&self, options: &Options) -> bool {
        options.metrics.as_ref().is_some_and(|all| all.is_empty() || all.iter().any(|metric| metric.is_counter))
    }

    fn option_needing_ebpf(&self, _: &Options) -> Option<&'static str> {
        Some("--metrics")
    }

    fn configure_probes(&self, options: &Options, opening: &mut Opening) {
        let counters = options.metrics.iter().flatten().filter(|metric| metric.is_counter);
        opening.metrics = Some(counters.map(|metric| metric.name.clone()).collect());
    }

    fn begin(&mut self, context: SessionContext<'_>, probes: Option<&Opened>) {
        if let Some(probes) = probes.filter(|probes| !probes.missing_metrics.is_empty()) {
            let missing = probes.missing_metrics.join(" and ");
            context.spool.warn(format!("this machine has no hardware counters, so {missing} are left out"));
        }
    }
}
