//! Turns the command line's options into the recorder's.

use crate::{
    arguments::{Attach, Choice, ProbeKind, Run, Tracing},
    message::tell,
    sudo::SudoUser,
};
use anyhow::{Result, bail, ensure};
use rtrace_recorder::{
    DebugFiles, Last, Options, Probes, Selection,
    inspect::{Listener, OnHang},
};
use std::{collections::BTreeSet, time::Duration};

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
        let origins: BTreeSet<_> = message_kinds.iter().filter_map(|kind| kind.origin).collect();
        ensure!(origins.len() <= 1, "all rules of --message-kind must name the same origin");
        let mut selection = Selection { usdt: self.usdt.clone(), keep_polls: self.keep_polls, message_kinds, ..chosen };
        if !self.profile {
            selection.add_runtimes(&self.lang);
        }
        Ok(selection)
    }

    /// `--last` wants to know of a hang too.
    pub fn on_hang(&self, after: Option<Duration>, listener: Listener) -> Option<OnHang> {
        (after.is_some() || self.last.is_some()).then(|| OnHang { after, listener })
    }

    pub fn options(&self, user: Option<&SudoUser>) -> Result<Options> {
        Ok(Options {
            probes: Probes::Uprobes,
            membership: None,
            date_offset: None,
            on_hang: None,
            may_do_without_ebpf: false,
            selection: self.selection(user)?,
            ring_bytes: self.buffer_size.map(|bytes| bytes.max(procfs::page_size() as u32)),
            max_spool_bytes: self.max_size,
            last: self.last.map(|extent| Last { extent, checkpoint: rtrace_merge::checkpoint }),
            max_depth: self.max_depth,
            starts_paused: self.paused,
            budget: self.budget,
            profile: self.profile,
            sample_rate: self.sample_rate,
            sched: self.sched,
            io: self.io,
            locks: self.locks,
            metrics: (!self.metrics.is_empty()).then(|| self.metrics.iter().flat_map(|list| list.0.clone()).collect()),
        })
    }
}

impl Run {
    /// `listener` is for `--on-hang` and `--last`.
    pub fn options(&self, user: Option<&SudoUser>, listener: Listener) -> Result<Options> {
        let options = self.tracing.options(user)?;
        let has_language = self.tracing.lang.iter().any(|language| language.is_in_process());
        let may_preload = self.probes == ProbeKind::Auto;
        ensure!(
            may_preload || !(self.fast || has_language),
            "--probes uprobes forbids the preloaded library, which --fast, --lang python and --lang java need"
        );
        let probes = match () {
            () if self.fast || has_language && !options.profile => Probes::Fast,
            // Only uprobes can read counters, and a profile cannot mix the two kinds.
            () if !may_preload || options.profile || options.has_counters() => Probes::Uprobes,
            () => Probes::Auto,
        };
        let on_hang = self.tracing.on_hang(self.on_hang, listener);
        Ok(Options { probes, may_do_without_ebpf: may_preload, on_hang, ..options })
    }
}

impl Attach {
    pub fn options(&self, user: Option<&SudoUser>) -> Result<Options> {
        let options = self.tracing.options(user)?;
        if let Some(language) = self.tracing.lang.iter().find(|language| language.is_in_process()) {
            bail!(
                "--lang {} records every call, and so must be there when the process starts; use `rtrace run`, or attach \
                 without it, and the samples name the language's functions",
                language.name()
            );
        }
        ensure!(
            !(self.fast && options.profile),
            "a profile cannot mix uprobes with --fast; attach without one of them"
        );
        Ok(Options { probes: if self.fast { Probes::Auto } else { Probes::Uprobes }, ..options })
    }
}

/// Says what a recording without eBPF leaves out.
pub fn warn_of_missing_ebpf(reason: &str) {
    tell(format_args!("{reason}: all is recorded inside the job's processes, and idle threads are left out"));
}
