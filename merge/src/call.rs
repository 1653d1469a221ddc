//! One MPI call of a thread, and access to its arguments by their role in the call's signature.

use rtrace_probes::{
    abi::Constants,
    calls::{Arg, POLLS, Signature},
    layout::{Comm, MAX_ARGUMENTS, Metrics, Place, Request, UNKNOWN_SIZE, World},
};
use rtrace_spool::{Event, EventBuffer, Metadata, Stamped};
use std::{ffi::CStr, ops::Range};
use zerocopy::FromBytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct CallId(pub u16);

/// An MPI function that has probes.
pub struct Function {
    pub name: String,
    /// The function's signature and its library's constants, or `None` if its arguments were not recorded.
    pub meaning: Option<(Signature, &'static Constants)>,
}

/// The MPI functions of one spool.
pub struct CallTable {
    /// Indexed by `CallId`.
    functions: Vec<Option<Box<Function>>>,
    unnamed: Function,
}

impl CallTable {
    pub fn new(metadata: &[Metadata]) -> Self {
        let mut functions = vec![];
        for entry in metadata {
            let Metadata::Calls { first, calls } = entry else { continue };
            for (id, (name, abi)) in (*first..=u16::MAX).zip(calls) {
                let meaning = abi.and_then(|abi| Some((Signature::of(name)?, abi.constants())));
                functions.resize_with(functions.len().max(usize::from(id) + 1), || None);
                functions[usize::from(id)] = Some(Box::new(Function { name: name.clone(), meaning }));
            }
        }
        Self { functions, unnamed: Function { name: "unknown call".into(), meaning: None } }
    }

    #[inline]
    pub fn get(&self, id: CallId) -> &Function {
        self.functions.get(usize::from(id.0)).and_then(Option::as_deref).unwrap_or(&self.unnamed)
    }
}

/// The name of a region of folded polls. `functions` has a bit for each polling function that took part.
pub fn poll_region(functions: u32) -> String {
    let names = (0..).zip(POLLS).filter(|(bit, _)| functions >> bit & 1 != 0).map(|(_, name)| name);
    names.collect::<Vec<_>>().join(" + ")
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    Returned(i32),
    /// An exception or a jump left the call, so its result and its exact end are unknown.
    Escaped,
    /// The thread or the recording ended first, or the call's Leave was lost.
    #[default]
    Unseen,
}

#[derive(Default)]
pub struct Call {
    pub id: CallId,
    pub enter: u64,
    pub leave: u64,
    pub end: End,
    /// Another thread of the process entered or left a call during this one.
    pub overlaps_other_thread: bool,
    pub arguments: [u64; MAX_ARGUMENTS as usize],
    /// The stack address of the return address, and the return address. A spool of format 1 has 0 for both.
    pub place: u64,
    pub caller: u64,
    /// The thread's counters at the entry and at the end.
    pub metrics: [Option<Metrics>; 2],
    pub outputs: Outputs,
    /// The user events inside the call, from callbacks and signal handlers, each after its `Event::Metrics`.
    pub inner: EventBuffer,
}

/// What the probes read from the job's memory during a call.
#[derive(Default)]
pub struct Outputs {
    pub comm: Option<Comm>,
    pub world: Option<World>,
    requests: Vec<Request>,
    /// For each `Event::Data`: the argument's position, and the range of `bytes` that it filled.
    chunks: Vec<(u8, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Outputs {
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// The pieces of arrays and strings, each with its argument's position.
    pub fn data(&self) -> impl Iterator<Item = (u8, &[u8])> {
        self.chunks.iter().map(|(position, range)| (*position, &self.bytes[range.clone()]))
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        (self.comm, self.world) = (None, None);
        self.requests.clear();
        self.chunks.clear();
        self.bytes.clear();
    }

    /// Ignores events that are not outputs.
    #[inline(always)]
    pub fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Comm(comm) => _ = self.comm.get_or_insert(comm.get()),
            Event::World(world) => _ = self.world.get_or_insert(world.get()),
            Event::Request(request) => self.requests.push(request.get()),
            Event::Data { position, bytes } => {
                self.chunks.push((position, self.bytes.len()..self.bytes.len() + bytes.len()));
                self.bytes.extend_from_slice(bytes);
            }
            _ => {}
        }
    }
}

/// The time of an event, and the thread's counters at that time if `--metrics` recorded them.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub time: u64,
    pub metrics: Option<&'a Metrics>,
}

impl Call {
    /// Whether the call was made while the recording was paused.
    pub fn is_hidden(&self) -> bool {
        self.place & Place::HIDDEN != 0
    }

