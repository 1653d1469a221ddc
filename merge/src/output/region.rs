//! The definition of a region.

use crate::functions::Functions;
use rtrace_otf2::{Paradigm, RegionRole};
use rtrace_spool::Source;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub paradigm: Paradigm,
    pub name: String,
    pub symbol: String,
    pub description: String,
    pub source: Option<Source>,
    pub role: RegionRole,
}

impl Region {
    pub fn new(name: &str, paradigm: Paradigm, role: RegionRole) -> Self {
        Self { paradigm, name: name.into(), symbol: name.into(), description: String::new(), source: None, role }
    }

    /// The region of the compiled function `id`, with its symbol and its source line.
    pub fn of_function(functions: &Functions, id: u32, paradigm: Paradigm, role: RegionRole) -> Self {
        let mut region = Self::new(&functions.name(id), paradigm, role);
        region.source = functions.sources.get(&id).cloned();
        let symbol = &functions.get(id).symbol;
        if !symbol.is_empty() {
            region.symbol.clone_from(symbol);
        }
        region
    }
}
