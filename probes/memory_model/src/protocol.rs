//! Runs a model with the orderings of the real code, and then with each of them weakened.

use crate::source::Quote;
use std::{collections::BTreeMap, panic, sync::atomic::Ordering};

/// The orderings in a protocol's quotes, by their labels.
pub type Orderings = BTreeMap<&'static str, Ordering>;

/// How a model's assertions begin. loom reports a data race with the second text.
pub const VIOLATION: &str = "the protocol is violated";
const DATA_RACE: &str = "Causality violation";

pub struct Protocol<'a> {
    pub quotes: &'a [Quote],
    /// The labels of barriers of which any one is enough. They are weakened together.
    pub redundant: &'a [&'static str],
    pub model: fn(&Orderings),
}

impl Protocol<'_> {
    pub fn check(&self) {
        let mut real = Orderings::new();
        for (label, ordering) in self.quotes.iter().flat_map(Quote::orderings) {
            assert!(real.insert(label, ordering).is_none(), "two accesses have the label `{label}`");
        }
        if let Some(violation) = self.find_violation(real.clone()) {
            panic!("with the orderings in the code, {real:?}: {violation}");
        }
        for label in real.keys() {
            let mut weakened = real.clone();
            let group = if self.redundant.contains(label) { self.redundant } else { &[*label] };
            weakened.extend(group.iter().map(|&label| (label, Ordering::Relaxed)));
            assert!(self.find_violation(weakened).is_some(), "the model does not notice that {group:?} is relaxed");
        }
    }

    /// Any other panic is a fault of the model, and is passed on.
    fn find_violation(&self, orderings: Orderings) -> Option<String> {
        let model = self.model;
        let run = move || {
            let mut builder = loom::model::Builder::new();
            // loom takes these limits from the environment.
            (builder.preemption_bound, builder.max_permutations, builder.max_duration) = (None, None, None);
            builder.check(move || model(&orderings));
        };
        let payload = panic::catch_unwind(run).err()?;
        match payload.downcast_ref::<String>() {
            Some(text) if text.starts_with(VIOLATION) || text.starts_with(DATA_RACE) => Some(text.clone()),
            _ => panic::resume_unwind(payload),
        }
    }
}

/// A relaxed fence is none.
pub fn fence(ordering: Ordering) {
    if ordering != Ordering::Relaxed {
        loom::sync::atomic::fence(ordering);
    }
}
