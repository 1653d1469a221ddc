//! Calls a set of event sources as one.

use super::source::Source;
use crate::{
    context::SessionContext,
    options::Options,
    process::ProcessEvent,
    select::{Language, Selection},
    sites::{CallScan, CallSites, FileScan},
    spool::SpoolWriter,
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_daemon::protocol::{Opened, Opening};
use rtrace_probes::layout::RUNTIMES_VARIABLE;
use std::{cell::RefCell, ffi::OsString, path::Path, time::Instant};
use tracing::debug;

/// The event loop and placement share it on one thread. No source has access to it, so a call never re-enters it.
pub struct Sources(RefCell<Vec<Entry>>);

struct Entry {
    source: Box<dyn Source>,
    /// When the source's next sample is due, if it takes samples.
    due: Option<Instant>,
}

impl Sources {
    pub(super) fn new(sources: Vec<Box<dyn Source>>) -> Self {
        let entry = |source: Box<dyn Source>| Entry { due: source.sampling_interval().map(|_| Instant::now()), source };
        Self(RefCell::new(sources.into_iter().map(entry).collect()))
    }

    pub(super) fn enabled(mut self, options: &Options) -> Self {
        self.0.get_mut().retain(|entry| entry.source.is_enabled(options));
        self
    }

    pub(super) fn languages(&self) -> Vec<Language> {
        self.0.borrow().iter().filter_map(|entry| entry.source.language()).collect()
    }

    pub(super) fn metrics(&self) -> Vec<&'static str> {
        self.0.borrow().iter().filter_map(|entry| entry.source.metric()).collect()
    }

    /// Also lists the languages that the preloaded library is to record.
    pub(super) fn environment(&self, library: &Path, selection: &Selection) -> Vec<(String, OsString)> {
        let (mut variables, mut in_process) = (vec![], vec![]);
        self.for_each(|source| {
            let language = source.language();
            if language.is_none_or(|language| selection.languages.contains(&language)) {
                variables.extend(source.environment(library, selection));
                in_process.extend(language.filter(|language| language.is_in_process()).map(Language::name));
            }
        });
        if !in_process.is_empty() {
            variables.push((RUNTIMES_VARIABLE.to_string_lossy().into(), in_process.join(",").into()));
        }
        variables
    }

    pub fn option_needing_ebpf(&self, options: &Options) -> Option<&'static str> {
        self.0.borrow().iter().find_map(|entry| entry.source.option_needing_ebpf(options))
    }

    pub fn configure_probes(&self, options: &Options, opening: &mut Opening) {
        self.for_each(|source| source.configure_probes(options, opening));
    }

    pub fn begin(&self, context: SessionContext<'_>, probes: Option<&Opened>) {
        self.for_each(|source| source.begin(context, probes));
    }

    pub fn call_probes(&self, file: &mut CallScan<'_, '_, '_>) -> Result<Option<CallSites>> {
        self.0.borrow_mut().iter_mut().find_map(|entry| entry.source.call_probes(file).transpose()).transpose()
    }

    pub fn wants_function(&self, symbol: &str) -> bool {
        self.0.borrow().iter().any(|entry| entry.source.wants_function(symbol))
    }

    pub fn probes(&self, file: &mut FileScan<'_, '_>) -> Result<()> {
        self.0.borrow_mut().iter_mut().try_for_each(|entry| entry.source.probes(file))
    }

    pub fn process_event(&self, pid: Pid, event: ProcessEvent, spool: &SpoolWriter) {
        debug!("process {pid}: {event:?}");
        self.for_each(|source| source.process_event(pid, event, spool));
    }

    /// When to call `sample`. `None` if no source takes samples.
    pub fn next_sample(&self) -> Option<Instant> {
        self.0.borrow().iter().filter_map(|entry| entry.due).min()
    }

    /// Calls the sources that are due. An interval counts from the end of a sample, so that a slow source cannot take
    /// up all of the event loop's time.
    pub fn sample(&self, spool: &SpoolWriter) {
        for Entry { source, due } in self.0.borrow_mut().iter_mut() {
            if due.is_some_and(|due| due <= Instant::now()) {
                source.sample(spool);
                *due = source.sampling_interval().map(|interval| Instant::now() + interval);
            }
        }
    }

    pub fn pause(&self, spool: &SpoolWriter) {
        self.for_each(|source| source.pause(spool));
    }

    pub fn resume(&self) {
        self.for_each(|source| source.resume());
    }

    pub fn end(&self, spool: &SpoolWriter) {
        self.for_each(|source| source.end(spool));
    }

    fn for_each(&self, mut call: impl FnMut(&mut dyn Source)) {
        self.0.borrow_mut().iter_mut().for_each(|entry| call(&mut *entry.source));
    }
}
