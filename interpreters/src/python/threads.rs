//! Finds the innermost frame of a kernel thread.

use super::offsets::{Offsets, ThreadState};
use crate::{arch::PTHREAD_TID, memory::Reader, stack::Thread};
use rustc_hash::FxHashMap;

/// The limit for interpreters and thread states together.
const MAX_STATES: usize = 4096;
/// No version's `PyThreadState` has its root `_PyCFrame` further in.
const MAX_STATE_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub struct Top {
    pub frame: u64,
    /// The start of the block of memory on which frames are being pushed, from 3.11 on.
    pub chunk: Option<u64>,
}

/// The thread state in which each thread last ran.
#[derive(Default)]
pub struct Threads(FxHashMap<u32, u64>);

impl Threads {
    /// `Some(None)` if the thread has no frame. A thread has a state in each interpreter that it has entered, and the
    /// newest interpreter comes first.
    pub fn top(
        &mut self,
        reader: &mut Reader<'_>,
        offsets: &Offsets,
        runtime: u64,
        thread: Thread,
    ) -> Option<Option<Top>> {
        let known = self.0.get(&thread.tid).and_then(|&state| top_in(reader, &offsets.thread, state, thread));
        if let Some(Some(top)) = known {
            return Some(Some(top));
        }
        self.0.remove(&thread.tid);
        let mut steps = 0..MAX_STATES;
        let mut interpreter = reader.word(runtime, offsets.interpreters_head)?;
        while interpreter != 0 {
            let mut state = reader.word(interpreter, offsets.threads_head)?;
            while state != 0 {
                if let Some(top) = top_in(reader, &offsets.thread, state, thread)? {
                    if self.0.len() >= MAX_STATES {
                        self.0.clear();
                    }
                    self.0.insert(thread.tid, state);
                    return Some(Some(top));
                }
                state = reader.word(state, offsets.thread.next)?;
                steps.next()?;
            }
            interpreter = reader.word(interpreter, offsets.next_interpreter)?;
            steps.next()?;
        }
        Some(None)
    }
}

/// `Some(None)` if the state is another thread's, or has no frame.
fn top_in(reader: &mut Reader<'_>, at: &ThreadState, state: u64, thread: Thread) -> Option<Option<Top>> {
    let fields = reader.fields(state, at.datastack_chunk.unwrap_or(at.thread_id) + 8)?;
    let (pthread, mut frame) = (fields.word(at.thread_id)?, fields.word(at.frame)?);
    let chunk = at.datastack_chunk.and_then(|at| fields.word(at));
    let no_frame = at.base_frame.and_then(|at| fields.word(at)).unwrap_or(0);
    let is_own = match at.native_thread_id.and_then(|at| fields.word(at)) {
        Some(tid) if tid == u64::from(thread.tid) => true,
        // Only a forked child's first thread can have a wrong id: some versions leave the parent's there.
        Some(_) if !thread.is_first => false,
        _ => reader.int(pthread, PTHREAD_TID) == Some(thread.tid),
    };
    if !is_own {
        return Some(None);
    }
    if let Some(in_cframe) = at.in_cframe {
        let is_root = frame.wrapping_sub(state) < MAX_STATE_BYTES;
        // Any other `_PyCFrame` is on the C stack, and has a frame for as long as it is in use.
        frame = reader.word(frame, in_cframe).filter(|&frame| frame != 0 || is_root)?;
    }
    Some((frame != 0 && frame != no_frame).then_some(Top { frame, chunk }))
}
