//! Decodes the events that the analysis needs. libotf2 skips all other kinds. To read another kind, add a variant to
//! [`Event`] and a line to the `callbacks!` table.

use super::ffi::slice;
use crate::{
    error::{Result, check, non_null},
    types::*,
};
use otf2_sys::*;
use std::{ffi::c_void, marker::PhantomData};

/// The fields of a send or receive record. `peer` is a rank in `comm`.
pub struct Envelope {
    pub peer: u32,
    pub comm: CommRef,
    pub tag: u32,
    pub bytes: u64,
}

pub enum Event<'a> {
    /// The begin or the end of a program or a thread.
    BeginOrEnd,
    Enter(RegionRef),
    Leave(RegionRef),
    /// A non-blocking send or receive has a request id.
    Send(Envelope, Option<u64>),
    Receive(Envelope, Option<u64>),
    SendComplete(u64),
    ReceiveRequest(u64),
    Cancelled(u64),
    /// The end of a blocking collective.
    Collective(CollectiveOp, CommRef, Root),
    /// The start of a non-blocking or persistent collective, with its request id.
    CollectiveRequest(u64),
    CollectiveComplete(CollectiveOp, CommRef, Root, u64),
    /// The end of a fence, or of a call that creates or frees a window.
    WindowCollective(CollectiveOp, WindowRef),
    /// A post, start, complete or wait, with the group of its peers.
    GroupSync(WindowRef, GroupRef),
    /// A lock on the part of a window that one rank owns. `UNDEFINED_U32` stands for all ranks.
    Lock(WindowRef, u32, LockType),
    Unlock(WindowRef, u32),
    FileOpenOrClose(IoHandleRef),
    /// The begin and the end of a file operation have the same id.
    FileBegin(IoHandleRef, IoFlags, u64),
    FileEnd(IoHandleRef, u64),
    Metric(MetricRef, Values<'a>),
    /// An unsigned integer parameter.
    Number(ParameterRef, u64),
    /// The tracer flushed its buffer, from the event's time until the time given here.
    Flush(u64),
}

/// The values of a Metric event, one for each member of the metric.
pub struct Values<'a>(&'a [OTF2_Type], &'a [OTF2_MetricValue]);

impl Values<'_> {
    pub fn iter(&self) -> impl Iterator<Item = f64> {
        // SAFETY: all fields have 64 bits, and any bits are valid.
        self.0.iter().zip(self.1).map(|(&kind, value)| unsafe {
            match Type(kind) {
                Type::DOUBLE => value.floating_point,
                Type::INT64 => value.signed_int as f64,
                _ => value.unsigned_int as f64,
            }
        })
    }
}

/// The additional attributes of an event.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(*mut OTF2_AttributeList, PhantomData<&'a ()>);

impl Attributes<'_> {
    /// Yields the attributes of type UINT64 and, as their references, those of type STRING and CALLING_CONTEXT.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (AttributeRef, u64)> {
        // SAFETY: the list lives for the time of the callback.
        let count = unsafe { OTF2_AttributeList_GetNumberOfElements(self.0) };
        (0..count).filter_map(move |nth| {
            let (mut id, mut kind, mut value) = (0, 0, OTF2_AttributeValue { uint64: 0 });
            // SAFETY: as above, and `kind` says which field has been written.
            unsafe {
                OTF2_AttributeList_GetAttributeByIndex(self.0, nth, &raw mut id, &raw mut kind, &raw mut value);
                match Type(kind) {
                    Type::UINT64 => Some((AttributeRef(id), value.uint64)),
                    Type::STRING => Some((AttributeRef(id), value.stringRef.into())),
                    Type::CALLING_CONTEXT => Some((AttributeRef(id), value.callingContextRef.into())),
                    _ => None,
                }
            }
        })
    }
}

macro_rules! callbacks {
    ($($setter:ident($($arg:ident: $type:ty),*) => $event:expr;)*) => {
        /// # Safety
        /// The reader is open, and `visit` outlives it.
        pub(super) unsafe fn register<F>(reader: *mut OTF2_EvtReader, visit: &mut F) -> Result
        where
            F: FnMut(u64, Event<'_>, Attributes<'_>),
        {
            // SAFETY: each callback gets `visit` as its data, and the library copies the table. The arrays that it
            // passes are valid during the call.
            unsafe {
                let table = non_null(OTF2_EvtReaderCallbacks_New())?;
                $({
                    unsafe extern "C" fn callback<F: FnMut(u64, Event<'_>, Attributes<'_>)>(
                        _: u64, time: u64, _: u64, visit: *mut c_void, list: *mut OTF2_AttributeList, $($arg: $type),*
                    ) -> OTF2_CallbackCode {
                        // SAFETY: as above.
                        unsafe { (*visit.cast::<F>())(time, $event, Attributes(list, PhantomData)) };
                        OTF2_CALLBACK_SUCCESS
                    }
                    $setter(table, Some(callback::<F>));
                })*
                let outcome = OTF2_EvtReader_SetCallbacks(reader, table, std::ptr::from_mut(visit).cast());
                OTF2_EvtReaderCallbacks_Delete(table);
                check(outcome)
            }
        }
    };
}

