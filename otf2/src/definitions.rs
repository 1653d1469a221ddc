//! Writes an archive's global definitions. The caller must write each kind in the order of its references.

use crate::{
    error::{Result, check},
    types::*,
};
use otf2_sys::*;
use std::{marker::PhantomData, ptr::null};

pub struct Definitions<'a> {
    writer: *mut OTF2_GlobalDefWriter,
    /// The archive owns the writer, and stays borrowed for `'a`.
    archive: PhantomData<&'a mut OTF2_Archive>,
}

/// Each line declares a method and the libotf2 call that implements it.
macro_rules! definitions {
    ($($name:ident($($arg:ident: $type:ty),*) = $function:ident($($value:expr),*);)*) => {$(
        #[allow(clippy::too_many_arguments, reason = "the definition's fields, in OTF2's order")]
        pub fn $name(&mut self, $($arg: $type),*) -> Result {
            $(let $arg = $arg.raw();)*
            // SAFETY: the writer lives as long as `self`, and all else is passed by value or is null.
            check(unsafe { $function(self.writer, $($value),*) })
        }
    )*};
}

const UINT64: OTF2_Type = OTF2_TYPE_UINT64 as OTF2_Type;
const STRING: OTF2_Type = OTF2_TYPE_STRING as OTF2_Type;
const TEXT: OTF2_ParameterType = OTF2_PARAMETER_TYPE_STRING as OTF2_ParameterType;
const NUMBER: OTF2_ParameterType = OTF2_PARAMETER_TYPE_UINT64 as OTF2_ParameterType;
const DECIMAL: OTF2_Base = OTF2_BASE_DECIMAL as OTF2_Base;
const CPU: OTF2_RecorderKind = OTF2_RECORDER_KIND_CPU as OTF2_RecorderKind;
const PROCESS: OTF2_LocationGroupType = OTF2_LOCATION_GROUP_TYPE_PROCESS as OTF2_LocationGroupType;
const THREAD: OTF2_LocationType = OTF2_LOCATION_TYPE_CPU_THREAD as OTF2_LocationType;
const ACCELERATOR: OTF2_LocationGroupType = OTF2_LOCATION_GROUP_TYPE_ACCELERATOR as OTF2_LocationGroupType;
const STREAM: OTF2_LocationType = OTF2_LOCATION_TYPE_ACCELERATOR_STREAM as OTF2_LocationType;
const PARALLEL: OTF2_IoParadigmClass = OTF2_IO_PARADIGM_CLASS_PARALLEL as OTF2_IoParadigmClass;
const SERIAL: OTF2_IoParadigmClass = OTF2_IO_PARADIGM_CLASS_SERIAL as OTF2_IoParadigmClass;

