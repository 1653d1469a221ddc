//! Turns the command line's options into the recorder's.

use crate::{
    arguments::{Choice, Run, Tracing},
    message::tell,
    sudo::SudoUser,
};
use anyhow::{Result, ensure};
use rtrace_recorder::{DebugFiles, Options, Selection};
use std::collections::BTreeSet;

impl Choice {
    pub fn selection(&self) -> Result<Selection> {
        let (include, exclude) = (self.include.clone(), self.exclude.clone());
        Ok(Selection { include, exclude, debug_files: DebugFiles::open(&self.debug_file)?, ..Selection::default() })
    }
}

impl Tracing {
    pub fn selection(&self, user: Option<&SudoUser>) -> Result<Selection> {
        let chosen = SudoUser::act_as(user, || self.choice.selection())?;
        let message_kinds: Vec<_> = self.message_kind.iter().flat_map(|kinds| kinds.0.clone()).collect();
        let offsets: BTreeSet<_> = message_kinds.iter().filter_map(|kind| Some(kind.byte?.0)).collect();
        ensure!(
            offsets.len() <= 1,
            "one byte of each message is recorded, so all rules of --message-kind must name the same byte"
        );
        let mut selection = Selection { usdt: self.usdt.clone(), keep_polls: self.keep_polls, message_kinds, ..chosen };
        if !self.profile {
            selection.add_runtimes(&self.lang);
        }
        Ok(selection)
    }

    pub fn options(&self, user: Option<&SudoUser>) -> Result<Options> {
        Ok(Options {
            fast: false,
            membership: None,
            is_launch: false,
            selection: self.selection(user)?,
            ring_bytes: self.buffer_size,
            max_spool_bytes: self.max_size,
            max_depth: self.max_depth,
            starts_paused: self.paused,
            budget: self.budget,
            profile: self.profile,
            sample_rate: self.sample_rate,
            sched: self.sched,
            metrics: (!self.metrics.is_empty()).then(|| self.metrics.iter().flat_map(|list| list.0.clone()).collect()),
        })
    }
}

impl Run {
    pub fn options(&self, user: Option<&SudoUser>) -> Result<Options> {
        let fast = self.fast || self.tracing.lang.iter().any(|language| language.is_in_process());
        Ok(Options { fast, is_launch: true, ..self.tracing.options(user)? })
    }
}

/// Says what a recording without eBPF leaves out.
pub fn warn_of_missing_ebpf(reason: &str) {
    tell(format_args!(
        "{reason}: MPI calls are recorded in the process; annotations, OpenMP, and idle threads are left out"
    ));
}
