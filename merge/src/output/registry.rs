//! Numbers everything that events refer to, densely, before any event is written.

use super::{attributes::ATTRIBUTES, region::Region};
use indexmap::IndexSet;
use rtrace_otf2::{
    AttributeRef, CommRef, FileRef, LocationGroupRef, MetricMode, MetricRef, MetricType, Occurrence, ParameterRef,
    RegionRef, StringRef, Type,
};
use rustc_hash::FxBuildHasher;
use std::hash::Hash;

/// A set in which an entry's index is its reference.
pub type Table<T> = IndexSet<T, FxBuildHasher>;

pub fn find<T, Q: Hash + indexmap::Equivalent<T> + ?Sized>(table: &Table<T>, entry: &Q) -> Option<u32> {
    table.get_index_of(entry).map(|at| at as u32)
}

/// An OTF2 metric class: values that are written together.
pub struct Metric {
    pub members: Vec<MetricMember>,
    pub occurrence: Occurrence,
}

pub struct MetricMember {
    pub name: String,
    pub description: String,
    pub kind: MetricType,
    pub mode: MetricMode,
    pub values: Type,
    /// A value is in `unit` times ten to the power of `exponent`.
    pub unit: &'static str,
    pub exponent: i64,
}

impl MetricMember {
    /// An unsigned, absolute value without a unit, which is valid until the next one.
    pub fn new(name: &str, description: &str) -> Self {
        let (kind, mode, values) = (MetricType::OTHER, MetricMode::FROM_NOW_ON, Type::UINT64);
        Self { name: name.into(), description: description.into(), kind, mode, values, unit: "#", exponent: 0 }
    }
}

/// A parameter's type and name.
#[derive(Clone, Copy)]
pub enum Parameter {
    Text(&'static str),
    Number(&'static str),
}

#[derive(Default)]
pub struct Registry {
    pub strings: Table<String>,
    pub regions: Table<Region>,
    pub(super) metrics: Vec<Metric>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) attributes: Table<(&'static str, &'static str, Type)>,
    /// The first free references of groups and of communicators. A source that takes some advances these, and writes
    /// those definitions itself.
    pub next_group: u32,
    pub next_comm: u32,
    /// The paths of files, and the first free reference of a file's handle. The source that takes a handle defines it.
    pub files: Table<String>,
    pub next_handle: u32,
    /// The processes with several locations. Each has a communicator for its threads, numbered after the sources'.
    pub threaded: Table<LocationGroupRef>,
}

impl Registry {
    pub fn new() -> Self {
        let mut registry = Self::default();
        registry.intern("");
        for (name, description, kind) in ATTRIBUTES {
            registry.add_attribute(name, description, kind);
        }
        registry
    }

    pub fn intern(&mut self, text: &str) -> StringRef {
        StringRef(self.strings.insert_full(text.into()).0 as u32)
    }

    /// The reference of a string that has been interned.
    pub fn string(&self, text: &str) -> StringRef {
        find(&self.strings, text).map_or(StringRef::NONE, StringRef)
    }

    /// Equal regions share one reference.
    pub fn add_region(&mut self, region: Region) -> RegionRef {
        RegionRef(self.regions.insert_full(region).0 as u32)
    }

    pub fn add_file(&mut self, path: &str) -> FileRef {
        FileRef(self.files.insert_full(path.into()).0 as u32)
    }

    /// The reference of a file that has been added.
    pub fn file(&self, path: &str) -> FileRef {
        FileRef(find(&self.files, path).unwrap_or_default())
    }

    pub fn add_metric(&mut self, members: Vec<MetricMember>, occurrence: Occurrence) -> MetricRef {
        self.metrics.push(Metric { members, occurrence });
        MetricRef(self.metrics.len() as u32 - 1)
    }

    pub fn add_parameter(&mut self, parameter: Parameter) -> ParameterRef {
        self.parameters.push(parameter);
        ParameterRef(self.parameters.len() as u32 - 1)
    }

    /// Equal attributes share one reference.
    pub fn add_attribute(&mut self, name: &'static str, description: &'static str, kind: Type) -> AttributeRef {
        AttributeRef(self.attributes.insert_full((name, description, kind)).0 as u32)
    }

    pub fn thread_comm(&self, process: LocationGroupRef) -> CommRef {
        find(&self.threaded, &process).map_or(CommRef::NONE, |at| CommRef(self.next_comm + at))
    }
}
