//! A thread buffer passes from a thread that ends to the next one, while the recorder reads it. Each record must go to
//! the stream of the thread that wrote it, and a stream must be complete when the recorder ends it.

use crate::{
    protocol::{Orderings, Protocol, VIOLATION},
    source::Quote,
};
use loom::{cell::Cell, sync::atomic::AtomicUsize, thread};
use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

#[derive(Default)]
struct Buffer {
    head: AtomicUsize,
    /// The number of the use that has written each record, from 1.
    records: [Cell<usize>; 2],
    /// The first use has ended.
    ended: AtomicUsize,
    /// The buffer is among the process's spare ones.
    is_spare: AtomicUsize,
    later_uses: AtomicUsize,
    /// Where the second use begins.
    first_record: Cell<usize>,
}

fn model(orderings: &Orderings) {
    let [publish, end, give, take, begin, read] =
        ["publish", "end", "give", "take", "begin", "read"].map(|label| orderings[label]);
    let buffer = Rc::new(Buffer::default());
    let (first, second) = (buffer.clone(), buffer.clone());
    thread::spawn(move || {
        first.records[0].set(1);
        first.head.store(1, publish);
        first.ended.store(1, end);
        _ = first.is_spare.compare_exchange(0, 1, give, Relaxed);
    });
    thread::spawn(move || {
        if second.is_spare.swap(0, take) == 1 {
            let head = second.head.load(Relaxed);
            second.first_record.set(head);
            second.later_uses.store(1, begin);
            second.records[head].set(2);
            second.head.store(head + 1, publish);
        }
    });
    let (has_ended, head) = (buffer.ended.load(read) == 1, buffer.head.load(read));
    let is_reused = buffer.later_uses.load(read) == 1;
    let stream = &buffer.records[..if is_reused { buffer.first_record.get() } else { head }];
    let stream: Vec<_> = stream.iter().map(Cell::get).collect();
    let may_go_on = !has_ended && !is_reused;
    assert!(stream == [1] || (stream.is_empty() && may_go_on), "{VIOLATION}: the first stream has {stream:?}");
}

#[test]
fn records_stay_with_their_thread() {
    let (writer, reader) = ("probes/preload/buffers.h", "recorder/src/fast/thread_buffer.rs");
    let quotes = &[
        Quote("probes/preload/rings.h", "publish", "$publish(&thread->tally.written_bytes,"),
        Quote(writer, "release_buffer", "end_update(thread); ... $end(&use->ended, ... keep_as_spare(thread)"),
        Quote(writer, "keep_as_spare", "$give(&process->spare_buffers[nth], 0, thread)"),
        Quote(
            writer,
            "take_spare_buffer",
            "thread = $take(&process->spare_buffers[nth], 0); ... {thread->tally.written_bytes, ... \
             $begin(&shared->use_count, ... end_update(thread);",
        ),
        Quote("recorder/src/fast/drain.rs", "drain_once", "buffer.ended(); ... buffer.head() ... buffer.next_use()"),
        Quote(reader, "ended", "self.field(use_offset(self.nth_use) + offset_of!(BufferUse, ended))"),
        Quote(reader, "head", "self.field(HEAD)"),
        Quote(reader, "next_use", "self.field(offset_of!(layout::ThreadBuffer, use_count))"),
        Quote(reader, "field", ".load($read)"),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}
