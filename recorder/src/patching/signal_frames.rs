//! Finds where a stopped thread will continue when its signal handlers return. If one of those addresses lies in
//! instructions that a patch replaces, it must be changed along with the thread's own instruction pointer.

use crate::{
    arch::saved_context,
    process::{Mapping, Memory},
};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_probes::layout::AREA_MAGIC;
use std::ops::Range;

/// A signal handler is assumed to use less stack than this.
const SEARCH_BYTES: usize = 256 << 10;
/// The most stacks of one thread: its own, a signal stack, and the preloaded library's.
const MAX_STACKS: usize = 4;
/// Searching this much memory for the stacks of fibers takes about half a second.
const MAX_MEMORY_BYTES: u64 = 512 << 20;
const WORD: u64 = size_of::<u64>() as u64;

/// Each saved instruction pointer, after the address where it is saved. Some may be left over from earlier signals.
pub fn saved_instruction_pointers(memory: &Memory, stack_pointer: u64) -> Vec<(u64, u64)> {
    let (mut found, mut stacks, mut done) = (vec![], vec![stack_pointer], 0);
    while let Some(start) = stacks.get(done).filter(|_| done < MAX_STACKS).map(|start| start - start % WORD) {
        let words = words_from(memory, start, SEARCH_BYTES);
        for at in 0..words.len() {
            let outer = match (saved_context(&words[at..]), &words[at..]) {
                (Some((outer, index)), _) => {
                    found.push((start + (at + index) as u64 * WORD, words[at + index]));
                    outer
                }
                (None, &[AREA_MAGIC, outer, ..]) => outer,
                _ => continue,
            };
            let is_near = |known: &u64| outer.wrapping_sub(*known) < SEARCH_BYTES as u64 / 2;
            stacks.extend((!stacks.iter().any(is_near)).then_some(outer));
        }
        done += 1;
    }
    found
}

fn words_from(memory: &Memory, start: u64, bytes: usize) -> Vec<u64> {
    memory.bytes_up_to(start, bytes).as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}

/// All the memory in which a fiber may have its stack.
pub fn possible_stacks(pid: Pid) -> Result<Vec<Range<u64>>> {
    let all: Vec<_> = Mapping::writable(pid).into_iter().map(|mapping| mapping.range).collect();
    let bytes: u64 = all.iter().map(|range| range.end - range.start).sum();
    ensure!(bytes <= MAX_MEMORY_BYTES, "its signal handlers may switch fibers, and it has too much memory to search");
    Ok(all)
}

/// Like `saved_instruction_pointers`, for all stacks in a range of memory.
pub fn saved_in(memory: &Memory, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    // The pieces overlap by more than a context.
    range.step_by(SEARCH_BYTES).flat_map(|start| {
        let words = words_from(memory, start, SEARCH_BYTES + 8 * WORD as usize);
        let slots = (0..words.len()).filter_map(|at| Some(at + saved_context(&words[at..])?.1));
        slots.map(|at| (start + at as u64 * WORD, words[at])).collect::<Vec<_>>()
    })
}
