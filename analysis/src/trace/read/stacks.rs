//! Builds [`Stacks`] from an archive's calling contexts. `docs/archive.md` describes their form.

use crate::trace::{
    definitions::Definitions,
    index::NONE,
    stacks::{Context, Function, Owner, Stacks},
};
use rtrace_otf2::{CallingContextRef, RegionRef, RegionRole, SourceLineRef, StringRef};
use rustc_hash::FxHashMap;

pub struct RawRegion {
    pub name: StringRef,
    pub description: StringRef,
    pub role: RegionRole,
    pub file: StringRef,
    pub line: u32,
}

#[derive(Default)]
pub struct RawStacks {
    pub regions: FxHashMap<RegionRef, RawRegion>,
    pub lines: Vec<(SourceLineRef, StringRef, u32)>,
    pub contexts: Vec<(CallingContextRef, RegionRef, SourceLineRef, CallingContextRef)>,
}

impl RawStacks {
    /// Also returns the index of each context's id. A function is one entry, whether or not it is inlined.
    pub fn resolve(&self, all: &Definitions) -> (Stacks, FxHashMap<u32, u32>) {
        let lines: FxHashMap<_, _> = self.lines.iter().map(|&(id, ..)| id).zip(0..).collect();
        let mut stacks = Stacks {
            lines: self.lines.iter().map(|&(_, file, line)| (all.text(file), line)).collect(),
            ..Stacks::default()
        };
        let (mut functions, mut numbers) = (FxHashMap::default(), FxHashMap::default());
        for &(id, region, line, caller) in &self.contexts {
            let Some(region) = self.regions.get(&region) else { continue };
            let function = *functions.entry((region.name, region.description)).or_insert_with(|| {
                stacks.functions.push(function(all, region));
                stacks.functions.len() as u32 - 1
            });
            stacks.contexts.push(Context {
                caller: numbers.get(&caller.0).copied().unwrap_or(NONE),
                function,
                line: lines.get(&line).copied().unwrap_or(NONE),
                is_inlined: region.role == RegionRole::CODE,
            });
            numbers.insert(id.0, stacks.contexts.len() as u32 - 1);
        }
        (stacks, numbers)
    }
}

fn function(all: &Definitions, region: &RawRegion) -> Function {
    let description = all.text(region.description);
    let (owner, module) = description.split_once(' ').unwrap_or((&description, ""));
    let owner = match owner {
        "program" => Owner::Program,
        "script" => Owner::Script,
        "runtime" => Owner::Runtime,
        _ => Owner::Library,
    };
    let source = (region.line > 0).then(|| format!("{}:{}", all.text(region.file), region.line));
    Function { name: all.text(region.name), module: module.into(), source, owner }
}
