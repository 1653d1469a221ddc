//! Reads a location's events piece by piece. libotf2 would keep a descriptor and a chunk for each location, and takes
//! time in proportion to the square of their number.

use super::{
    bytes::{Bytes, END_OF_CHUNK, END_OF_FILE},
    damage::{Error, damaged},
    events::{Attributes, Event, decode},
    local::Local,
};
use std::{cell::Cell, fs::File, ops::ControlFlow, os::unix::fs::FileExt, path::PathBuf};

const TIMESTAMP: u8 = 5;
const ATTRIBUTE_LIST: u8 = 6;
/// The limits of a single read from the file. The upper one fits a processor's second-level cache.
const MIN_READ: usize = 2 << 10;
const MAX_READ: usize = 128 << 10;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(vec![]) };
}

pub struct EventFile {
    /// `None` for a location that has no events and no file.
    pub(super) path: Option<PathBuf>,
    pub(super) local: Local,
    pub(super) chunk_bytes: u64,
    /// The number of events that the global definitions state.
    pub(super) expected: u64,
}

/// A position between two events. The default is the start of the file.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    offset: u64,
    /// An event without a timestamp has that of the previous one.
    time: u64,
    is_big_endian: bool,
    /// The bytes that the previous call of `read` has used, as a guess for the next one.
    last_bytes: usize,
    /// The number of events before this position.
    pub events: u64,
    pub is_at_end: bool,
}

/// Why the decoding of a buffer has ended.
enum Stop {
    Visitor,
    EndOfChunk,
    EndOfFile,
}

impl EventFile {
    /// Visits the events from `cursor` on, with global references and timestamps. The event at which `visit` breaks
    /// stays unread.
    #[inline]
    pub fn read(
        &self,
        cursor: &mut Cursor,
        mut visit: impl FnMut(u64, Event<'_>, Attributes<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let Some(path) = self.path.as_ref().filter(|_| !cursor.is_at_end) else {
            cursor.is_at_end = true;
            return Ok(());
        };
        let failed = |cause: std::io::Error| Error { file: path.clone(), cause: cause.to_string() };
        let (file, mut buffer, first) = (File::open(path).map_err(failed)?, BUFFER.take(), cursor.offset);
        let (guess, mut least) = (cursor.last_bytes + cursor.last_bytes / 16, MIN_READ);
        loop {
            let (start, in_chunk) = (cursor.offset, self.chunk_bytes - cursor.offset % self.chunk_bytes);
            // The reads go as far as the guess, and beyond it they double.
            let wanted = guess.abs_diff((start - first) as usize).min(MAX_READ).max(least);
            let room = wanted.min(in_chunk as usize);
            buffer.resize(buffer.len().max(room), 0);
            let length = file.read_at(&mut buffer[..room], start).map_err(failed)?;
            match self.decode(&buffer[..length], cursor, &mut visit) {
                Some(Stop::Visitor) => break,
                Some(Stop::EndOfChunk) => cursor.offset = start + in_chunk,
                Some(Stop::EndOfFile) if cursor.events < self.expected => {
                    return Err(damaged(path, format_args!("it has {} of {} records", cursor.events, self.expected)));
                }
                Some(Stop::EndOfFile) => {
                    cursor.is_at_end = true;
                    break;
                }
                None if cursor.offset > start => {}
                None if length == room && (room as u64) < in_chunk => least = 2 * room,
                None => return Err(damaged(path, format_args!("there is no record at byte {start}"))),
            }
        }
        cursor.last_bytes = (cursor.offset - first) as usize;
        BUFFER.set(buffer);
        Ok(())
    }

    /// `buffer` begins at the cursor, which moves past each event that is read. Returns `None` at an incomplete one.
    #[inline]
    fn decode(
        &self,
        buffer: &[u8],
        cursor: &mut Cursor,
        visit: &mut impl FnMut(u64, Event<'_>, Attributes<'_>) -> ControlFlow<()>,
    ) -> Option<Stop> {
        let mut bytes = match cursor.offset % self.chunk_bytes {
            0 => Bytes::after_header(buffer)?,
            _ => Bytes { rest: buffer, is_big_endian: cursor.is_big_endian },
        };
        let (mut unread, mut time, mut events, mut attributes) = (bytes.rest.len(), cursor.time, cursor.events, None);
        let stop = loop {
            let Some(mut first) = bytes.byte() else { break None };
            if first == TIMESTAMP {
                let Some((ticks, next)) = bytes.full().zip(bytes.byte()) else { break None };
                (time, first) = (self.local.global_time(ticks), next);
            }
            if first <= ATTRIBUTE_LIST {
                match first {
                    ATTRIBUTE_LIST => attributes = bytes.record(),
                    END_OF_CHUNK => break Some(Stop::EndOfChunk),
                    END_OF_FILE => break Some(Stop::EndOfFile),
                    _ => break None,
                }
                match attributes {
                    Some(_) => continue,
                    None => break None,
                }
            }
            let attributes = Attributes(attributes.take(), &self.local);
            match decode(
                first,
                &mut bytes,
                &self.local,
                #[inline(always)]
                |event| visit(time, event, attributes),
            ) {
                Some(ControlFlow::Continue(())) => {}
                Some(ControlFlow::Break(())) => break Some(Stop::Visitor),
                None => break None,
            }
            (unread, events) = (bytes.rest.len(), events + 1);
        };
        let offset = cursor.offset + (buffer.len() - unread) as u64;
        *cursor = Cursor { offset, time, events, is_big_endian: bytes.is_big_endian, ..*cursor };
        stop
    }
}
