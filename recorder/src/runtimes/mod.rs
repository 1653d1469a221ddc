//! Language and task runtimes. Each has a module here, and either probes in `probes/bpf` or code in `probes/preload`.

mod ghc;
mod java;
mod message_kinds;
mod probes;
mod python;
mod r;
mod starpu;

pub use message_kinds::MessageKinds;
pub use probes::Probes;

use crate::select::{Pattern, Selection};
use anyhow::Result;
use rtrace_binary::elf::Binary;
use rtrace_probes::layout;
use std::{ffi::OsString, fmt, path::Path, str::FromStr};

const ALL: [&dyn Runtime; 5] = [&r::R, &python::Python, &java::Java, &starpu::StarPu, &ghc::Ghc];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It gets probes wherever a file defines this function.
    Detected(&'static str),
    /// The same, if `--lang` asks for it.
    Probed(&'static str),
    /// The preloaded library sees to it, if `--lang` asks for it.
    InProcess,
}

/// The patterns of `rtrace_spool::Language`, with spaces between them.
#[derive(Default)]
pub struct Plumbing {
    skipped: &'static str,
    collapsed: &'static str,
    hidden: &'static str,
    helpers: &'static str,
}

pub trait Runtime: Sync {
    fn id(&self) -> layout::Runtime::Type;
    fn name(&self) -> &'static str;
    fn manner(&self) -> Manner;

    fn plumbing(&self) -> Plumbing {
        Plumbing::default()
    }

    /// An error says why this version is refused.
    fn probes(&self, _: &Binary) -> Result<Probes> {
        Ok(Probes::default())
    }

    /// The variables that the job needs, given the preloaded library.
    fn environment(&self, _: &Path, _: &Selection) -> Vec<(String, OsString)> {
        vec![]
    }

    /// What the user should know about a trace with this selection.
    fn caveat(&self, _: &Selection) -> Option<&'static str> {
        None
    }
}

/// A runtime that `--lang` can ask for.
#[derive(Clone, Copy)]
pub struct Language(&'static dyn Runtime);

impl FromStr for Language {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = || ALL.into_iter().filter(|runtime| !matches!(runtime.manner(), Manner::Detected(_)));
        all().find(|runtime| runtime.name().eq_ignore_ascii_case(name.trim())).map(Self).ok_or_else(|| {
            let names: Vec<_> = all().map(|runtime| runtime.name().to_lowercase()).collect();
            format!("the languages are {}; StarPU and GHC need no option", names.join(", "))
        })
    }
}

impl fmt::Debug for Language {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.name())
    }
}

impl Language {
    pub fn is_in_process(self) -> bool {
        self.0.manner() == Manner::InProcess
    }

    pub fn name(self) -> String {
        self.0.name().to_lowercase()
    }

    pub(crate) fn caveat(self, selection: &Selection) -> Option<&'static str> {
        self.0.caveat(selection)
    }

    pub(crate) fn describe(self, selection: &Selection) -> rtrace_spool::Language {
        let Plumbing { skipped, collapsed, hidden, helpers } = self.0.plumbing();
        let [skipped, collapsed, hidden, helpers] =
            [skipped, collapsed, hidden, helpers].map(|list| list.split_whitespace().map(Into::into).collect());
        let [include, exclude] = [&selection.scripted, &selection.exclude]
            .map(|all| all.iter().filter(|pattern| pattern.is_for_scripts()).map(Pattern::to_string).collect());
        let (runtime, name) = (self.0.id(), self.0.name().into());
        rtrace_spool::Language { runtime, name, include, exclude, skipped, collapsed, hidden, helpers }
    }
}

/// The runtime that a file with this function is, if it is to get probes.
pub fn recognise(function: &str, selection: &Selection) -> Option<&'static dyn Runtime> {
    selection.runtimes.iter().find(|(sign, _)| *sign == function).map(|(_, runtime)| runtime.0)
}

impl Selection {
    /// From now on the patterns that name no library are for these languages' functions.
    pub fn add_runtimes(&mut self, languages: &[Language]) {
        for runtime in ALL {
            let is_asked_for = languages.iter().any(|language| language.0.id() == runtime.id());
            self.languages.extend(is_asked_for.then_some(Language(runtime)));
            match runtime.manner() {
                Manner::Probed(_) if !is_asked_for => {}
                Manner::Detected(sign) | Manner::Probed(sign) => self.runtimes.push((sign, Language(runtime))),
                Manner::InProcess => {}
            }
        }
        self.scripted =
            self.include.extract_if(.., |pattern| !languages.is_empty() && pattern.is_for_scripts()).collect();
    }

    /// For a job that gets this preloaded library.
    pub fn environment(&self, library: &Path) -> Vec<(String, OsString)> {
        let names: Vec<_> = self.languages.iter().filter(|one| one.is_in_process()).map(|one| one.name()).collect();
        let list =
            (!names.is_empty()).then(|| (layout::RUNTIMES_VARIABLE.to_string_lossy().into(), names.join(",").into()));
        self.languages.iter().flat_map(|language| language.0.environment(library, self)).chain(list).collect()
    }
}
