//! Writes the events of one location. To support another kind of record, add a line to the `events!` table.

use crate::{
    error::{Result, check, non_null},
    types::*,
};
use otf2_sys::*;
use std::marker::PhantomData;

pub struct Events<'a> {
    archive: *mut OTF2_Archive,
    /// The archive owns the writer, and stays borrowed for `'a`.
    borrow: PhantomData<&'a OTF2_Archive>,
    writer: *mut OTF2_EvtWriter,
    /// The attributes of the next event. libotf2 empties the list when it writes that event.
    attributes: *mut OTF2_AttributeList,
    /// An event that is earlier is written with this time.
    pub earliest: u64,
}

/// Each line declares a method and the libotf2 function that implements it.
macro_rules! events {
    ($($name:ident($($arg:ident: $type:ty),*) = $function:ident;)*) => {$(
        #[inline]
        #[allow(clippy::too_many_arguments, reason = "the record's fields, in OTF2's order")]
        pub fn $name(&mut self, time: u64 $(, $arg: $type)*) -> Result {
            // SAFETY: the writer and the list live as long as `self`, and all else is passed by value.
            check(unsafe { $function(self.writer, self.attributes, time.max(self.earliest) $(, $arg.raw())*) })
        }
    )*};
}

impl Events<'_> {
    pub(crate) fn new(archive: *mut OTF2_Archive, writer: *mut OTF2_EvtWriter) -> Result<Self> {
        // SAFETY: creating a list has no precondition.
        let attributes = non_null(unsafe { OTF2_AttributeList_New() })?;
        Ok(Self { archive, borrow: PhantomData, writer, attributes, earliest: 0 })
    }

    /// Adds an attribute to the next event.
    pub fn attribute(&mut self, attribute: AttributeRef, value: u64) -> Result {
        // SAFETY: the list lives as long as `self`.
        check(unsafe { OTF2_AttributeList_AddUint64(self.attributes, attribute.0, value) })
    }

    #[inline]
    pub fn text_attribute(&mut self, attribute: AttributeRef, text: StringRef) -> Result {
        // SAFETY: the list lives as long as `self`.
        check(unsafe { OTF2_AttributeList_AddStringRef(self.attributes, attribute.0, text.0) })
    }

    pub fn context_attribute(&mut self, attribute: AttributeRef, context: CallingContextRef) -> Result {
        // SAFETY: the list lives as long as `self`.
        check(unsafe { OTF2_AttributeList_AddCallingContextRef(self.attributes, attribute.0, context.0) })
    }

    /// Writes a Metric event. `bits` are the raw bits of up to eight values, all of type `kind`.
    pub fn metric(&mut self, time: u64, metric: MetricRef, kind: Type, bits: impl Iterator<Item = u64>) -> Result {
        let (types, mut values) = ([kind.0; 8], [OTF2_MetricValue { unsigned_int: 0 }; 8]);
        let count = values.iter_mut().zip(bits).map(|(value, bits)| value.unsigned_int = bits).count() as u8;
        let time = time.max(self.earliest);
        // SAFETY: as for the other events, and both arrays have at least `count` elements.
        check(unsafe {
            OTF2_EvtWriter_Metric(self.writer, self.attributes, time, metric.0, count, types.as_ptr(), values.as_ptr())
        })
    }

    pub fn program_begin(&mut self, time: u64, name: StringRef, arguments: &[StringRef]) -> Result {
        let arguments: Vec<u32> = arguments.iter().map(|argument| argument.0).collect();
        let (time, count, pointer) = (time.max(self.earliest), arguments.len() as u32, arguments.as_ptr());
        // SAFETY: as for the other events, and `pointer` has `count` elements.
        check(unsafe { OTF2_EvtWriter_ProgramBegin(self.writer, self.attributes, time, name.0, count, pointer) })
    }

    /// Flushes the buffered events, and returns the location's number of events.
    pub fn close(self) -> Result<u64> {
        let mut count = 0;
        // SAFETY: the writer is open, and is not used again.
        unsafe {
            check(OTF2_EvtWriter_GetNumberOfEvents(self.writer, &raw mut count))?;
            check(OTF2_Archive_CloseEvtWriter(self.archive, self.writer))?;
        }
        Ok(count)
    }

    events! {
        program_end(status: i64) = OTF2_EvtWriter_ProgramEnd;
        thread_create(threads: CommRef, sequence: u64) = OTF2_EvtWriter_ThreadCreate;
        thread_begin(threads: CommRef, sequence: u64) = OTF2_EvtWriter_ThreadBegin;
        thread_end(threads: CommRef, sequence: u64) = OTF2_EvtWriter_ThreadEnd;
        thread_wait(threads: CommRef, sequence: u64) = OTF2_EvtWriter_ThreadWait;
        thread_fork(paradigm: Paradigm, threads: u32) = OTF2_EvtWriter_ThreadFork;
        thread_join(paradigm: Paradigm) = OTF2_EvtWriter_ThreadJoin;
        team_begin(team: CommRef) = OTF2_EvtWriter_ThreadTeamBegin;
        team_end(team: CommRef) = OTF2_EvtWriter_ThreadTeamEnd;
        acquire_lock(paradigm: Paradigm, lock: u32, order: u32) = OTF2_EvtWriter_ThreadAcquireLock;
        release_lock(paradigm: Paradigm, lock: u32, order: u32) = OTF2_EvtWriter_ThreadReleaseLock;
        measurement(mode: Measurement) = OTF2_EvtWriter_MeasurementOnOff;
        text_parameter(parameter: ParameterRef, text: StringRef) = OTF2_EvtWriter_ParameterString;
        number_parameter(parameter: ParameterRef, number: u64) = OTF2_EvtWriter_ParameterUnsignedInt;
        enter(region: RegionRef) = OTF2_EvtWriter_Enter;
        leave(region: RegionRef) = OTF2_EvtWriter_Leave;

        send(receiver: u32, comm: CommRef, tag: u32, bytes: u64) = OTF2_EvtWriter_MpiSend;
        isend(receiver: u32, comm: CommRef, tag: u32, bytes: u64, request: u64) = OTF2_EvtWriter_MpiIsend;
        isend_complete(request: u64) = OTF2_EvtWriter_MpiIsendComplete;
        recv(sender: u32, comm: CommRef, tag: u32, bytes: u64) = OTF2_EvtWriter_MpiRecv;
        irecv_request(request: u64) = OTF2_EvtWriter_MpiIrecvRequest;
        irecv(sender: u32, comm: CommRef, tag: u32, bytes: u64, request: u64) = OTF2_EvtWriter_MpiIrecv;
        request_cancelled(request: u64) = OTF2_EvtWriter_MpiRequestCancelled;

        collective_begin() = OTF2_EvtWriter_MpiCollectiveBegin;
        collective_end(op: CollectiveOp, comm: CommRef, root: Root, sent: u64, received: u64)
            = OTF2_EvtWriter_MpiCollectiveEnd;
        collective_request(request: u64) = OTF2_EvtWriter_NonBlockingCollectiveRequest;
        collective_complete(op: CollectiveOp, comm: CommRef, root: Root, sent: u64, received: u64, request: u64)
            = OTF2_EvtWriter_NonBlockingCollectiveComplete;
        comm_create(comm: CommRef) = OTF2_EvtWriter_CommCreate;
        comm_destroy(comm: CommRef) = OTF2_EvtWriter_CommDestroy;

        window_create(window: WindowRef) = OTF2_EvtWriter_RmaWinCreate;
        window_destroy(window: WindowRef) = OTF2_EvtWriter_RmaWinDestroy;
        rma_collective_begin() = OTF2_EvtWriter_RmaCollectiveBegin;
        rma_collective_end(op: CollectiveOp, level: SyncLevel, window: WindowRef, root: Root, sent: u64, received: u64)
            = OTF2_EvtWriter_RmaCollectiveEnd;
        rma_group_sync(level: SyncLevel, window: WindowRef, group: GroupRef) = OTF2_EvtWriter_RmaGroupSync;
        rma_sync(window: WindowRef, remote: u32, kind: SyncType) = OTF2_EvtWriter_RmaSync;
        rma_request_lock(window: WindowRef, remote: u32, lock: u64, kind: LockType) = OTF2_EvtWriter_RmaRequestLock;
        rma_release_lock(window: WindowRef, remote: u32, lock: u64) = OTF2_EvtWriter_RmaReleaseLock;
        rma_put(window: WindowRef, remote: u32, bytes: u64, id: u64) = OTF2_EvtWriter_RmaPut;
        rma_get(window: WindowRef, remote: u32, bytes: u64, id: u64) = OTF2_EvtWriter_RmaGet;
        rma_atomic(window: WindowRef, remote: u32, kind: AtomicType, sent: u64, received: u64, id: u64)
            = OTF2_EvtWriter_RmaAtomic;
        rma_complete_blocking(window: WindowRef, id: u64) = OTF2_EvtWriter_RmaOpCompleteBlocking;
        rma_complete_non_blocking(window: WindowRef, id: u64) = OTF2_EvtWriter_RmaOpCompleteNonBlocking;

        io_create_handle(handle: IoHandleRef, mode: AccessMode, creation: CreationFlags, status: StatusFlags)
            = OTF2_EvtWriter_IoCreateHandle;
        io_destroy_handle(handle: IoHandleRef) = OTF2_EvtWriter_IoDestroyHandle;
        io_delete_file(paradigm: IoParadigmRef, file: FileRef) = OTF2_EvtWriter_IoDeleteFile;
        io_begin(handle: IoHandleRef, mode: IoMode, flags: IoFlags, bytes: u64, id: u64) = OTF2_EvtWriter_IoOperationBegin;
        io_seek(handle: IoHandleRef, offset: i64, whence: Whence, result: u64) = OTF2_EvtWriter_IoSeek;
        io_issued(handle: IoHandleRef, id: u64) = OTF2_EvtWriter_IoOperationIssued;
        io_complete(handle: IoHandleRef, bytes: u64, id: u64) = OTF2_EvtWriter_IoOperationComplete;
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is this writer's own.
        unsafe { OTF2_AttributeList_Delete(self.attributes) };
    }
}
