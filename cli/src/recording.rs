//! From the options that `run` and `attach` share to the recorder's.

use crate::{
    arguments::{Choice, Tracing},
    user::Caller,
};
use anyhow::Result;
use rtrace_daemon::{DebugFiles, Options, Selection};

impl Choice {
    pub fn selection(&self) -> Result<Selection> {
        let (include, exclude) = (self.include.clone(), self.exclude.clone());
        Ok(Selection { include, exclude, debug_files: DebugFiles::open(&self.debug_file)?, ..Selection::default() })
    }
}

impl Tracing {
    pub fn options(&self, caller: Option<&Caller>) -> Result<Options> {
        let chosen = Caller::acting(caller, || self.choice.selection())?;
        Ok(Options {
            fast: false,
            is_launch: false,
            selection: Selection { usdt: self.usdt.clone(), keep_polls: self.keep_polls, ..chosen },
            ring_bytes: self.buffer_size,
            max_spool_bytes: self.max_size,
            max_depth: self.max_depth,
            starts_paused: self.paused,
            budget: self.budget,
            profile: self.profile,
            sched: self.sched,
            metrics: (!self.metrics.is_empty()).then(|| self.metrics.iter().flat_map(|list| list.0.clone()).collect()),
        })
    }
}
