//! Decodes the global definitions that the analysis needs. libotf2 skips all other kinds.

use super::ffi::slice;
use crate::{
    error::{Result, check, non_null},
    types::*,
};
use otf2_sys::*;
use std::ffi::{CStr, c_char, c_void};

pub enum Definition<'a> {
    Clock {
        ticks_per_second: u64,
        offset: u64,
        length: u64,
    },
    String(StringRef, &'a CStr),
    Attribute(AttributeRef, StringRef),
    Parameter(ParameterRef, StringRef),
    Node(NodeRef, StringRef),
    Process {
        id: LocationGroupRef,
        name: StringRef,
        node: NodeRef,
        creator: LocationGroupRef,
    },
    /// A location group that is a process's context on a GPU, with its name and that process.
    Accelerator(LocationGroupRef, StringRef, LocationGroupRef),
    Location {
        id: LocationRef,
        name: StringRef,
        events: u64,
        process: LocationGroupRef,
        /// It is a stream of a GPU.
        is_stream: bool,
    },
    Region {
        id: RegionRef,
        name: StringRef,
        description: StringRef,
        role: RegionRole,
        paradigm: Paradigm,
        file: StringRef,
        line: u32,
    },
    /// A property of a location. The value is a number, or the reference of a string.
    LocationProperty(LocationRef, StringRef, u64),
    SourceLine(SourceLineRef, StringRef, u32),
    /// A frame of a call stack.
    CallingContext {
        id: CallingContextRef,
        region: RegionRef,
        line: SourceLineRef,
        parent: CallingContextRef,
    },
    /// If `has_global_ranks` is set, a rank in an event is an index into all locations of the paradigm, not into
    /// `members`.
    Group {
        id: GroupRef,
        kind: GroupType,
        paradigm: Paradigm,
        has_global_ranks: bool,
        members: &'a [u64],
    },
    /// An intercommunicator has a second group.
    Comm(CommRef, GroupRef, Option<GroupRef>),
    File(FileRef, StringRef),
    /// An open file, and the communicator of the processes that have opened it together, if any.
    IoHandle(IoHandleRef, FileRef, IoParadigmRef, CommRef),
    /// With its short name, such as `POSIX`.
    IoParadigm(IoParadigmRef, StringRef),
    /// Multiplying a recorded value by `scale` gives the value in `unit`.
    MetricMember {
        id: MetricMemberRef,
        /// Each value is a total since the start.
        is_total: bool,
        name: StringRef,
        unit: StringRef,
        scale: f64,
    },
    /// A metric class and the ids of its members.
    Metric(MetricRef, &'a [u32]),
    /// An instance and its class.
    MetricInstance(MetricRef, MetricRef),
}

macro_rules! callbacks {
    ($($setter:ident($($arg:ident: $type:ty),*) => $definition:expr;)*) => {
        /// # Safety
        /// The reader is open, and `visit` outlives it.
        pub(super) unsafe fn register<F: FnMut(Definition<'_>)>(reader: *mut OTF2_GlobalDefReader, visit: &mut F) -> Result {
            // SAFETY: each callback gets `visit` as its data, and the library copies the table. The strings and
            // arrays that it passes are valid during the call.
            unsafe {
                let table = non_null(OTF2_GlobalDefReaderCallbacks_New())?;
                $({
                    unsafe extern "C" fn callback<F: FnMut(Definition<'_>)>(visit: *mut c_void, $($arg: $type),*) -> OTF2_CallbackCode {
                        // SAFETY: as above.
                        unsafe { (*visit.cast::<F>())($definition) };
                        OTF2_CALLBACK_SUCCESS
                    }
                    $setter(table, Some(callback::<F>));
                })*
                let outcome = OTF2_GlobalDefReader_SetCallbacks(reader, table, std::ptr::from_mut(visit).cast());
                OTF2_GlobalDefReaderCallbacks_Delete(table);
                check(outcome)
            }
        }
    };
}

callbacks! {
    OTF2_GlobalDefReaderCallbacks_SetClockPropertiesCallback(ticks_per_second: u64, offset: u64, length: u64, _date: u64)
        => Definition::Clock { ticks_per_second, offset, length };
    OTF2_GlobalDefReaderCallbacks_SetStringCallback(id: u32, text: *const c_char)
        => Definition::String(StringRef(id), CStr::from_ptr(text));
    OTF2_GlobalDefReaderCallbacks_SetAttributeCallback(id: u32, name: u32, _description: u32, _kind: u8)
        => Definition::Attribute(AttributeRef(id), StringRef(name));
    OTF2_GlobalDefReaderCallbacks_SetParameterCallback(id: u32, name: u32, _kind: u8)
        => Definition::Parameter(ParameterRef(id), StringRef(name));
    OTF2_GlobalDefReaderCallbacks_SetSystemTreeNodeCallback(id: u32, name: u32, _class: u32, _parent: u32)
        => Definition::Node(NodeRef(id), StringRef(name));
    OTF2_GlobalDefReaderCallbacks_SetLocationGroupCallback(id: u32, name: u32, kind: u8, node: u32, creator: u32)
        => match (LocationGroupRef(id), StringRef(name), LocationGroupRef(creator)) {
            (id, name, creator) if u32::from(kind) == OTF2_LOCATION_GROUP_TYPE_ACCELERATOR => {
                Definition::Accelerator(id, name, creator)
            }
            (id, name, creator) => Definition::Process { id, name, node: NodeRef(node), creator },
        };
    OTF2_GlobalDefReaderCallbacks_SetLocationCallback(id: u64, name: u32, kind: u8, events: u64, process: u32)
        => Definition::Location {
            id: LocationRef(id), name: StringRef(name), events, process: LocationGroupRef(process),
            is_stream: u32::from(kind) == OTF2_LOCATION_TYPE_ACCELERATOR_STREAM
        };
    OTF2_GlobalDefReaderCallbacks_SetRegionCallback(
        id: u32, name: u32, _symbol: u32, description: u32, role: u8, paradigm: u8, _flags: u32, file: u32, line: u32,
        _last_line: u32
    ) => Definition::Region {
        id: RegionRef(id), name: StringRef(name), description: StringRef(description), role: RegionRole(role),
        paradigm: Paradigm(paradigm), file: StringRef(file), line
    };
    OTF2_GlobalDefReaderCallbacks_SetLocationPropertyCallback(id: u64, name: u32, kind: u8, value: OTF2_AttributeValue)
        => Definition::LocationProperty(LocationRef(id), StringRef(name), match Type(kind) {
            Type::UINT64 => value.uint64,
            Type::STRING => value.stringRef.into(),
            _ => 0,
        });
    OTF2_GlobalDefReaderCallbacks_SetSourceCodeLocationCallback(id: u32, file: u32, line: u32)
        => Definition::SourceLine(SourceLineRef(id), StringRef(file), line);
    OTF2_GlobalDefReaderCallbacks_SetCallingContextCallback(id: u32, region: u32, line: u32, parent: u32)
        => Definition::CallingContext {
            id: CallingContextRef(id), region: RegionRef(region), line: SourceLineRef(line),
            parent: CallingContextRef(parent)
        };
    OTF2_GlobalDefReaderCallbacks_SetGroupCallback(
        id: u32, _name: u32, kind: u8, paradigm: u8, flags: u32, count: u32, members: *const u64
    ) => Definition::Group {
        id: GroupRef(id), kind: GroupType(kind), paradigm: Paradigm(paradigm),
        has_global_ranks: flags & OTF2_GROUP_FLAG_GLOBAL_MEMBERS != 0, members: slice(members, count as usize)
    };
    OTF2_GlobalDefReaderCallbacks_SetCommCallback(id: u32, _name: u32, group: u32, _parent: u32, _flags: u32)
        => Definition::Comm(CommRef(id), GroupRef(group), None);
    OTF2_GlobalDefReaderCallbacks_SetInterCommCallback(
        id: u32, _name: u32, first: u32, second: u32, _common: u32, _flags: u32
    ) => Definition::Comm(CommRef(id), GroupRef(first), Some(GroupRef(second)));
    OTF2_GlobalDefReaderCallbacks_SetIoRegularFileCallback(id: u32, name: u32, _scope: u32)
        => Definition::File(FileRef(id), StringRef(name));
    OTF2_GlobalDefReaderCallbacks_SetIoHandleCallback(
        id: u32, _name: u32, file: u32, paradigm: u8, _flags: u32, comm: u32, _parent: u32
    ) => Definition::IoHandle(IoHandleRef(id), FileRef(file), IoParadigmRef(paradigm), CommRef(comm));
    OTF2_GlobalDefReaderCallbacks_SetIoParadigmCallback(
        id: u8, key: u32, _name: u32, _class: u8, _flags: u32, _count: u8, _properties: *const u8, _types: *const u8,
        _values: *const OTF2_AttributeValue
    ) => Definition::IoParadigm(IoParadigmRef(id), StringRef(key));
    OTF2_GlobalDefReaderCallbacks_SetMetricMemberCallback(
        id: u32, name: u32, _description: u32, _kind: u8, mode: u8, _values: u8, base: u8, exponent: i64, unit: u32
    ) => Definition::MetricMember {
        id: MetricMemberRef(id), name: StringRef(name), unit: StringRef(unit),
        is_total: MetricMode(mode) == MetricMode::SINCE_START,
        scale: f64::powf(if u32::from(base) == OTF2_BASE_DECIMAL { 10.0 } else { 2.0 }, exponent as f64)
    };
    OTF2_GlobalDefReaderCallbacks_SetMetricClassCallback(
        id: u32, count: u8, members: *const u32, _occurrence: u8, _recorder: u8
    ) => Definition::Metric(MetricRef(id), slice(members, count.into()));
    OTF2_GlobalDefReaderCallbacks_SetMetricInstanceCallback(id: u32, class: u32, _recorder: u64, _kind: u8, _scope: u64)
        => Definition::MetricInstance(MetricRef(id), MetricRef(class));
}
