//! Checks the protocols of the memory that the probes share with the recorder, for processors that reorder loads and
//! stores. x86-64 hides a missing barrier, and so does an emulator that runs on it.
//!
//! Each test quotes the real code of one protocol, and reads the orderings from it. loom then runs a small model of the
//! protocol with those orderings, and tries the interleavings and the stale values that C11's memory model allows. The
//! test also weakens each barrier in turn, and fails unless loom finds a violation then.
//!
//! What this does not cover:
//!
//! - The models are written apart from the code. Only the quoted accesses, their order in the text and their orderings
//!   are tied to it, so a new access to shared memory goes unnoticed.
//! - The models are small: two or three threads, and three records in a ring of two. They have no signal handlers, and
//!   nothing in them sleeps, so they show that a wake-up is not lost, but not that a thread stops waiting.
//! - loom has only a part of C11's model: no load sees a store that comes later in the schedule. So a ring's slots,
//!   which must not be overwritten too early, are plain memory, in which an unordered write is always a violation.
//! - The state under a sequence lock is modelled as relaxed atomics. The C code uses plain accesses between fences.
//! - Compilers and the kernel are trusted: the kernel's end of a perf ring, BPF's ring buffers, futexes and `ptrace`. A
//!   BPF fence is taken at its name, unless it only restrains the compiler on a processor that needs more.
//! - Flags, counters and hints that publish no other data are left out, and so is the fetching of patched instructions.

#![cfg(test)]

mod protocol;
mod publication;
mod reuse;
mod ring;
mod sequence_lock;
mod source;
mod wake_up;
