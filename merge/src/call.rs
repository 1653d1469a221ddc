//! One MPI call, and its arguments by their meaning.

use rtrace_probes::{
    Record, Records,
    abi::Constants,
    calls::{Arg, Signature},
    layout::{Kind, MAX_ARGUMENTS, Metrics, Place, Request, UNKNOWN_SIZE},
};
use rtrace_spool::Metadata;
use std::ffi::CStr;
use zerocopy::FromBytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u16);

pub struct Function {
    pub name: String,
    /// `None` if its arguments were not recorded.
    pub meaning: Option<(Signature, &'static Constants)>,
}

pub struct Catalogue {
    /// By id.
    functions: Vec<Option<Box<Function>>>,
    unnamed: Function,
}

impl Catalogue {
    pub fn new(metadata: &[Metadata]) -> Self {
        let mut functions = vec![];
        for metadata in metadata {
            let Metadata::Calls { first, calls } = metadata else { continue };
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    Returned(i32),
    /// It left through an exception or a jump, so that neither its result nor its exact end was seen.
    Escaped,
    /// Its thread or the recording ended first, or its Leave was lost.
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
    pub is_crossed: bool,
    pub arguments: [u64; MAX_ARGUMENTS as usize],
    /// Where its return address lay, and what it was. A spool of format 1 has 0 for both.
    pub place: u64,
    pub caller: u64,
    /// At its entry and at its end.
    pub metrics: [Option<Metrics>; 2],
    /// The MPI records between its ENTER and its LEAVE.
    pub outputs: Vec<u8>,
    /// The other records there: those of callbacks and signal handlers.
    pub inner: Vec<u8>,
}

/// A step of a function, an annotation, a join, or something of a runtime.
#[derive(Clone, Copy)]
pub struct UserEvent<'a> {
    pub record: Record<'a>,
    pub metrics: Option<&'a Metrics>,
}

impl Call {
    /// It was made while the recording was off.
    pub fn is_hidden(&self) -> bool {
        self.place & Place::HIDDEN != 0
    }

    #[inline]
    pub fn for_each_user_event<E>(&self, mut visit: impl FnMut(UserEvent<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut metrics = None;
        for record in Records(&self.inner) {
            match record.header.kind {
                Kind::METRICS => metrics = Some(record.read_padded()),
                _ => visit(UserEvent { record, metrics: metrics.take().as_ref() })?,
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

    /// A handle or flag that the call has stored. A Test that found nothing has none.
    pub fn output(&self, arg: Arg) -> Option<u64> {
        u64::read_from_bytes(self.chunks(arg).next()?).ok()
    }

    pub fn record<Body: FromBytes>(&self, kind: Kind::Type) -> Option<Body> {
        Records(&self.call.outputs).find(|record| record.header.kind == kind)?.read()
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> + use<'a> {
        Records(&self.call.outputs)
            .filter(|record| record.header.kind == Kind::REQUEST)
            .filter_map(|record| record.read())
    }

    fn chunks(&self, arg: Arg) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let position = self.signature.position(arg);
        let data =
            Records(&self.call.outputs).filter(|record| record.header.kind == Kind::DATA).map(|record| record.data());
        data.filter(move |&(at, _)| Some(at) == position).map(|(_, bytes)| bytes)
    }

    fn data(&self, arg: Arg) -> Vec<u8> {
        self.chunks(arg).collect::<Vec<_>>().concat()
    }

    fn array<T: FromBytes>(&self, arg: Arg) -> Vec<T> {
        self.data(arg).chunks_exact(size_of::<T>()).filter_map(|bytes| T::read_from_bytes(bytes).ok()).collect()
    }
}

/// With a count of 0 the datatype need not be a valid one.
#[inline]
fn product(count: i64, size: u64) -> Option<u64> {
    if count == 0 { Some(0) } else { u64::try_from(count).ok()?.checked_mul(size).filter(|_| size != UNKNOWN_SIZE) }
}
