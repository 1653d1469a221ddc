//! The functions that are R's own machinery. Traced calls use the same lists, so that they show the same stacks as
//! samples.

/// `.local` holds the body of an S4 method whose arguments differ from those of its generic.
pub const SKIPPED: &str = "base::tryCatch* base::doTryCatch base::try base::withCallingHandlers base::with*Restart* \
                       base::doWithOneRestart base::docall base::makeRestart* base::eval base::evalq base::eval.parent \
                       base::force base::match.fun base::parent.frame base::sys.* base::.handleSimpleError \
                       base::.signalSimpleWarning base::suppress* .local *::.local";
pub const COLLAPSED: &str = "base::library base::require base::requireNamespace base::loadNamespace base::getNamespace";
pub const HIDDEN: &str = "compiler::* base::lazyLoadDBfetch base::..getNamespace";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Shown,
    /// Only its callees are shown.
    Skipped,
    /// It is shown without its callees.
    Collapsed,
    /// Neither it nor its callees are shown.
    Hidden,
}

impl Treatment {
    pub fn of(name: &str) -> Self {
        let lists = [(HIDDEN, Self::Hidden), (COLLAPSED, Self::Collapsed), (SKIPPED, Self::Skipped)];
        let has_name = |list: &str| list.split(' ').any(|pattern| matches(pattern, name));
        lists.into_iter().find(|(list, _)| has_name(list)).map_or(Self::Shown, |(_, treatment)| treatment)
    }
}

/// A star stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start)
        .is_some_and(|name| (0..=name.len()).filter_map(|at| name.get(at..)).any(|rest| matches(pattern, rest)))
}
