//! What the sources for language and task runtimes have in common. Each of those has either probes in `probes/bpf` or
//! code in `probes/preload`.

use crate::{
    context::SessionContext,
    select::{Language, Pattern},
    sites::{FileScan, RuntimeSites},
};
use anyhow::Result;
use rtrace_binary::elf::Binary;
use rtrace_probes::layout::Runtime;
use rtrace_spool::Metadata;
use tracing::info;

/// Patterns for a runtime's own functions, which the merge leaves out of the trace. The fields are those of
/// `rtrace_spool::Language`, with spaces between the patterns.
#[derive(Default)]
pub struct Internals {
    pub skipped: &'static str,
    pub collapsed: &'static str,
    pub hidden: &'static str,
    pub helpers: &'static str,
}

/// Tells the merge which of the language's functions to show.
pub fn write_language(context: SessionContext<'_>, runtime: Runtime::Type, language: Language, internals: &Internals) {
    let (selection, Internals { skipped, collapsed, hidden, helpers }) = (&context.options.selection, internals);
    let [skipped, collapsed, hidden, helpers] =
        [skipped, collapsed, hidden, helpers].map(|list| list.split_whitespace().map(Into::into).collect());
    let [include, exclude] = [&selection.script_patterns, &selection.exclude]
        .map(|all| all.iter().filter(|pattern| pattern.is_for_scripts()).map(Pattern::to_string).collect());
    let name = language.title.into();
    let language = rtrace_spool::Language { runtime, name, include, exclude, skipped, collapsed, hidden, helpers };
    context.spool.write_metadata(&Metadata::Language(language));
}

/// Adds a runtime's probes if the file defines the function `marker`, and `-x` does not exclude the runtime's `name`.
/// An error from `find` says why this version is not supported, and becomes a warning. Returns whether probes were
/// added.
pub fn add_runtime_probes(
    file: &mut FileScan<'_, '_>,
    name: &str,
    marker: &str,
    find: fn(&Binary) -> Result<RuntimeSites>,
) -> bool {
    if !file.functions.iter().any(|(symbol, _)| symbol == marker) || file.excludes(name) {
        return false;
    }
    let path = file.binary.path.display();
    match find(file.binary) {
        Ok(RuntimeSites { sites, calls }) => {
            info!("found {name} in {path}");
            file.probes.runtime.sites.extend(sites);
            file.probes.runtime.calls.extend(calls);
            true
        }
        Err(why) => {
            file.spool.warn(format!("{name} in {path} is not traced: {why:#}"));
            false
        }
    }
}
