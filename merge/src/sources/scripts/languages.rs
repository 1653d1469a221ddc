//! Decides which of a runtime's regions are shown, and names them.

use globset::{Glob, GlobSet, GlobSetBuilder};
use rtrace_probes::layout::{Part, Title};
use rtrace_spool::{Language, Metadata};

/// How much a region hides of the functions that it calls. In nested regions the greatest value applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hiding {
    #[default]
    Open,
    Collapsed,
    Hidden,
}

#[derive(Clone, Copy, Debug)]
pub struct Treatment {
    /// The region is shown unless its callers hide more than this. `None` if it is never shown.
    pub max_hiding: Option<Hiding>,
    /// What the region hides of its own callees.
    pub hides: Hiding,
}

struct Policy {
    language: Language,
    include: GlobSet,
    exclude: GlobSet,
    skipped: GlobSet,
    collapsed: GlobSet,
    hidden: GlobSet,
}

pub struct Languages(Vec<Policy>);

/// The recorder has validated the patterns, so an invalid one comes from a damaged spool, and is skipped.
fn compile(patterns: &[String]) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    patterns.iter().flat_map(|pattern| Glob::new(&pattern.replace("[]", r"\[\]"))).for_each(|glob| _ = set.add(glob));
    set.build().unwrap_or_default()
}

/// The name, and each suffix of it without its package, module or class. In R a dot is part of a name.
fn forms<'a>(name: &'a str, language: &Language) -> impl Iterator<Item = &'a str> + use<'a> {
    let separator = if language.runtime == rtrace_probes::layout::Runtime::R { "::" } else { "." };
    [name].into_iter().chain(name.match_indices(separator).map(move |(at, _)| &name[at + separator.len()..]))
}

pub fn region_name(title: &Title, name: &str) -> String {
    match title.part {
        Part::COLLECTION => "garbage collection".into(),
        Part::TASK if name.is_empty() => "unnamed task".into(),
        _ if name.is_empty() || name.ends_with("::") => format!("{name}(anonymous)"),
        _ => name.into(),
    }
}

impl Languages {
    pub fn new(metadata: &[Metadata]) -> Self {
        let policy = |metadata: &Metadata| {
            let Metadata::Language(language) = metadata else { return None };
            let Language { include, exclude, skipped, collapsed, hidden, .. } = language;
            let [include, exclude, skipped, collapsed, hidden] =
                [include, exclude, skipped, collapsed, hidden].map(|all| compile(all));
            Some(Policy { language: language.clone(), include, exclude, skipped, collapsed, hidden })
        };
        Self(metadata.iter().filter_map(policy).collect())
    }

    fn get(&self, runtime: u8) -> Option<&Policy> {
        self.0.iter().find(|policy| policy.language.runtime == runtime)
    }

    pub fn treatment(&self, runtime: u8, part: Part::Type, name: &str) -> Treatment {
        let Some(policy) = self.get(runtime) else {
            return Treatment { max_hiding: Some(Hiding::Hidden), hides: Hiding::Open };
        };
        let is_in = |set: &GlobSet| forms(name, &policy.language).any(|form| set.is_match(form));
        let hides = match part {
            Part::START_UP => Hiding::Hidden,
            Part::FUNCTION if is_in(&policy.hidden) => Hiding::Hidden,
            Part::FUNCTION if is_in(&policy.collapsed) => Hiding::Collapsed,
            _ => Hiding::Open,
        };
        let max_hiding = match part {
            _ if hides == Hiding::Hidden || is_in(&policy.exclude) => None,
            Part::FUNCTION if !policy.include.is_empty() => is_in(&policy.include).then_some(Hiding::Collapsed),
            Part::FUNCTION => (hides == Hiding::Collapsed || !is_in(&policy.skipped)).then_some(Hiding::Open),
            _ => Some(Hiding::Collapsed),
        };
        Treatment { max_hiding, hides }
    }

    /// Warns of the languages that were not seen, and of the `-f` patterns that match no function in `seen`.
    pub fn warnings(&self, seen: &[(u8, String)]) -> Vec<String> {
        let unseen = self.0.iter().filter(|policy| seen.iter().all(|(runtime, _)| *runtime != policy.language.runtime));
        let mut all: Vec<_> =
            unseen.map(|policy| format!("--lang: nothing of {} was seen in the job", policy.language.name)).collect();
        let matches = |pattern: &String| {
            let set = compile(std::slice::from_ref(pattern));
            let named = seen.iter().filter_map(|(runtime, name)| Some(forms(name, &self.get(*runtime)?.language)));
            named.flatten().any(|form| set.is_match(form))
        };
        let patterns = self.0.iter().take(1).flat_map(|policy| &policy.language.include);
        all.extend(patterns.filter(|pattern| !matches(pattern)).map(|pattern| {
            format!("-f '{pattern}' matches no function that was called; for machine code, name its file, as in '{pattern}@libfoo'")
        }));
        all
    }
}
