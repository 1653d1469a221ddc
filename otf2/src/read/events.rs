//! Decodes the events that the analysis needs. To read another kind, add a variant to [`Event`] and an arm to `decode`.

use super::{bytes::Bytes, local::Local};
use crate::types::*;
use otf2_sys::*;

/// The fields of a send or receive record. `peer` is a rank in `comm`.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub peer: u32,
    pub comm: CommRef,
    pub tag: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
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
    /// A one-sided transfer of this many bytes begins. On a GPU's stream it is a copy from the device, or to it.
    Put(u64),
    Get(u64),
    TransferComplete,
    FileOpen(IoHandleRef),
    FileClose(IoHandleRef),
    /// The begin and the end of a file operation have the same id.
    FileBegin {
        handle: IoHandleRef,
        mode: IoMode,
        flags: IoFlags,
        id: u64,
    },
    /// `bytes` is `UNDEFINED_U64` if the operation has failed.
    FileEnd {
        handle: IoHandleRef,
        bytes: u64,
        id: u64,
    },
    Metric(MetricRef, Values<'a>),
    /// An unsigned integer parameter.
    Number(ParameterRef, u64),
    /// The tracer flushed its buffer, from the event's time until the time given here.
    Flush(u64),
    Other,
}

/// The values of a Metric event, one for each member of the metric.
#[derive(Clone, Copy)]
pub struct Values<'a>(u8, Bytes<'a>);

impl Values<'_> {
    pub fn iter(&self) -> impl Iterator<Item = f64> {
        let mut fields = self.1;
        (0..self.0).map_while(move |_| {
            Some(match (Type(fields.byte()?), fields.long()?) {
                (Type::DOUBLE, bits) => f64::from_bits(bits),
                (Type::INT64, bits) => bits.cast_signed() as f64,
                (_, bits) => bits as f64,
            })
        })
    }
}

/// The additional attributes of an event.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub(super) Option<Bytes<'a>>, pub(super) &'a Local);

impl Attributes<'_> {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }

    /// Visits the attributes of type UINT64 and, as their references, those of type STRING and CALLING_CONTEXT.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(AttributeRef, u64)) {
        self.try_for_each(&mut visit);
    }

    #[inline(always)]
    fn try_for_each(self, visit: &mut impl FnMut(AttributeRef, u64)) -> Option<()> {
        let (mut fields, local) = (self.0?, self.1);
        for _ in 0..fields.word()? {
            let id = AttributeRef(local.global(OTF2_MAPPING_ATTRIBUTE, fields.word()?));
            match fields.byte()?.into() {
                OTF2_TYPE_STRING => visit(id, local.global(OTF2_MAPPING_STRING, fields.word()?).into()),
                OTF2_TYPE_UINT64 => visit(id, fields.long()?),
                OTF2_TYPE_CALLING_CONTEXT => {
                    visit(id, local.global(OTF2_MAPPING_CALLING_CONTEXT, fields.word()?).into())
                }
                OTF2_TYPE_UINT8 | OTF2_TYPE_INT8 => fields.skip(1)?,
                OTF2_TYPE_UINT16 | OTF2_TYPE_INT16 => fields.skip(2)?,
                OTF2_TYPE_FLOAT => fields.skip(4)?,
                OTF2_TYPE_DOUBLE => fields.skip(8)?,
                _ => _ = fields.long()?,
            }
        }
        Some(())
    }
}

/// The first byte of each kind of record.
mod kind {
    pub const BUFFER_FLUSH: u8 = 10;
    pub const ENTER: u8 = 12;
    pub const LEAVE: u8 = 13;
    pub const SEND: u8 = 14;
    pub const ISEND: u8 = 15;
    pub const ISEND_COMPLETE: u8 = 16;
    pub const IRECV_REQUEST: u8 = 17;
    pub const RECV: u8 = 18;
    pub const IRECV: u8 = 19;
    pub const REQUEST_TEST: u8 = 20;
    pub const REQUEST_CANCELLED: u8 = 21;
    pub const COLLECTIVE_END: u8 = 23;
    pub const OMP_FORK: u8 = 24;
    pub const OMP_TASK_CREATE: u8 = 28;
    pub const OMP_TASK_COMPLETE: u8 = 30;
    pub const METRIC: u8 = 31;
    pub const PARAMETER_UNSIGNED_INT: u8 = 34;
    pub const RMA_COLLECTIVE_END: u8 = 38;
    pub const RMA_GROUP_SYNC: u8 = 39;
    pub const RMA_REQUEST_LOCK: u8 = 40;
    pub const RMA_RELEASE_LOCK: u8 = 43;
    pub const RMA_PUT: u8 = 46;
    pub const RMA_GET: u8 = 47;
    pub const RMA_COMPLETE_BLOCKING: u8 = 49;
    pub const RMA_COMPLETE_NON_BLOCKING: u8 = 50;
    pub const THREAD_BEGIN: u8 = 63;
    pub const THREAD_END: u8 = 65;
    pub const IO_CREATE_HANDLE: u8 = 69;
    pub const IO_DESTROY_HANDLE: u8 = 70;
    pub const IO_OPERATION_BEGIN: u8 = 75;
    pub const IO_OPERATION_COMPLETE: u8 = 78;
    pub const PROGRAM_BEGIN: u8 = 83;
    pub const PROGRAM_END: u8 = 84;
    pub const COLLECTIVE_REQUEST: u8 = 85;
    pub const COLLECTIVE_COMPLETE: u8 = 86;
}

