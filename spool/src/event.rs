//! The typed form of the probes' records. This is the only place that maps a record's kind to its layout.

use crate::{
    format::ThreadId,
    reader::{Error, Frame as SpoolFrame, Spool},
};
use rtrace_probes::{
    Record, Records,
    layout::{
        Act, Activity, Annotation, AwaitedMutex, Call, Comm, Creation, Description, Exec, Exit, Frame, Io, IoCall,
        Kind, Leave, Lost, Metrics, Mutex, MutexStep, Note, OffCpuInterval, Openmp, OpenmpCall, PathPart, Polls,
        Relation, Request, Sample, Script, Step, Tally, World,
    },
};
use std::{borrow::Cow, ffi::CStr, marker::PhantomData};
use zerocopy::{FromBytes, IntoBytes, transmute};

/// One record of a probe. Large and variable parts are borrowed, so decoding neither allocates nor copies much.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A thread was created. This and the next three are in `Stream::Tree`.
    Creation(Body<'a, Creation>),
    /// The thread's process has started the program at this path.
    Exec(Text<'a>),
    Exit(Body<'a, Exit>),
    /// A running thread's counts, and the records that it has not yet sent, which `EventBuffer::from` takes.
    Tally {
        tally: Body<'a, Tally>,
        unwritten: &'a [u8],
    },
    /// The thread runs again after an off-CPU interval. It is in `Stream::OffCpu`.
    OffCpu(Body<'a, OffCpuInterval>),
    /// A call-stack sample. It is in `Stream::Samples`.
    Sample {
        activity: Activity::Type,
        sample: Sample,
        /// Its address is 0 unless the thread waits for a mutex.
        mutex: AwaitedMutex,
    },

    /// An MPI call begins. `place` is the stack address of its return address, and `caller` is the return address
    /// into the program. Both are 0 in a spool of format 1.
    Enter {
        call: u16,
        place: u64,
        caller: u64,
        arguments: Words<'a>,
    },
    /// A piece of the array, string or handle that the current call's argument at `position` points to.
    Data {
        position: u8,
        bytes: &'a [u8],
    },
    /// The communicator that the current call has created.
    Comm(Body<'a, Comm>),
    /// A request that the current call has acted on, or the call's own status.
    Request(Body<'a, Request>),
    /// The predefined communicators of the current call's library.
    World(Body<'a, World>),
    /// The current MPI call ends.
    Leave(Leave),
    /// A run of MPI polls that found nothing.
    Polls(Polls),
    /// Events were lost to a full ring, until this event's time.
    Lost(Lost),
    /// The thread's counters at its next event.
    Metrics(Body<'a, Metrics>),

    /// A function was entered or left, or the stack was unwound or switched.
    Frame {
        step: Step::Type,
        frame: Frame,
    },
    /// A region, marker or counter of `rtrace.h`, or another USDT probe. `name` is empty if `note.function` is set.
    Annotation {
        kind: Annotation::Type,
        note: Note,
        name: Text<'a>,
    },
    /// An annotation has paused or resumed the recording of its process.
    Switch {
        on: bool,
    },
    /// `pthread_join` has returned for the thread with this handle.
    Join {
        handle: u64,
    },
    /// A runtime's own stack has changed. `title` is for `Title::parse`, and is empty except on entering and naming.
    Script {
        act: Act::Type,
        script: Script,
        title: &'a [u8],
    },
    /// A task runtime was told about a task, a tag or a data access.
    Graph {
        relation: Relation::Type,
        words: Words<'a>,
    },
    /// A call into an OpenMP runtime, or a part of one.
    OpenMp {
        call: OpenmpCall::Type,
        record: Body<'a, Openmp>,
    },
    /// A system call on a file, a pipe or a socket has returned.
    Io {
        call: IoCall::Type,
        io: Body<'a, Io>,
    },
    /// Says what a later `Io` is about.
    File(Body<'a, Description>),
    /// A piece of the path for the next `File`, or for the next `Io` that has no file.
    Path {
        part: PathPart::Type,
        text: Text<'a>,
    },
    /// The thread has waited for a mutex, or has released one that another waits for.
    Mutex {
        step: MutexStep::Type,
        mutex: Mutex,
    },

    /// A record of an unknown kind, or one that is too short to be used.
    Unknown,
}

impl<'a> Event<'a> {
    /// Always inlined, so that a caller pays only for the variants and fields that it uses.
    #[inline(always)]
    pub fn decode(Record { header, body }: Record<'a>) -> Self {
        let (detail, words) = (header.detail, Words(body.as_chunks().0));
        let after = |bytes: usize| body.get(bytes..).unwrap_or_default();
        match header.kind {
            Kind::CALL if body.len() >= size_of::<Call>() => {
                let Call { place, caller } = transmute!(words.first::<2>());
                Self::Enter { call: detail, place, caller, arguments: Words(after(size_of::<Call>()).as_chunks().0) }
            }
            Kind::CALL | Kind::ENTER => Self::Enter { call: detail, place: 0, caller: 0, arguments: words },
            Kind::LEAVE => Self::Leave(transmute!(words.first::<1>())),
            Kind::DATA => {
                let (position, bytes) = Record { header, body }.data();
                Self::Data { position, bytes }
            }
            Kind::COMM if body.len() >= size_of::<Comm>() => Self::Comm(Body::new(body)),
            Kind::REQUEST if body.len() >= size_of::<Request>() => Self::Request(Body::new(body)),
            Kind::WORLD if body.len() >= size_of::<World>() => Self::World(Body::new(body)),
            Kind::POLLS => Self::Polls(transmute!(words.first::<4>())),
            Kind::LOST => Self::Lost(transmute!(words.first::<2>())),
            Kind::METRICS => Self::Metrics(Body::new(body)),
            Kind::FRAME => Self::Frame { step: detail, frame: transmute!(words.first::<3>()) },
            Kind::NOTE if matches!(detail, Annotation::ON | Annotation::OFF) => {
                Self::Switch { on: detail == Annotation::ON }
            }
            Kind::NOTE => Self::Annotation {
                kind: detail,
                note: transmute!(words.first::<2>()),
                name: Text(after(size_of::<Note>())),
            },
            Kind::JOIN => Self::Join { handle: words.first::<1>()[0] },
            Kind::SCRIPT => {
                Self::Script { act: detail, script: transmute!(words.first::<2>()), title: after(size_of::<Script>()) }
            }
            Kind::GRAPH => Self::Graph { relation: detail, words },
            Kind::OPENMP => Self::OpenMp { call: detail, record: Body::new(body) },
            Kind::IO => Self::Io { call: detail, io: Body::new(body) },
            Kind::FILE => Self::File(Body::new(body)),
            Kind::PATH => Self::Path { part: detail, text: Text(body) },
            Kind::MUTEX => Self::Mutex { step: detail, mutex: transmute!(words.first::<2>()) },
            Kind::CREATION => Self::Creation(Body::new(body)),
            Kind::EXEC if body.len() >= size_of::<Exec>() => Self::Exec(Text(body)),
            Kind::EXIT => Self::Exit(Body::new(body)),
            Kind::TALLY if body.len() >= size_of::<Tally>() => {
                Self::Tally { tally: Body::new(body), unwritten: after(size_of::<Tally>()) }
            }
            Kind::OFF_CPU => Self::OffCpu(Body::new(body)),
            Kind::SAMPLE => {
                let [sample, address, holder] = words.first();
                Self::Sample { activity: detail, sample: transmute!(sample), mutex: transmute!([address, holder]) }
            }
            _ => Self::Unknown,
        }
    }

    /// Whether this is a user event: one from the program's own code, which can come between MPI calls or inside one.
    #[inline(always)]
    pub fn is_user_event(&self) -> bool {
        use Event::*;
        matches!(self, Frame { .. } | Annotation { .. } | Switch { .. } | Join { .. } | Script { .. } | Graph { .. })
            || matches!(self, OpenMp { .. })
            || self.is_system_call()
    }

    /// These are user events too, but MPI and other runtimes make them for their own ends as well.
    #[inline(always)]
    pub fn is_system_call(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::File(_) | Self::Path { .. } | Self::Mutex { .. })
    }
}

/// An event with its time and its thread.
#[derive(Clone, Copy)]
pub struct Stamped<'a> {
    pub time: u64,
    pub thread: ThreadId,
    pub event: Event<'a>,
}

/// A large struct that stays in its record until it is needed.
#[derive(Clone, Copy)]
pub struct Body<'a, T>(&'a [u8], PhantomData<T>);

impl<'a, T: FromBytes + IntoBytes> Body<'a, T> {
    #[inline(always)]
    fn new(bytes: &'a [u8]) -> Self {
        Self(bytes, PhantomData)
    }

    /// Fields beyond the record's end are zero: the probes omit trailing zeros, and older spools have shorter structs.
    #[inline]
    pub fn get(&self) -> T {
        T::read_from_prefix(self.0).map(|(whole, _)| whole).unwrap_or_else(|_| {
            let mut padded = T::new_zeroed();
            padded.as_mut_bytes()[..self.0.len()].copy_from_slice(self.0);
            padded
        })
    }
}

/// A C string in a record.
#[derive(Clone, Copy)]
pub struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    /// Returns an empty string if the NUL is missing.
    pub fn get(&self) -> Cow<'a, str> {
        CStr::from_bytes_until_nul(self.0).unwrap_or_default().to_string_lossy()
    }

    pub fn bytes(&self) -> &'a [u8] {
        CStr::from_bytes_until_nul(self.0).unwrap_or_default().to_bytes()
    }
}

/// A run of 64-bit words in a record.
#[derive(Clone, Copy)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl Words<'_> {
    /// The first `N` words, padded with zeros. They are read one by one, because a wider load would stall on words
    /// that the unpacker has just stored.
    #[inline(always)]
    pub fn first<const N: usize>(&self) -> [u64; N] {
        let (mut first, mut nth) = ([0; N], 0);
        while nth < N {
            first[nth] = if nth < self.0.len() { u64::from_le_bytes(self.0[nth]) } else { 0 };
            nth += 1;
        }
        first
    }

    pub fn to_vec(&self) -> Vec<u64> {
        self.0.iter().copied().map(u64::from_le_bytes).collect()
    }
}

/// Owns a sequence of events, in the compact form of their records.
#[derive(Default)]
pub struct EventBuffer(pub(crate) Vec<u8>);

impl EventBuffer {
    /// Replaces the contents with the events in a frame of any stream but `Stream::Calls` and `Stream::Metadata`.
    pub fn load(&mut self, spool: &Spool, frame: SpoolFrame) -> Result<(), Error> {
        spool.read(frame, &mut self.0)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Stamped<'_>> {
        Records(&self.0).map(|record| Stamped {
            time: record.header.time,
            thread: ThreadId(record.header.thread),
            event: Event::decode(record),
        })
    }

    pub fn records(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl From<&[u8]> for EventBuffer {
    fn from(records: &[u8]) -> Self {
        Self(records.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_probes::layout::Header;

    fn buffer(kind: Kind::Type, detail: u16, body: &[u64]) -> EventBuffer {
        let mut records = vec![];
        Record::encode(Header { time: 5, thread: 7, detail, kind, words: 0 }, body, &mut records);
        EventBuffer(records)
    }

    #[test]
    fn both_formats_of_a_call_decode_to_enter() {
        for (kind, body, expected) in [(Kind::CALL, &[1, 2, 3][..], (1, 2)), (Kind::ENTER, &[3], (0, 0))] {
            let buffer = buffer(kind, 9, body);
            let Event::Enter { call, place, caller, arguments } = buffer.iter().next().unwrap().event else { panic!() };
            assert_eq!((call, (place, caller), arguments.first()), (9, expected, [3, 0]));
        }
    }

    #[test]
    fn a_short_record_is_padded_or_unknown() {
        let first = |kind, check: fn(Event<'_>) -> bool| check(buffer(kind, 0, &[4]).iter().next().unwrap().event);
        assert!(first(Kind::FRAME, |event| matches!(
            event,
            Event::Frame { frame: Frame { place: 4, subject: 0, .. }, .. }
        )));
        assert!(first(Kind::METRICS, |event| matches!(event, Event::Metrics(body) if body.get().cpu_time == 4)));
        assert!(first(Kind::REQUEST, |event| matches!(event, Event::Unknown)));
    }

    #[test]
    fn any_kind_and_length_decodes() {
        for (kind, words) in (0..=u8::MAX).flat_map(|kind| (0..40).map(move |words| (kind, words))) {
            assert_eq!(buffer(kind, u16::MAX, &vec![u64::MAX; words]).iter().count(), 1);
        }
    }
}
