//! Data that is written first, and then announced in a flag, a count or a pointer. Whoever sees the announcement must
//! see the data too.

use crate::{
    protocol::{Orderings, Protocol, VIOLATION, fence},
    source::Quote,
};
use loom::{sync::atomic::AtomicUsize, thread};
use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

/// Each side has either an ordered access or a fence.
fn model(orderings: &Orderings) {
    let [write_fence, announce, read, read_fence] =
        ["write_fence", "announce", "read", "read_fence"].map(|label| orderings.get(label).copied().unwrap_or(Relaxed));
    let (data, flag) = (Rc::new(AtomicUsize::new(0)), Rc::new(AtomicUsize::new(0)));
    let (shared_data, shared_flag) = (data.clone(), flag.clone());
    thread::spawn(move || {
        shared_data.store(1, Relaxed);
        fence(write_fence);
        shared_flag.store(1, announce);
    });
    if flag.load(read) == 1 {
        fence(read_fence);
        let seen = data.load(Relaxed);
        assert!(seen == 1, "{VIOLATION}: the announced data is still {seen}");
    }
}

fn check(quotes: &[Quote]) {
    Protocol { quotes, redundant: &[], model }.check();
}

const BUFFERS: &str = "probes/preload/buffers.h";
const THREAD_BUFFER: &str = "recorder/src/fast/thread_buffer.rs";

#[test]
fn the_callers_of_a_thread() {
    check(&[
        Quote("probes/preload/packing.h", "note_caller", "(slot, address); $announce(&thread->thread_buffer.callers,"),
        Quote(THREAD_BUFFER, "callers", "ThreadBuffer, callers)).load($read); ... THREAD_BUFFER_CALLERS_AT"),
    ]);
}

#[test]
fn the_functions_that_were_called() {
    check(&[
        Quote("probes/preload/hooks.h", "note_called", "->called[ ... ->called_count, 1, $announce)"),
        Quote(
            "recorder/src/fast/control_block.rs",
            "called_functions",
            "ControlBlock, called_count)).load($read); ... ControlBlock, called)",
        ),
    ]);
}

#[test]
fn the_last_records_of_a_closed_buffer() {
    check(&[
        Quote(BUFFERS, "release_buffer", "(&use->ended, ... $announce(&thread->thread_buffer.is_closed, 1)"),
        Quote("recorder/src/fast/drain.rs", "drain_once", "buffer.is_closed(); ... buffer.ended();"),
        Quote(THREAD_BUFFER, "is_closed", "self.field(offset_of!(layout::ThreadBuffer, is_closed))"),
        Quote(THREAD_BUFFER, "field", ".load($read)"),
    ]);
}

/// The recorder copies a `buffer_use` from its start, and `ended` lies before `cost`.
#[test]
fn the_cost_of_a_use_that_has_ended() {
    check(&[
        Quote(BUFFERS, "release_buffer", "use->cost = ... $announce(&use->ended,"),
        Quote(THREAD_BUFFER, "end_use", "self.memory.copy(use_offset(self.nth_use))"),
        Quote("recorder/src/shared_memory.rs", "copy", "(offset..).step_by(8) ... .load($read)"),
    ]);
}

#[test]
fn the_table_of_hooks() {
    check(&[
        Quote("probes/preload/setup.h", "set_up", "table = fresh; ... redirect(stub_for,"),
        Quote("probes/preload/redirect.h", "store", "$announce(slot, value);"),
        Quote("probes/preload/preload.c", "intercept", "$read_fence(); ... table->hooks[number]"),
    ]);
}

#[test]
fn the_unwind_rows_of_an_area() {
    check(&[
        Quote(
            "recorder/src/patching/areas.rs",
            "append",
            "rows.as_bytes())?; $write_fence(); memory.write(self.start,",
        ),
        Quote("probes/preload/areas.h", "describe_trampoline", "$read(&area->row_count) ... ->offset"),
    ]);
}
