//! The futex on which the drain sleeps. A thread that finds it set already makes no system call. So the drain must then
//! either see that thread's records in its next pass, or find the futex still set when it goes back to sleep.

use crate::{
    protocol::{Orderings, Protocol, VIOLATION},
    source::Quote,
};
use loom::{sync::atomic::AtomicUsize, thread};
use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

/// The head is relaxed here: its ordering is for the records, and makes the head itself visible no sooner.
fn model(orderings: &Orderings) {
    let (set, clear) = (orderings["set"], orderings["clear"]);
    // Another thread has just woken the drain.
    let (futex, head) = (Rc::new(AtomicUsize::new(1)), Rc::new(AtomicUsize::new(0)));
    let (shared_futex, shared_head) = (futex.clone(), head.clone());
    let writer = thread::spawn(move || {
        shared_head.store(1, Relaxed);
        shared_futex.swap(1, set);
    });
    futex.swap(0, clear);
    let drained = head.load(Relaxed);
    writer.join().unwrap();
    assert!(drained == 1 || futex.load(Relaxed) == 1, "{VIOLATION}: the drain sleeps with {drained} records of 1");
}

#[test]
fn no_wake_up_is_lost() {
    let quotes = &[
        Quote("probes/preload/rings.h", "wake_drain", "if (!$set(&control_block->wake_futex, 1))"),
        Quote("recorder/src/fast/control_block.rs", "wait", "futex::wait( ... self.wake_word().swap(0, $clear)"),
        Quote("recorder/src/fast/drain.rs", "run", "loop { control_block.wait( ... drain.drain_once("),
    ];
    Protocol { quotes, redundant: &[], model }.check();
}
