//! Explains which patterns have matched nothing, and the likely reason.

use super::{
    applications::is_program,
    matcher::{Matcher, candidates, has_fortran},
    origin::Origin,
    patterns::Pattern,
};
use rtrace_binary::{Names, elf::Binary};
use std::{collections::BTreeSet, fs::File, path::PathBuf};

const SUGGESTIONS: usize = 3;
/// The least Jaro-Winkler similarity, from 0 to 1, of a name that is suggested.
const NEAR: f64 = 0.85;

/// The functions in the files that the job has loaded.
#[derive(Default)]
struct Available {
    files: Vec<(PathBuf, Vec<Names>)>,
    /// The job's own files that have no symbols.
    stripped: Vec<String>,
    /// Installed programs that have no symbols.
    stripped_tools: Vec<String>,
    has_own_symbols: bool,
    unreadable: Vec<String>,
}

impl Matcher<'_> {
    /// A warning for each `-f`, `--usdt` and `--debug-file` that had no effect.
    pub fn warnings(&self) -> Vec<String> {
        let patterns = self.selection.include.iter().enumerate();
        let unmatched: Vec<_> = patterns.filter(|(nth, _)| !self.matched.contains(nth)).collect();
        let available = if unmatched.is_empty() { Available::default() } else { self.available() };
        let functions =
            unmatched.iter().map(|(_, pattern)| format!("-f '{pattern}' {}", self.explain(pattern, &available)));
        let has_everything = (self.selection.include.iter().enumerate())
            .any(|(nth, pattern)| pattern.is_everything() && self.matched.contains(&nth));
        let stripped = self.applications.stripped().filter(|_| has_everything).map(|name| {
            format!("{name} is stripped, so -f '*' finds only the functions that it exports; pass --debug-file")
        });
        let is_whole = |nth, has_end: bool| {
            self.matched_probes.contains(&(nth, false)) && (!has_end || self.matched_probes.contains(&(nth, true)))
        };
        let rules = self.selection.usdt.iter().enumerate().filter(|(nth, rule)| !is_whole(*nth, rule.end.is_some()));
        let probes = rules
            .map(|(_, rule)| format!("--usdt '{rule}' names a probe that was not found; `rtrace list` shows them"));
        let debug_files = self.selection.debug_files.unused().filter(|_| !self.selection.include.is_empty());
        let debug_files = debug_files.map(|path| {
            format!("--debug-file {} was not used: it belongs to another build, or none was needed", path.display())
        });
        functions.chain(stripped).chain(probes).chain(debug_files).collect()
    }

    fn available(&self) -> Available {
        let mut available = Available::default();
        for path in self.files.iter().filter(|path| Origin::of(path) < Origin::Launcher) {
            let Ok(file) = File::open(path) else { continue };
            let mut binary = match Binary::open(file) {
                Ok(binary) => binary,
                Err(error) => {
                    available.unreadable.push(error.to_string());
                    continue;
                }
            };
            binary.add_debug_file(&self.selection.debug_files);
            binary.with_symbols(|symbols| {
                let (all, has_fortran) = binary.with(|image| (candidates(image, symbols), has_fortran(image, symbols)));
                let names = all.values().flatten().map(|symbol| Names::of(symbol.name, has_fortran));
                available.files.push((path.clone(), names.collect()));
                match (self.applications.origin(path), symbols.is_stripped()) {
                    (Origin::Own, true) => available.stripped.push(binary.name()),
                    (Origin::Own, false) => available.has_own_symbols |= is_program(&binary),
                    (Origin::Installed, true) if is_program(&binary) => available.stripped_tools.push(binary.name()),
                    _ => {}
                }
            });
        }
        available
    }

    fn explain(&self, pattern: &Pattern, available: &Available) -> String {
        let has_match = |names: &Vec<Names>| names.iter().any(|names| pattern.matches(names));
        if available.files.iter().any(|(path, names)| self.reaches(pattern, path) && has_match(names)) {
            return "matches only functions that -x excludes".into();
        }
        let mut reasons = vec!["matches no function".to_owned()];
        let elsewhere =
            available.files.iter().filter(|(_, names)| has_match(names)).min_by_key(|(path, _)| Origin::of(path));
        if let Some(file) = elsewhere.and_then(|(path, _)| path.file_name()) {
            reasons.push(format!("to look in a library, name it, as in '{}@{}'", pattern.name(), file.display()));
        }
        let near = near_names(pattern, available);
        reasons.extend((!near.is_empty()).then(|| format!("near names: {}", near.join(", "))));
        // If the job has a program of the user's own, an installed program is just a tool such as `env` or `grep`.
        let stripped = if available.stripped.is_empty() && !available.has_own_symbols {
            &available.stripped_tools
        } else {
            &available.stripped
        };
        if !stripped.is_empty() {
            let verb = if stripped.len() == 1 { "is" } else { "are" };
            reasons.push(format!("{} {verb} stripped, so pass --debug-file", stripped.join(" and ")));
        }
        reasons.extend(available.unreadable.iter().cloned());
        if reasons.len() == 1 {
            reasons.push(
                "it may have been inlined, or be local to a stripped library; `rtrace list` shows what there is".into(),
            );
        }
        reasons.join("; ")
    }
}

fn near_names(pattern: &Pattern, available: &Available) -> Vec<String> {
    let wanted = pattern.name().replace(['*', '?'], "").to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let last = name.rsplit("::").next().unwrap_or(&name);
        strsim::jaro_winkler(&wanted, &name).max(strsim::jaro_winkler(&wanted, last))
    };
    let files = available.files.iter().filter(|(path, _)| pattern.allows(path) && Origin::of(path) < Origin::Runtime);
    let scored = files.flat_map(|(path, all)| all.iter().map(|names| (Origin::of(path), names))).filter_map(
        |(origin, names)| {
            let name = names.others.last().filter(|_| !names.ignores_case).unwrap_or(&names.shown);
            let score = likeness(name);
            (score >= NEAR).then(|| (origin, ((1.0 - score) * 1000.0) as u32, name.clone()))
        },
    );
    scored.collect::<BTreeSet<_>>().into_iter().take(SUGGESTIONS).map(|(_, _, name)| name).collect()
}
