//! The version around a thread's state. A copy between two equal, even readings of the version must be the state as it
//! was at that version.

use crate::{
    protocol::{Orderings, Protocol, VIOLATION, fence},
    source::Quote,
};
use loom::{sync::atomic::AtomicUsize, thread};
use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

const UPDATES: usize = 2;

#[derive(Default)]
struct State {
    version: AtomicUsize,
    /// Each has the number of the last update.
    words: [AtomicUsize; 2],
}

/// The library and the recorder order their accesses to the version, and BPF has only fences. So each barrier that a
/// protocol does not quote is left out.
fn model(orderings: &Orderings) {
    let labels = ["begin_fence", "end_fence", "end", "read_version", "version_fence", "copy", "copy_fence"];
    let [begin_fence, end_fence, end, read_version, version_fence, copy, copy_fence] =
        labels.map(|label| orderings.get(label).copied().unwrap_or(Relaxed));
    let state = Rc::new(State::default());
    let shared = state.clone();
    thread::spawn(move || {
        for update in 1..=UPDATES {
            shared.version.store(2 * update - 1, Relaxed);
            fence(begin_fence);
            shared.words.iter().for_each(|word| word.store(update, Relaxed));
            fence(end_fence);
            shared.version.store(2 * update, end);
        }
    });
    let before = state.version.load(read_version);
    fence(version_fence);
    let words = state.words.each_ref().map(|word| word.load(copy));
    fence(copy_fence);
    if before % 2 == 0 && before == state.version.load(read_version) {
        assert!(words == [before / 2; 2], "{VIOLATION}: the copy of version {before} is {words:?}");
    }
}

#[test]
fn the_state_in_a_thread_buffer() {
    let (writer, reader) = ("probes/preload/buffers.h", "recorder/src/fast/thread_buffer.rs");
    let quotes = &[
        Quote(writer, "try_begin_update", "test_and_set_low_bit(&thread->thread_buffer.version); $begin_fence();"),
        Quote(writer, "end_update", "flush(thread); $end(&thread->thread_buffer.version,"),
        Quote(reader, "tally", "let version = ... ThreadBuffer, version)).load($read_version)"),
        Quote(
            reader,
            "tally",
            "(version(), self.memory.copy::< ... .copy::<OpenCall>( ... $copy_fence(); \
             (before % 2 == 0 && before == version())",
        ),
        Quote("recorder/src/shared_memory.rs", "copy", ".load($copy)"),
    ];
    Protocol { quotes, redundant: &["copy", "copy_fence"], model }.check();
}

#[test]
fn the_state_of_a_thread_in_bpf() {
    let quotes = &[
        Quote("probes/bpf/platform.h", "begin_update", "thread->version++; $begin_fence();"),
        Quote("probes/bpf/platform.h", "end_update", "$end_fence(); thread->version++;"),
        Quote(
            "probes/bpf/iterator.h",
            "visit_threads",
            "version = thread->version; $version_fence(); ... thread->batch_bytes; if (version % 2 ... thread->tally; \
             ... thread->batch); $copy_fence(); if (version != thread->version) continue;",
        ),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}
