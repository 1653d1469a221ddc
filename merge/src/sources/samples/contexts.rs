//! Turns the hosts' tables of stacks into one tree of calling contexts, with a context for each inlined function too.

use crate::output::{DefinitionWriter, Region, Registry, Table};
use anyhow::Result;
use rtrace_otf2::{CallingContextRef, Paradigm, RegionRef, RegionRole, SourceLineRef};
use rtrace_spool::{Metadata, Owner, Position, SampledFrame, SampledFunction, Source, Stacks};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Contexts {
    lines: Table<Source>,
    /// Each has its function, its line and its caller.
    contexts: Table<(RegionRef, SourceLineRef, CallingContextRef)>,
}

/// One host's tables. All numbers in them come from the spool, and may be out of range.
pub struct HostStacks<'a> {
    files: Vec<&'a str>,
    functions: Vec<&'a SampledFunction>,
    frames: Vec<SampledFrame>,
    stacks: Vec<(Option<u32>, u32)>,
    names: FxHashMap<u32, &'a [Position]>,
}

impl<'a> HostStacks<'a> {
    pub fn new(metadata: &'a [Metadata]) -> Self {
        let parts =
            || metadata.iter().filter_map(|entry| if let Metadata::Stacks(part) = entry { Some(part) } else { None });
        Self {
            files: parts().flat_map(|part| &part.files).map(String::as_str).collect(),
            functions: parts().flat_map(|part: &Stacks| &part.functions).collect(),
            frames: parts().flat_map(|part| &part.frames).copied().collect(),
            stacks: parts().flat_map(|part| &part.stacks).copied().collect(),
            names: parts().flat_map(|part| &part.names).map(|(frame, names)| (*frame, names.as_slice())).collect(),
        }
    }

    /// The names of the stack's functions, innermost first.
    pub fn functions_in(&self, stack: u32) -> impl Iterator<Item = String> {
        let entry = |number: u32| Some((number, *self.stacks.get(number as usize)?));
        let callers =
            std::iter::successors(entry(stack), move |&(own, (caller, _))| entry(caller.filter(|&it| it < own)?));
        let name = |Position(function, _): &Position| Some(self.functions.get(*function as usize)?.name.clone());
        callers.flat_map(move |(_, (_, frame))| match (self.frames.get(frame as usize), self.names.get(&frame)) {
            (Some(SampledFrame::Named(position)), _) => name(position).into_iter().collect(),
            (_, Some(positions)) => positions.iter().rev().filter_map(name).collect(),
            (Some(&SampledFrame::Code(file, address)), None) => vec![self.address_name(file, address)],
            (None, None) => vec![],
        })
    }

    fn address_name(&self, file: u32, address: u64) -> String {
        format!("{}+{address:#x}", self.file(file).rsplit('/').next().unwrap_or_default())
    }

    fn file(&self, number: u32) -> &'a str {
        self.files.get(number as usize).copied().unwrap_or_default()
    }

    fn source(&self, (file, line): (u32, u32)) -> Source {
        Source { file: self.file(file).into(), line }
    }

    fn region(&self, function: &SampledFunction) -> Region {
        let role = if function.is_inlined { RegionRole::CODE } else { RegionRole::FUNCTION };
        Region {
            description: describe(function.owner, function.file.map_or("", |file| self.file(file))),
            source: function.source.map(|source| self.source(source)),
            ..Region::new(&function.name, Paradigm::SAMPLING, role)
        }
    }
}

fn describe(owner: Owner, file: &str) -> String {
    let owner = match owner {
        Owner::Program => "program",
        Owner::Script => "script",
        Owner::Library => "library",
        Owner::Runtime => "runtime",
    };
    format!("{owner} {file}").trim_end().into()
}

impl Contexts {
    /// Returns the context of each of the host's stacks.
    pub fn add(&mut self, host: &HostStacks<'_>, registry: &mut Registry) -> Vec<CallingContextRef> {
        let regions: Vec<_> =
            host.functions.iter().map(|function| registry.add_region(host.region(function))).collect();
        let mut levels = |(number, frame): (u32, &SampledFrame)| {
            let positions = match (frame, host.names.get(&number)) {
                (SampledFrame::Named(position), _) => std::slice::from_ref(position),
                (_, Some(positions)) => positions,
                (&SampledFrame::Code(file, address), None) => {
                    let (path, name) = (host.file(file), host.address_name(file, address));
                    let region = Region::new(&name, Paradigm::SAMPLING, RegionRole::FUNCTION);
                    let region = Region { description: describe(Owner::Library, path), ..region };
                    return vec![(registry.add_region(region), SourceLineRef::NONE)];
                }
            };
            let level = |&Position(function, line): &Position| {
                let line = line.map(|line| SourceLineRef(self.lines.insert_full(host.source(line)).0 as u32));
                Some((*regions.get(function as usize)?, line.unwrap_or(SourceLineRef::NONE)))
            };
            positions.iter().filter_map(level).collect()
        };
        let frames: Vec<_> = (0..).zip(&host.frames).map(&mut levels).collect();
        let mut all: Vec<CallingContextRef> = vec![];
        for &(caller, frame) in &host.stacks {
            let caller = caller.and_then(|caller| all.get(caller as usize).copied()).unwrap_or(CallingContextRef::NONE);
            all.push(frames.get(frame as usize).into_iter().flatten().fold(caller, |caller, &(region, line)| {
                // A function's cold part looks like a callee of that function.
                let outer = self.contexts.get_index(caller.0 as usize).filter(|&&(outer, ..)| outer == region);
                let caller = outer.map_or(caller, |&(.., above)| above);
                CallingContextRef(self.contexts.insert_full((region, line, caller)).0 as u32)
            }));
        }
        all
    }

    pub fn write(&self, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        for (id, source) in (0..).map(SourceLineRef).zip(&self.lines) {
            let file = writer.text(&source.file)?;
            writer.out.source_line(id, file, source.line)?;
        }
        for (id, &(region, line, caller)) in (0..).map(CallingContextRef).zip(&self.contexts) {
            writer.out.calling_context(id, region, line, caller)?;
        }
        Ok(())
    }
}
