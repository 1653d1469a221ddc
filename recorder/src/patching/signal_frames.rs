//! Finds where a stopped thread will continue when its signal handlers return. If one of those addresses lies in
//! instructions that a patch replaces, it must be changed along with the thread's own instruction pointer.

use crate::{arch::saved_context, process::Memory};
use rtrace_probes::layout::AREA_MAGIC;

/// A signal handler is assumed to use less stack than this.
const SEARCH_BYTES: usize = 256 << 10;
/// The most stacks of one thread: its own, a signal stack, and the preloaded library's.
const MAX_STACKS: usize = 4;
const WORD: u64 = size_of::<u64>() as u64;

/// Each saved instruction pointer, after the address where it is saved. Some may be left over from earlier signals.
pub fn saved_instruction_pointers(memory: &Memory, stack_pointer: u64) -> Vec<(u64, u64)> {
    let (mut found, mut stacks, mut done) = (vec![], vec![stack_pointer], 0);
    while let Some(start) = stacks.get(done).filter(|_| done < MAX_STACKS).map(|start| start - start % WORD) {
        let bytes = memory.bytes_up_to(start, SEARCH_BYTES);
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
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
