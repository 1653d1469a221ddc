//! Damages the copy of a real interpreter's memory, which reaches far more code than random bytes do.

use crate::process::{Script, Target, pythons, rscripts};
use rtrace_interpreters::Memory;
use std::cell::Cell;

struct Damaged<'a> {
    target: &'a Target,
    /// One word in so many is changed.
    rarity: u64,
    state: Cell<u64>,
}

impl Damaged<'_> {
    fn random(&self) -> u64 {
        self.state.set(self.state.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        self.state.get().rotate_left(32)
    }
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, to: &mut [u8]) -> bool {
        let is_read = self.target.read(address, to);
        for word in to.as_chunks_mut().0.iter_mut().filter(|_| self.random().is_multiple_of(self.rarity)) {
            let (old, random) = (u64::from_ne_bytes(*word), self.random());
            // A pointer into the same block makes cycles.
            let choices = [0, random, u64::MAX - random % 64, old ^ 1 << (random % 64), address + random % 64 * 8];
            *word = choices[self.random() as usize % choices.len()].to_ne_bytes();
        }
        is_read || self.rarity == 1
    }
}

#[test]
fn damaged_memory_causes_no_panic_and_no_hang() {
    let pythons = pythons().into_iter().map(|python| (python, "cases.py"));
    for (program, file) in pythons.chain(rscripts().into_iter().map(|rscript| (rscript, "cases.R"))) {
        let (_script, target) = Script::start(&program, file, "nested");
        let target = target.asleep();
        let mut warm = target.interpreter();
        for seed in 0..300 {
            let memory = Damaged { target: &target, rarity: [1, 10, 100, 1000][seed as usize % 4], state: seed.into() };
            target.interpreter().stack(&memory, target.thread);
            warm.stack(&memory, target.thread);
        }
    }
}