callbacks! {
    OTF2_EvtReaderCallbacks_SetProgramBeginCallback(_name: u32, _count: u32, _arguments: *const u32) => Event::BeginOrEnd;
    OTF2_EvtReaderCallbacks_SetProgramEndCallback(_status: i64) => Event::BeginOrEnd;
    OTF2_EvtReaderCallbacks_SetThreadBeginCallback(_threads: u32, _sequence: u64) => Event::BeginOrEnd;
    OTF2_EvtReaderCallbacks_SetThreadEndCallback(_threads: u32, _sequence: u64) => Event::BeginOrEnd;
    OTF2_EvtReaderCallbacks_SetEnterCallback(region: u32) => Event::Enter(RegionRef(region));
    OTF2_EvtReaderCallbacks_SetLeaveCallback(region: u32) => Event::Leave(RegionRef(region));
    OTF2_EvtReaderCallbacks_SetMpiSendCallback(peer: u32, comm: u32, tag: u32, bytes: u64)
        => Event::Send(Envelope { peer, comm: CommRef(comm), tag, bytes }, None);
    OTF2_EvtReaderCallbacks_SetMpiIsendCallback(peer: u32, comm: u32, tag: u32, bytes: u64, request: u64)
        => Event::Send(Envelope { peer, comm: CommRef(comm), tag, bytes }, Some(request));
    OTF2_EvtReaderCallbacks_SetMpiRecvCallback(peer: u32, comm: u32, tag: u32, bytes: u64)
        => Event::Receive(Envelope { peer, comm: CommRef(comm), tag, bytes }, None);
    OTF2_EvtReaderCallbacks_SetMpiIrecvCallback(peer: u32, comm: u32, tag: u32, bytes: u64, request: u64)
        => Event::Receive(Envelope { peer, comm: CommRef(comm), tag, bytes }, Some(request));
    OTF2_EvtReaderCallbacks_SetMpiIsendCompleteCallback(request: u64) => Event::SendComplete(request);
    OTF2_EvtReaderCallbacks_SetMpiIrecvRequestCallback(request: u64) => Event::ReceiveRequest(request);
    OTF2_EvtReaderCallbacks_SetMpiRequestCancelledCallback(request: u64) => Event::Cancelled(request);
    OTF2_EvtReaderCallbacks_SetMpiCollectiveEndCallback(operation: u8, comm: u32, root: u32, _sent: u64, _received: u64)
        => Event::Collective(CollectiveOp(operation), CommRef(comm), Root(root));
    OTF2_EvtReaderCallbacks_SetNonBlockingCollectiveRequestCallback(request: u64) => Event::CollectiveRequest(request);
    OTF2_EvtReaderCallbacks_SetNonBlockingCollectiveCompleteCallback(
        operation: u8, comm: u32, root: u32, _sent: u64, _received: u64, request: u64
    ) => Event::CollectiveComplete(CollectiveOp(operation), CommRef(comm), Root(root), request);
    OTF2_EvtReaderCallbacks_SetRmaCollectiveEndCallback(
        operation: u8, _level: u32, window: u32, _root: u32, _sent: u64, _received: u64
    ) => Event::WindowCollective(CollectiveOp(operation), WindowRef(window));
    OTF2_EvtReaderCallbacks_SetRmaGroupSyncCallback(_level: u32, window: u32, group: u32)
        => Event::GroupSync(WindowRef(window), GroupRef(group));
    OTF2_EvtReaderCallbacks_SetRmaRequestLockCallback(window: u32, remote: u32, _lock: u64, kind: u8)
        => Event::Lock(WindowRef(window), remote, LockType(kind));
    OTF2_EvtReaderCallbacks_SetRmaReleaseLockCallback(window: u32, remote: u32, _lock: u64)
        => Event::Unlock(WindowRef(window), remote);
    OTF2_EvtReaderCallbacks_SetIoCreateHandleCallback(handle: u32, _mode: u8, _creation: u32, _status: u32)
        => Event::FileOpenOrClose(IoHandleRef(handle));
    OTF2_EvtReaderCallbacks_SetIoDestroyHandleCallback(handle: u32) => Event::FileOpenOrClose(IoHandleRef(handle));
    OTF2_EvtReaderCallbacks_SetIoOperationBeginCallback(handle: u32, _mode: u8, flags: u32, _bytes: u64, id: u64)
        => Event::FileBegin(IoHandleRef(handle), IoFlags(flags), id);
    OTF2_EvtReaderCallbacks_SetIoOperationCompleteCallback(handle: u32, _bytes: u64, id: u64)
        => Event::FileEnd(IoHandleRef(handle), id);
    OTF2_EvtReaderCallbacks_SetMetricCallback(id: u32, count: u8, kinds: *const u8, values: *const OTF2_MetricValue)
        => Event::Metric(MetricRef(id), Values(slice(kinds, count.into()), slice(values, count.into())));
    OTF2_EvtReaderCallbacks_SetParameterUnsignedIntCallback(parameter: u32, value: u64)
        => Event::Number(ParameterRef(parameter), value);
    OTF2_EvtReaderCallbacks_SetBufferFlushCallback(until: u64) => Event::Flush(until);
}
