//! The interface between an event source and the rest of the recorder.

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
use std::{ffi::OsString, path::Path, time::Duration};

/// A source of events. Every method has a default, so a source implements only what it needs.
///
/// One instance gets all calls from `begin` to `end`, on the thread of the event loop. A thread of the job may be in a
/// ptrace stop during a call, so a method should not block. The methods listed before `begin` may be called on
/// temporary instances, and so must not rely on state.
pub trait Source {
    /// The name by which `--lang` asks for this source.
    fn language(&self) -> Option<Language> {
        None
    }

    /// The name by which `--metrics` asks for this source.
    fn metric(&self) -> Option<&'static str> {
        None
    }

    /// Whether the options ask for this source. By default they do, unless the source has a `language` or a `metric`
    /// that they do not name.
    fn is_enabled(&self, options: &Options) -> bool {
        let is_named = |name| options.metrics.iter().flatten().any(|metric| metric.name == name);
        // A profile has only totals, and no place for a metric.
        self.metric().is_none_or(|name| is_named(name) && !options.profile)
            && self.language().is_none_or(|language| options.selection.languages.contains(&language))
    }

    /// The option that cannot be served without eBPF, if the user has given one. It is named in the error.
    fn option_needing_ebpf(&self, _options: &Options) -> Option<&'static str> {
        None
    }

    /// Adds to the request with which the helper loads the BPF programs.
    fn configure_probes(&self, _options: &Options, _opening: &mut Opening) {}

    /// Environment variables for a job that preloads `library`. The job's parent calls this, and knows only the
    /// selection: it skips a source whose `language` is not selected, and does not check `is_enabled`.
    fn environment(&self, _library: &Path, _selection: &Selection) -> Vec<(String, OsString)> {
        vec![]
    }

    /// Writes metadata and warnings before the job starts. `probes` is `None` without eBPF.
    fn begin(&mut self, _context: SessionContext<'_>, _probes: Option<&Opened>) {}

    /// The file's functions whose calls are recorded with their arguments. It is called once for each file, with eBPF
    /// only. A file has one such set, from the first source that returns one.
    fn call_probes(&mut self, _file: &mut CallScan<'_, '_, '_>) -> Result<Option<CallSites>> {
        Ok(None)
    }

    /// Whether `probes` needs the address of a function with this symbol. One pass over a file's symbols serves all
    /// sources.
    fn wants_function(&self, _symbol: &str) -> bool {
        false
    }

    /// Adds all other probes in a file to `file.probes`. It is called when the first process maps the file.
    /// Placement then puts the probes into every process that maps the file, as uprobes or as patches.
    fn probes(&mut self, _file: &mut FileScan<'_, '_>) -> Result<()> {
        Ok(())
    }

    /// A process has started, called `exec` or ended. Without eBPF, only processes that use the in-process probes and
    /// their ancestors are reported.
    fn process_event(&mut self, _pid: Pid, _event: ProcessEvent, _spool: &SpoolWriter) {}

    /// How often to call `sample`, if at all.
    fn sampling_interval(&self) -> Option<Duration> {
        None
    }

    /// Takes a periodic reading. It is not called while the recording is paused.
    fn sample(&mut self, _spool: &SpoolWriter) {}

    /// The recording has been paused. A source that batches readings should write them.
    fn pause(&mut self, _spool: &SpoolWriter) {}

    fn resume(&mut self) {}

    /// The recording is over, and this is the last chance to write to the spool.
    fn end(&mut self, _spool: &SpoolWriter) {}
}
