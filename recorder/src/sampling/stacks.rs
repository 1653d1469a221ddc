//! Numbers the recording's distinct stacks, frames, functions and files, and writes the new ones to the spool.

use crate::spool::SpoolWriter;
use indexmap::IndexSet;
use rtrace_spool::{Metadata, Owner, Position, SampledFrame, SampledFunction, Stacks};
use rustc_hash::FxBuildHasher;
use std::{hash::Hash, path::Path};

/// Frames that stand for no function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// Takes the place of the outer frames, if the unwinding has failed.
    UnknownCallers,
    /// Code without a file, such as a just-in-time compiler's.
    Anonymous,
    Kernel,
    Tracer,
    /// A blocked thread whose stack cannot be read.
    Blocked,
}

struct Table<T> {
    entries: IndexSet<T, FxBuildHasher>,
    written: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: IndexSet::default(), written: 0 }
    }
}

impl<T: Hash + Eq + Clone> Table<T> {
    fn add(&mut self, entry: T) -> u32 {
        self.entries.insert_full(entry).0 as u32
    }

    fn take_new(&mut self) -> Vec<T> {
        self.entries[std::mem::replace(&mut self.written, self.entries.len())..].iter().cloned().collect()
    }
}

#[derive(Default)]
pub struct StackTable {
    /// A module's path comes with its id, because the job may replace a program and run it again.
    files: Table<(String, Option<u32>)>,
    functions: Table<SampledFunction>,
    frames: Table<SampledFrame>,
    stacks: Table<(Option<u32>, u32)>,
    names: Vec<(u32, Vec<Position>)>,
    /// How many frames `take_unnamed` has returned.
    named: usize,
}

impl StackTable {
    pub fn file(&mut self, path: &str) -> u32 {
        self.files.add((path.into(), None))
    }

    /// The file's number for the frames in a module.
    pub fn module(&mut self, id: u32, path: &Path) -> u32 {
        self.files.add((path.to_string_lossy().into(), Some(id)))
    }

    pub fn function(&mut self, function: SampledFunction) -> u32 {
        self.functions.add(function)
    }

    pub fn label(&mut self, label: Label) -> SampledFrame {
        let name = match label {
            Label::UnknownCallers => "[unknown callers]",
            Label::Anonymous => "[code without a file]",
            Label::Kernel => "[kernel]",
            Label::Tracer => "[rtrace]",
            Label::Blocked => "[blocked]",
        };
        let function =
            SampledFunction { name: name.into(), file: None, source: None, owner: Owner::Runtime, is_inlined: false };
        SampledFrame::Named(Position(self.function(function), None))
    }

    /// The number of the stack that has `frame` inside the stack `caller`.
    pub fn push(&mut self, caller: Option<u32>, frame: SampledFrame) -> u32 {
        let frame = self.frames.add(frame);
        self.stacks.add((caller, frame))
    }

    /// The new frames of the kind `Code`: the number, the module and the address of each.
    pub fn take_unnamed(&mut self) -> Vec<(u32, u32, u64)> {
        let new =
            self.frames.entries.iter().enumerate().skip(std::mem::replace(&mut self.named, self.frames.entries.len()));
        new.filter_map(|(number, frame)| match *frame {
            SampledFrame::Code(file, address) => Some((number as u32, self.files.entries[file as usize].1?, address)),
            SampledFrame::Named(_) => None,
        })
        .collect()
    }

    /// Later names replace earlier ones.
    pub fn name(&mut self, frame: u32, positions: Vec<Position>) {
        self.names.push((frame, positions));
    }

    /// Call it before samples are written, so that a spool that ends anywhere has the stacks of all its samples.
    pub fn write(&mut self, spool: &SpoolWriter) {
        let new = Stacks {
            files: self.files.take_new().into_iter().map(|(path, _)| path).collect(),
            functions: self.functions.take_new(),
            frames: self.frames.take_new(),
            stacks: self.stacks.take_new(),
            names: std::mem::take(&mut self.names),
        };
        if new != Stacks::default() {
            spool.write_metadata(&Metadata::Stacks(new));
        }
    }
}
