//! `--sched`: the intervals in which a thread is blocked or preempted. The probes are tracepoints, which the helper
//! attaches when it loads them.

use super::source::Source;
use crate::options::Options;
use rtrace_daemon::protocol::Opening;

#[derive(Default)]
pub struct Scheduler;

impl Source for Scheduler {
    fn is_enabled(&self, options: &Options) -> bool {
        options.sched
    }

    fn option_needing_ebpf(&self, _: &Options) -> Option<&'static str> {
        Some("--sched")
    }

    fn configure_probes(&self, _: &Options, opening: &mut Opening) {
        opening.sched = true;
    }
}