impl Definitions<'_> {
    pub(crate) fn new(writer: *mut OTF2_GlobalDefWriter) -> Self {
        Self { writer, archive: PhantomData }
    }

    /// A text with a NUL byte is cut off there.
    pub fn string(&mut self, id: StringRef, text: &str) -> Result {
        let text = [text.as_bytes(), &[0]].concat();
        // SAFETY: the writer lives as long as `self`, and the text is terminated.
        check(unsafe { OTF2_GlobalDefWriter_WriteString(self.writer, id.0, text.as_ptr().cast()) })
    }

    pub fn group(
        &mut self,
        id: GroupRef,
        name: StringRef,
        kind: GroupType,
        paradigm: Paradigm,
        members: &[u64],
    ) -> Result {
        let (count, members) = (members.len() as u32, members.as_ptr());
        // SAFETY: the writer lives as long as `self`, and `members` has `count` elements.
        check(unsafe {
            OTF2_GlobalDefWriter_WriteGroup(self.writer, id.0, name.0, kind.0, paradigm.0, 0, count, members)
        })
    }

    pub fn metric(&mut self, id: MetricRef, members: &[MetricMemberRef], occurrence: Occurrence) -> Result {
        let members: Vec<u32> = members.iter().map(|member| member.0).collect();
        let (count, pointer) = (members.len() as u8, members.as_ptr());
        // SAFETY: the writer lives as long as `self`, and `pointer` has at least `count` elements.
        check(unsafe { OTF2_GlobalDefWriter_WriteMetricClass(self.writer, id.0, count, pointer, occurrence.0, CPU) })
    }

    definitions! {
        clock(ticks_per_second: u64, start: u64, length: u64, date: u64)
            = OTF2_GlobalDefWriter_WriteClockProperties(ticks_per_second, start, length, date);
        paradigm(paradigm: Paradigm, name: StringRef, class: ParadigmClass)
            = OTF2_GlobalDefWriter_WriteParadigm(paradigm, name, class);
        name_template(paradigm: Paradigm, of: NameTemplate, text: StringRef)
            = OTF2_GlobalDefWriter_WriteParadigmProperty(paradigm, of, STRING, OTF2_AttributeValue { stringRef: text });
        parallel_io_paradigm(id: IoParadigmRef, name: StringRef)
            = OTF2_GlobalDefWriter_WriteIoParadigm(id, name, name, PARALLEL, 0, 0, null(), null(), null());
        system_io_paradigm(id: IoParadigmRef, key: StringRef, name: StringRef)
            = OTF2_GlobalDefWriter_WriteIoParadigm(id, key, name, SERIAL, OTF2_IO_PARADIGM_FLAG_OS, 0, null(), null(), null());
        attribute(id: AttributeRef, name: StringRef, description: StringRef, kind: Type)
            = OTF2_GlobalDefWriter_WriteAttribute(id, name, description, kind);
        text_parameter(id: ParameterRef, name: StringRef) = OTF2_GlobalDefWriter_WriteParameter(id, name, TEXT);
        number_parameter(id: ParameterRef, name: StringRef) = OTF2_GlobalDefWriter_WriteParameter(id, name, NUMBER);
        metric_member(
            id: MetricMemberRef, name: StringRef, description: StringRef, kind: MetricType, mode: MetricMode, values: Type,
            exponent: i64, unit: StringRef
        ) = OTF2_GlobalDefWriter_WriteMetricMember(id, name, description, kind, mode, values, DECIMAL, exponent, unit);
        node(id: NodeRef, name: StringRef, class: StringRef, parent: NodeRef)
            = OTF2_GlobalDefWriter_WriteSystemTreeNode(id, name, class, parent);
        node_domain(node: NodeRef, domain: Domain) = OTF2_GlobalDefWriter_WriteSystemTreeNodeDomain(node, domain);
        process(id: LocationGroupRef, name: StringRef, node: NodeRef, creator: LocationGroupRef)
            = OTF2_GlobalDefWriter_WriteLocationGroup(id, name, PROCESS, node, creator);
        process_property(process: LocationGroupRef, name: StringRef, value: u64)
            = OTF2_GlobalDefWriter_WriteLocationGroupProperty(process, name, UINT64, OTF2_AttributeValue { uint64: value });
        thread(id: LocationRef, name: StringRef, events: u64, process: LocationGroupRef)
            = OTF2_GlobalDefWriter_WriteLocation(id, name, THREAD, events, process);
        accelerator(id: LocationGroupRef, name: StringRef, node: NodeRef, creator: LocationGroupRef)
            = OTF2_GlobalDefWriter_WriteLocationGroup(id, name, ACCELERATOR, node, creator);
        stream(id: LocationRef, name: StringRef, events: u64, accelerator: LocationGroupRef)
            = OTF2_GlobalDefWriter_WriteLocation(id, name, STREAM, events, accelerator);
        thread_property(thread: LocationRef, name: StringRef, value: u64)
            = OTF2_GlobalDefWriter_WriteLocationProperty(thread, name, UINT64, OTF2_AttributeValue { uint64: value });
        thread_text_property(thread: LocationRef, name: StringRef, text: StringRef)
            = OTF2_GlobalDefWriter_WriteLocationProperty(thread, name, STRING, OTF2_AttributeValue { stringRef: text });
        source_line(id: SourceLineRef, file: StringRef, line: u32)
            = OTF2_GlobalDefWriter_WriteSourceCodeLocation(id, file, line);
        calling_context(id: CallingContextRef, region: RegionRef, line: SourceLineRef, parent: CallingContextRef)
            = OTF2_GlobalDefWriter_WriteCallingContext(id, region, line, parent);
        region(
            id: RegionRef, name: StringRef, symbol: StringRef, description: StringRef, role: RegionRole, paradigm: Paradigm,
            file: StringRef, line: u32
        ) = OTF2_GlobalDefWriter_WriteRegion(id, name, symbol, description, role, paradigm, 0, file, line, 0);
        comm(id: CommRef, name: StringRef, group: GroupRef, parent: CommRef, flags: CommFlags)
            = OTF2_GlobalDefWriter_WriteComm(id, name, group, parent, flags);
        intercomm(id: CommRef, name: StringRef, first: GroupRef, second: GroupRef, common: CommRef, flags: CommFlags)
            = OTF2_GlobalDefWriter_WriteInterComm(id, name, first, second, common, flags);
        window(id: WindowRef, name: StringRef, comm: CommRef)
            = OTF2_GlobalDefWriter_WriteRmaWin(id, name, comm, OTF2_RMA_WIN_FLAG_CREATE_DESTROY_EVENTS);
        file(id: FileRef, name: StringRef, scope: NodeRef) = OTF2_GlobalDefWriter_WriteIoRegularFile(id, name, scope);
        io_handle(id: IoHandleRef, name: StringRef, file: FileRef, paradigm: IoParadigmRef, comm: CommRef)
            = OTF2_GlobalDefWriter_WriteIoHandle(id, name, file, paradigm, 0, comm, IoHandleRef::NONE.0);
    }
}
