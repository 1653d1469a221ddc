//! Says which patterns have matched nothing, and why that may be.

use super::{
    Chooser, Names, Origin, Pattern,
    applications::is_program,
    choice::{candidates, has_fortran},
};
use rtrace_binary::elf::Binary;
use std::{collections::BTreeSet, fs::File, path::PathBuf};

const SUGGESTIONS: usize = 3;
/// On Jaro and Winkler's scale, from 0 to 1.
const NEAR: f64 = 0.85;

/// What the files that the job has loaded offer.
#[derive(Default)]
struct Offer {
    files: Vec<(PathBuf, Vec<Names>)>,
    /// The job's own files that have no symbols, and the installed programs that have none.
    stripped: Vec<String>,
    stripped_tools: Vec<String>,
    has_own_symbols: bool,
    unreadable: Vec<String>,
}

impl Chooser<'_> {
    pub fn complaints(&self) -> Vec<String> {
        let patterns = self.selection.include.iter().enumerate();
        let unmatched: Vec<_> = patterns.filter(|(nth, _)| !self.matched.contains(nth)).collect();
        let offer = if unmatched.is_empty() { Offer::default() } else { self.offer() };
        let functions =
            unmatched.iter().map(|(_, pattern)| format!("-f '{pattern}' {}", self.explain(pattern, &offer)));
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

    fn offer(&self) -> Offer {
        let mut offer = Offer::default();
        for path in self.files.iter().filter(|path| Origin::of(path) < Origin::Launcher) {
            let Ok(file) = File::open(path) else { continue };
            let mut binary = match Binary::open(file) {
                Ok(binary) => binary,
                Err(error) => {
                    offer.unreadable.push(error.to_string());
                    continue;
                }
            };
            binary.add_debug_file(&self.selection.debug_files);
            binary.with_symbols(|symbols| {
                let (all, has_fortran) = binary.with(|image| (candidates(image, symbols), has_fortran(image, symbols)));
                let names = all.values().flatten().map(|symbol| Names::of(symbol.name, has_fortran));
                offer.files.push((path.clone(), names.collect()));
                match (self.applications.origin(path), symbols.is_stripped()) {
                    (Origin::Own, true) => offer.stripped.push(binary.name()),
                    (Origin::Own, false) => offer.has_own_symbols |= is_program(&binary),
                    (Origin::Installed, true) if is_program(&binary) => offer.stripped_tools.push(binary.name()),
                    _ => {}
                }
            });
        }
        offer
    }

    fn explain(&self, pattern: &Pattern, offer: &Offer) -> String {
        let has_match = |names: &Vec<Names>| names.iter().any(|names| pattern.matches(names));
        if offer.files.iter().any(|(path, names)| self.reaches(pattern, path) && has_match(names)) {
            return "matches only functions that -x excludes".into();
        }
        let mut reasons = vec!["matches no function".to_owned()];
        let elsewhere =
            offer.files.iter().filter(|(_, names)| has_match(names)).min_by_key(|(path, _)| Origin::of(path));
        if let Some(file) = elsewhere.and_then(|(path, _)| path.file_name()) {
            reasons.push(format!("to look in a library, name it, as in '{}@{}'", pattern.name(), file.display()));
        }
        let near = near_names(pattern, offer);
        reasons.extend((!near.is_empty()).then(|| format!("near names: {}", near.join(", "))));
        // Beside a program of the user's own, an installed one is only a tool such as `env` or `grep`.
        let stripped =
            if offer.stripped.is_empty() && !offer.has_own_symbols { &offer.stripped_tools } else { &offer.stripped };
        if !stripped.is_empty() {
            let verb = if stripped.len() == 1 { "is" } else { "are" };
            reasons.push(format!("{} {verb} stripped, so pass --debug-file", stripped.join(" and ")));
        }
        reasons.extend(offer.unreadable.iter().cloned());
        if reasons.len() == 1 {
            reasons.push(
                "it may have been inlined, or be local to a stripped library; `rtrace list` shows what there is".into(),
            );
        }
        reasons.join("; ")
    }
}

fn near_names(pattern: &Pattern, offer: &Offer) -> Vec<String> {
    let wanted = pattern.name().replace(['*', '?'], "").to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let last = name.rsplit("::").next().unwrap_or(&name);
        strsim::jaro_winkler(&wanted, &name).max(strsim::jaro_winkler(&wanted, last))
    };
    let files = offer.files.iter().filter(|(path, _)| pattern.allows(path) && Origin::of(path) < Origin::Runtime);
    let scored = files.flat_map(|(path, all)| all.iter().map(|names| (Origin::of(path), names))).filter_map(
        |(origin, names)| {
            let name = names.others.last().filter(|_| !names.ignores_case).unwrap_or(&names.shown);
            let score = likeness(name);
            (score >= NEAR).then(|| (origin, ((1.0 - score) * 1000.0) as u32, name.clone()))
        },
    );
    scored.collect::<BTreeSet<_>>().into_iter().take(SUGGESTIONS).map(|(_, _, name)| name).collect()
}
