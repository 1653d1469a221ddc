//! Walks a thread's frames while they are being pushed and popped.
//!
//! A frame that has ended stays intact in memory, and may seem to be called by whatever has replaced its caller. It is
//! recognised by its last instruction, which returns or raises.

use super::{
    code::{Codes, Header, Key},
    layout::Layout,
    objects::Types,
    offsets::Offsets,
    threads::{Threads, Top},
};
use crate::{
    memory::Reader,
    stack::{Frame, MAX_DEPTH, Thread},
};

const MAX_CHUNK_BYTES: u64 = 64 << 10;
/// From 3.14 on, the lowest bit of a frame's pointer to its code says how the reference is counted.
const TAG_BIT: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Thread,
    Generator,
    /// A placeholder that marks where C code has called the interpreter.
    Entry,
}

/// A frame as it lies in memory.
#[derive(PartialEq, Eq)]
struct Link {
    key: Key,
    instruction: u64,
    owner: Owner,
}

pub struct Python {
    layout: Layout,
    bias: u64,
    /// The types, and the address of `_PyRuntime`.
    located: Option<(Types, u64)>,
    threads: Threads,
    codes: Codes,
}

impl Python {
    pub fn new(layout: Layout, bias: u64) -> Self {
        Self { layout, bias, located: None, threads: Threads::default(), codes: Codes::default() }
    }

    pub fn stack(&mut self, reader: &mut Reader<'_>, thread: Thread) -> Option<Vec<Frame>> {
        self.located = self.located.or_else(|| self.locate(reader));
        let stack = self.walk(reader, thread);
        if stack.is_none() {
            // The addresses may have been read before the loader had relocated them.
            self.located = None;
        }
        stack
    }

    fn locate(&self, reader: &mut Reader<'_>) -> Option<(Types, u64)> {
        let [code, string, bytes, dict] = self.layout.types.map(|variable| variable.address(reader, self.bias));
        let types =
            Types { minor: self.layout.offsets.minor, code: code?, string: string?, bytes: bytes?, dict: dict? };
        Some((types, self.layout.runtime.address(reader, self.bias)?))
    }

    fn walk(&mut self, reader: &mut Reader<'_>, thread: Thread) -> Option<Vec<Frame>> {
        let (offsets, (types, runtime)) = (&self.layout.offsets, self.located?);
        let Some(top) = self.threads.top(reader, offsets, runtime, thread)? else { return Some(vec![]) };
        let links = read_links(reader, offsets, top)?;
        let mut frames = Vec::with_capacity(links.len());
        let mut is_doubtful = false;
        for (nth, link) in links.iter().enumerate() {
            let header = Header::read(reader, offsets, &types, link.key.code)?;
            // A generator that has yielded has lost its caller.
            if header.is_generator && nth + 1 == links.len() {
                return None;
            }
            // A generator's frame lies apart from its callers', so it is read at another moment.
            is_doubtful |= header.is_generator;
            let offset = byte_offset(offsets, link).filter(|&at| at >= header.start || link.owner == Owner::Generator);
            let Some(offset) = offset else {
                // Either Python's own code has the frame, as around `__init__`, or the inner frames are stale.
                is_doubtful |= !frames.is_empty();
                continue;
            };
            let (frame, is_ending) = self.codes.get(reader, offsets, &types, link.key, header)?.frame_at(offset)?;
            if is_ending && frames.is_empty() {
                continue;
            }
            // Either a destructor runs as this frame ends, or the inner frames are stale.
            is_doubtful |= is_ending;
            frames.push(frame);
        }
        if is_doubtful {
            reader.forget();
            let again = read_links(reader, offsets, top)?;
            // Only the innermost frame may have moved on.
            (again.first()?.key == links.first()?.key && again[1..] == links[1..]).then_some(())?;
        }
        (!frames.is_empty()).then_some(frames)
    }
}

/// The frames from `top` outwards, without the placeholders.
fn read_links(reader: &mut Reader<'_>, offsets: &Offsets, top: Top) -> Option<Vec<Link>> {
    let (at, size) = (&offsets.frame, offsets.frame.size());
    let mut unread_chunk = top.chunk;
    let mut links: Vec<Link> = Vec::with_capacity(32);
    let mut address = top.frame;
    for _ in 0..MAX_DEPTH {
        if let Some(chunk) = unread_chunk.take_if(|chunk| address.wrapping_sub(*chunk) < MAX_CHUNK_BYTES) {
            // This fails if the frame is only near the chunk. The frames are then read one by one.
            _ = reader.prefetch(chunk..address.checked_add(size)?);
        }
        let frame = reader.fields(address, size)?;
        let owner = match at.owner.map_or(Some(0), |at| frame.byte(at))? {
            0 => Owner::Thread,
            1 => Owner::Generator,
            3 | 4 if offsets.minor >= 12 => Owner::Entry,
            _ => return None,
        };
        if owner != Owner::Entry {
            let key = Key { code: frame.word(at.code)? & !TAG_BIT, globals: frame.word(at.globals)? };
            links.push(Link { key, instruction: frame.word(at.instruction)?, owner });
        }
        address = frame.word(at.previous)?;
        if address == 0 {
            return Some(links);
        }
    }
    None
}

/// Where a frame is among its code's instructions. `None` before the first.
fn byte_offset(offsets: &Offsets, link: &Link) -> Option<u64> {
    let index = || u64::try_from(link.instruction as i32).ok();
    match offsets.minor {
        ..=9 => index(),
        10 => index().map(|index| 2 * index),
        _ => {
            // Any other address before the instructions is stale, and must not pass for a frame that has yet to start.
            let offset = link.instruction.wrapping_sub(link.key.code).wrapping_sub(offsets.code.instructions);
            (offset.cast_signed() != -2).then_some(offset)
        }
    }
}
