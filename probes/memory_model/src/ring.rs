//! Rings with one writer and one reader. The reader must see the whole of each record below the head, and must have
//! finished with those below the tail before the writer overwrites them.

use crate::{
    protocol::{Orderings, Protocol, VIOLATION},
    source::Quote,
};
use loom::{cell::Cell, sync::atomic::AtomicUsize, thread};
use std::{rc::Rc, sync::atomic::Ordering};

const SLOTS: usize = 2;
/// The last one wraps around.
const RECORDS: usize = SLOTS + 1;
const DRAINS: usize = 2;

#[derive(Default)]
struct Ring {
    head: AtomicUsize,
    tail: AtomicUsize,
    slots: [Cell<Option<usize>>; SLOTS],
}

fn model(orderings: &Orderings) {
    let [publish, read_head, free, read_tail] = ["publish", "read_head", "free", "read_tail"].map(|it| orderings[it]);
    let ring = Rc::new(Ring::default());
    let shared = ring.clone();
    thread::spawn(move || {
        // As in the preloaded library, the tail is read only when the room that is known of has been used up.
        let mut checked_until = SLOTS;
        for head in 0..RECORDS {
            if head == checked_until {
                checked_until = shared.tail.load(read_tail) + SLOTS;
            }
            if head == checked_until {
                return;
            }
            shared.slots[head % SLOTS].set(Some(head));
            shared.head.store(head + 1, publish);
        }
    });
    let mut tail = 0;
    for _ in 0..DRAINS {
        let head = ring.head.load(read_head);
        while tail != head {
            assert!(ring.slots[tail % SLOTS].get() == Some(tail), "{VIOLATION}: record {tail} is not in its slot");
            tail += 1;
            ring.tail.store(tail, free);
        }
    }
}

const RINGS: &str = "probes/preload/rings.h";
const BUFFERS: &str = "probes/preload/buffers.h";
const THREAD_BUFFER: &str = "recorder/src/fast/thread_buffer.rs";

/// The ring of records, for a writer that reads the tail as quoted.
fn check_records(read_tail: Quote) {
    let quotes = &[
        read_tail,
        Quote(RINGS, "flush", "find_room(thread) ... pack_record(thread, end, ... publish(thread, head, end)"),
        Quote(RINGS, "publish", "$publish(&thread->tally.written_bytes,"),
        Quote(THREAD_BUFFER, "head", "self.field(HEAD)"),
        Quote(THREAD_BUFFER, "field", ".load($read_head)"),
        Quote(THREAD_BUFFER, "take", "keep(self.memory.bytes( ... ThreadBuffer, tail)).store(self.tail, $free)"),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}

#[test]
fn the_records_of_a_thread() {
    check_records(Quote(RINGS, "find_room", "tail = $read_tail(&thread->thread_buffer.tail) ... checked_until ="));
}

#[test]
fn the_marker_of_an_abandoned_update() {
    check_records(Quote(BUFFERS, "abandon_update", "$read_tail(&thread->thread_buffer.tail) ... put(head, 0)"));
}

#[test]
fn the_uses_of_a_thread_buffer() {
    let quotes = &[
        Quote(BUFFERS, "keep_as_spare", "$read_tail(&shared->finished_uses) ... (&process->spare_buffers[nth], 0,"),
        Quote(BUFFERS, "take_spare_buffer", "*nth_use(thread, shared->use_count) = ... $publish(&shared->use_count,"),
        Quote(THREAD_BUFFER, "next_use", "self.field(offset_of!(layout::ThreadBuffer, use_count)) ... .copy("),
        Quote(THREAD_BUFFER, "field", ".load($read_head)"),
        Quote("recorder/src/fast/drain.rs", "drain_once", "self.end_use(buffer, buffer.ended()); buffer.begin_use("),
        Quote(THREAD_BUFFER, "begin_use", "finished_uses)).store(self.nth_use, $free)"),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}

#[test]
fn the_samples_of_the_timer() {
    let (writer, reader) = ("probes/preload/timer.h", "recorder/src/sampling/timer.rs");
    let quotes = &[
        Quote(
            writer,
            "on_timer",
            "$read_tail(&ring->tail) ... snapshot->time = ... copy_stack( ... $publish(&ring->head,",
        ),
        Quote(reader, "drain", "let word = |at: usize| self.memory.u64_at(at).load($read_head)"),
        Quote(
            reader,
            "drain",
            "word(offset_of!(SnapshotRing, head)) ... Delivery::Sample ... tail)).store(head, $free)",
        ),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}

#[test]
fn the_samples_of_a_perf_event() {
    let quotes = &[Quote(
        "recorder/src/sampling/perf.rs",
        "drain",
        "[head_at, tail_at].map(|at| self.memory.u64_at(at).load($read_head)) ... \
         deliver_sample( ... u64_at(tail_at).store(tail, $free)",
    )];
    let with_kernel = |orderings: &Orderings| {
        let kernel = [("publish", Ordering::Release), ("read_tail", Ordering::Acquire)];
        model(&orderings.clone().into_iter().chain(kernel).collect());
    };
    Protocol { quotes, redundant: &[], model: with_kernel }.check();
}