/// Reads the rest of a record whose first byte was `first`. The oldest kinds with a single field have no length.
///
/// Each common kind has its own call of `visit`, so that the compiler keeps its fields in registers.
#[inline(always)]
pub(super) fn decode<'a, T>(
    first: u8,
    bytes: &mut Bytes<'a>,
    local: &Local,
    mut visit: impl FnMut(Event<'a>) -> T,
) -> Option<T> {
    use kind::*;
    let event = match first {
        ENTER => return Some(visit(Event::Enter(RegionRef(local.global(OTF2_MAPPING_REGION, bytes.word()?))))),
        LEAVE => return Some(visit(Event::Leave(RegionRef(local.global(OTF2_MAPPING_REGION, bytes.word()?))))),
        SEND | ISEND | RECV | IRECV => {
            let mut fields = bytes.record()?;
            let (peer, comm) = (fields.word()?, CommRef(local.global(OTF2_MAPPING_COMM, fields.word()?)));
            let envelope = Envelope { peer, comm, tag: fields.word()?, bytes: fields.long()? };
            let request = if first == ISEND || first == IRECV { Some(fields.long()?) } else { None };
            return Some(if first <= ISEND {
                visit(Event::Send(envelope, request))
            } else {
                visit(Event::Receive(envelope, request))
            });
        }
        ISEND_COMPLETE => Event::SendComplete(bytes.long()?),
        IRECV_REQUEST => Event::ReceiveRequest(bytes.long()?),
        REQUEST_CANCELLED => Event::Cancelled(bytes.long()?),
        REQUEST_TEST | OMP_FORK | OMP_TASK_CREATE..=OMP_TASK_COMPLETE => bytes.long().map(|_| Event::Other)?,
        _ => decode_rarer(first, bytes.record()?, local)?,
    };
    Some(visit(event))
}

fn decode_rarer<'a>(first: u8, mut fields: Bytes<'a>, local: &Local) -> Option<Event<'a>> {
    use kind::*;
    let global = |kind, fields: &mut Bytes<'_>| Some(local.global(kind, fields.word()?));
    let window = |fields: &mut Bytes<'_>| global(OTF2_MAPPING_RMA_WIN, fields).map(WindowRef);
    let handle = |fields: &mut Bytes<'_>| global(OTF2_MAPPING_IO_HANDLE, fields).map(IoHandleRef);
    Some(match first {
        PROGRAM_BEGIN | PROGRAM_END | THREAD_BEGIN | THREAD_END => Event::BeginOrEnd,
        BUFFER_FLUSH => Event::Flush(local.global_time(fields.full()?)),
        COLLECTIVE_REQUEST => Event::CollectiveRequest(fields.long()?),
        COLLECTIVE_END | COLLECTIVE_COMPLETE => {
            let (operation, comm) = (CollectiveOp(fields.byte()?), CommRef(global(OTF2_MAPPING_COMM, &mut fields)?));
            let (root, _sent, _received) = (Root(fields.word()?), fields.long()?, fields.long()?);
            match first {
                COLLECTIVE_END => Event::Collective(operation, comm, root),
                _ => Event::CollectiveComplete(operation, comm, root, fields.long()?),
            }
        }
        METRIC => Event::Metric(MetricRef(global(OTF2_MAPPING_METRIC, &mut fields)?), Values(fields.byte()?, fields)),
        PARAMETER_UNSIGNED_INT => {
            Event::Number(ParameterRef(global(OTF2_MAPPING_PARAMETER, &mut fields)?), fields.long()?)
        }
        RMA_COLLECTIVE_END => {
            let (operation, _level) = (CollectiveOp(fields.byte()?), fields.word()?);
            Event::WindowCollective(operation, window(&mut fields)?)
        }
        RMA_GROUP_SYNC => {
            let _level = fields.word()?;
            Event::GroupSync(window(&mut fields)?, GroupRef(global(OTF2_MAPPING_GROUP, &mut fields)?))
        }
        RMA_REQUEST_LOCK => {
            let (window, target, _id) = (window(&mut fields)?, fields.word()?, fields.long()?);
            Event::Lock(window, target, LockType(fields.byte()?))
        }
        RMA_RELEASE_LOCK => Event::Unlock(window(&mut fields)?, fields.word()?),
        RMA_PUT | RMA_GET => {
            let (_window, _target, bytes) = (fields.word()?, fields.word()?, fields.long()?);
            if first == RMA_PUT { Event::Put(bytes) } else { Event::Get(bytes) }
        }
        RMA_COMPLETE_BLOCKING | RMA_COMPLETE_NON_BLOCKING => Event::TransferComplete,
        IO_CREATE_HANDLE => Event::FileOpen(handle(&mut fields)?),
        IO_DESTROY_HANDLE => Event::FileClose(handle(&mut fields)?),
        IO_OPERATION_BEGIN => {
            let (handle, mode, flags) = (handle(&mut fields)?, IoMode(fields.byte()?), IoFlags(fields.word()?));
            let _bytes = fields.long()?;
            Event::FileBegin { handle, mode, flags, id: fields.long()? }
        }
        IO_OPERATION_COMPLETE => {
            Event::FileEnd { handle: handle(&mut fields)?, bytes: fields.long()?, id: fields.long()? }
        }
        _ => Event::Other,
    })
}
