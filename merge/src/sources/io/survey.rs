//! The first pass over a process's system calls.

use super::{
    calls::{Effect, has_length, meaning},
    files::{Decoder, File, FileCall},
};
use crate::{output::Table, source::SurveyContext};
use rtrace_probes::layout::IoCall;
use rtrace_spool::Event;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Polls that follow each other within this many nanoseconds wait for the same thing.
const MAX_PAUSE: u64 = 1_000_000;

/// A read or a write on a pipe or a socket.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transfer {
    /// An index into `Process::threads`.
    pub thread: u32,
    pub file: u32,
    /// When the polls began that have led to a read, or else the call itself.
    pub polled: u64,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub is_write: bool,
    /// It has moved less than it asked for.
    pub is_short: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub files: Table<File>,
    /// The first file that each key was described as.
    pub described: FxHashMap<u64, u32>,
    /// Each file with a descriptor through which it is used, or with -1 if it is named by its path.
    pub handles: BTreeSet<(u32, i32)>,
    pub calls: BTreeSet<IoCall::Type>,
    pub transfers: Vec<Transfer>,
    pub has_gap: bool,
    #[serde(skip)]
    threads: FxHashMap<usize, Thread>,
}

#[derive(Default)]
struct Thread {
    decoder: Decoder,
    /// The start and the end of the latest polls.
    polls: Option<(u64, u64)>,
}

impl FileCall {
    pub fn handle(&self) -> Option<(u32, i32)> {
        Some((self.file?, if self.io.file == 0 { -1 } else { self.io.descriptor }))
    }
}

impl Survey {
    #[inline(never)]
    pub fn add(&mut self, context: &mut SurveyContext<'_>, event: &Event<'_>, end: u64) {
        self.has_gap |= matches!(event, Event::Lost(_));
        let Self { files, described, threads, .. } = self;
        let thread = threads.entry(context.thread).or_default();
        let intern = |key: u64, file: File| {
            let is_described = key != 0 && !matches!(file, File::Undescribed(_));
            let number = (!file.is_tracers()).then(|| files.insert_full(file).0 as u32)?;
            if is_described {
                described.entry(key).or_insert(number);
            }
            Some(number)
        };
        let Some(found @ FileCall { call, io, .. }) = thread.decoder.add(event, intern) else { return };
        self.calls.insert(call);
        let (start, effect) = (end.saturating_sub(io.elapsed), meaning(call).map(|(_, effect)| effect));
        let polled = thread.polls.take().filter(|&(_, until)| start < until + MAX_PAUSE).map_or(start, |polls| polls.0);
        thread.polls = (effect == Some(Effect::Poll)).then_some((polled, end));
        let Some(handle @ (file, _)) = found.handle() else { return };
        if !files[file as usize].may_carry_messages() {
            self.handles.insert(handle);
            // MPI's own threads do that for its non-blocking calls.
            if matches!(call, IoCall::PREAD | IoCall::PREADV | IoCall::PWRITE | IoCall::PWRITEV) {
                context.overview.working_threads.insert(context.thread);
            }
        } else if !context.is_in_call {
            self.handles.insert(handle);
            let (bytes, is_write) = (io.result.max(0).cast_unsigned(), effect == Some(Effect::Write));
            let (thread, is_short) = (context.thread as u32, has_length(call) && bytes < io.argument);
            if is_write || effect == Some(Effect::Read) {
                self.transfers.push(Transfer { thread, file, polled, start, end, bytes, is_write, is_short });
            }
        }
    }

    /// The file itself, unless another thread or a later event has its description.
    pub fn resolved(&self, file: u32) -> &File {
        match &self.files[file as usize] {
            File::Undescribed(key) if let Some(&other) = self.described.get(key) => &self.files[other as usize],
            own => own,
        }
    }
}