    /// Whether a checkpoint has kept the call only for the sake of the object that it made, or of its number.
    pub fn is_expired(&self) -> bool {
        self.place & Place::EXPIRED != 0
    }

    pub fn start(&self) -> Moment<'_> {
        Moment { time: self.enter, metrics: self.metrics[0].as_ref() }
    }

    pub fn finish(&self) -> Moment<'_> {
        Moment { time: self.leave, metrics: self.metrics[1].as_ref() }
    }

    /// Visits the user events inside the call. Few calls have any, so hot paths test `inner` first.
    #[inline(never)]
    pub fn for_each_inner<E>(&self, mut visit: impl FnMut(&Event<'_>, Moment<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut metrics = None;
        for Stamped { time, event, .. } in self.inner.iter() {
            match event {
                Event::Metrics(values) => metrics = Some(values.get()),
                _ => visit(&event, Moment { time, metrics: metrics.take().as_ref() })?,
            }
        }
        Ok(())
    }
}

/// A call with its signature. An argument that the signature lacks reads as `None`, or as empty.
#[derive(Clone, Copy)]
pub struct Decoded<'a> {
    pub call: &'a Call,
    pub signature: &'a Signature,
    pub abi: &'static Constants,
}

impl<'a> Decoded<'a> {
    pub fn succeeded(&self) -> bool {
        self.call.end == End::Returned(0)
    }

    #[inline]
    pub fn word(&self, arg: Arg) -> Option<u64> {
        self.call.arguments.get(usize::from(self.signature.position(arg)?)).copied()
    }

    #[inline]
    pub fn int(&self, arg: Arg) -> Option<i32> {
        self.word(arg).map(|word| word as i32)
    }

    #[inline]
    pub fn handle(&self, arg: Arg) -> Option<u64> {
        self.word(arg).map(|word| self.abi.handle(word))
    }

    pub fn is_in_place(&self, buffer: Arg) -> bool {
        self.word(buffer) == Some(self.abi.in_place)
    }

    pub fn size(&self, datatype: Arg) -> Option<u64> {
        product(1, self.word(datatype)?)
    }

    /// A count times a datatype's size.
    #[inline]
    pub fn bytes(&self, count: Arg, datatype: Arg) -> Option<u64> {
        let count = if self.signature.large { self.word(count)?.cast_signed() } else { self.int(count)?.into() };
        product(count, self.word(datatype)?)
    }

    /// The bytes of each entry of a v or w collective, as far as they were recorded.
    pub fn blocks(&self, counts: Arg, datatype: Arg, datatypes: Arg) -> Vec<Option<u64>> {
        let counts: Vec<i64> = if self.signature.large {
            self.array(counts)
        } else {
            self.ints(counts).into_iter().map(i64::from).collect()
        };
        let (size, sizes) = (self.word(datatype), self.array::<u64>(datatypes));
        counts.iter().enumerate().map(|(at, &count)| product(count, size.or(sizes.get(at).copied())?)).collect()
    }

    pub fn ints(&self, arg: Arg) -> Vec<i32> {
        self.array(arg)
    }

    pub fn text(&self, arg: Arg) -> Option<String> {
        Some(CStr::from_bytes_until_nul(&self.data(arg)).ok()?.to_string_lossy().into())
    }

    /// A handle or flag that the call has returned through a pointer. A Test that found nothing has none.
    pub fn output(&self, arg: Arg) -> Option<u64> {
        u64::read_from_bytes(self.chunks(arg).next()?).ok()
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> + use<'a> {
        self.call.outputs.requests.iter().copied()
    }

    fn chunks(&self, arg: Arg) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let position = self.signature.position(arg);
        self.call.outputs.data().filter(move |(at, _)| Some(*at) == position).map(|(_, bytes)| bytes)
    }

    fn data(&self, arg: Arg) -> Vec<u8> {
        self.chunks(arg).collect::<Vec<_>>().concat()
    }

    fn array<T: FromBytes>(&self, arg: Arg) -> Vec<T> {
        self.data(arg).chunks_exact(size_of::<T>()).filter_map(|bytes| T::read_from_bytes(bytes).ok()).collect()
    }
}

/// `count * size`. With a count of 0, MPI does not require a valid datatype, so the size is ignored.
#[inline]
fn product(count: i64, size: u64) -> Option<u64> {
    if count == 0 { Some(0) } else { u64::try_from(count).ok()?.checked_mul(size).filter(|_| size != UNKNOWN_SIZE) }
}
