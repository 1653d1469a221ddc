//! The options that choose what is traced.

use super::patterns::{Pattern, UsdtRule};
use rtrace_binary::elf::DebugFiles;
use rtrace_spool::MessageKind;

#[derive(Debug, Default)]
pub struct Selection {
    /// `-f`, for native functions and MPI calls.
    pub include: Vec<Pattern>,
    /// `-x`.
    pub exclude: Vec<Pattern>,
    pub usdt: Vec<UsdtRule>,
    pub debug_files: DebugFiles,
    pub keep_polls: bool,
    pub message_kinds: Vec<MessageKind>,
    /// Whether runtimes are traced at all. `add_runtimes` sets this and the fields below.
    pub traces_runtimes: bool,
    /// `--lang`.
    pub languages: Vec<Language>,
    /// `-f`, for the functions of those languages.
    pub script_patterns: Vec<Pattern>,
}

/// A runtime that `--lang` can ask for. Its event source defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language {
    pub(crate) title: &'static str,
    pub(crate) is_in_process: bool,
}

impl Language {
    /// Whether the preloaded library records the language, so that it needs a launch and no eBPF.
    pub fn is_in_process(self) -> bool {
        self.is_in_process
    }

    /// As it is written after `--lang`.
    pub fn name(self) -> String {
        self.title.to_lowercase()
    }
}

impl Selection {
    /// Enables the runtimes that need no option, and these languages. If there are any languages, the patterns that
    /// name no library and no MPI call move from `include` to `script_patterns`.
    pub fn add_runtimes(&mut self, languages: &[Language]) {
        self.traces_runtimes = true;
        for language in languages {
            if !self.languages.contains(language) {
                self.languages.push(*language);
            }
        }
        self.script_patterns =
            self.include.extract_if(.., |pattern| !languages.is_empty() && pattern.is_for_scripts()).collect();
    }
}
