//! Remembers the patches in a process that `attach --fast` has to leave as it found it.

use super::suspension::Suspension;
use crate::process::Memory;
use rtrace_binary::code::jump_target;
use std::{io, rc::Rc};

struct Write {
    address: u64,
    old: Vec<u8>,
    new: Vec<u8>,
}

/// What was written to one file at one time.
struct Change {
    writes: Vec<Write>,
    semaphores: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct UndoLog(Vec<Rc<Change>>);

impl UndoLog {
    /// Makes the writes, and increments the semaphores.
    pub fn apply(&mut self, memory: &Memory, writes: Vec<(u64, Vec<u8>)>, semaphores: Vec<u64>) -> io::Result<()> {
        let mut change = Change { writes: vec![], semaphores: vec![] };
        let outcome = writes.into_iter().try_for_each(|(address, new)| {
            let old = memory.bytes(address, new.len()).ok_or(io::ErrorKind::NotFound)?;
            memory.write(address, &new).map(|()| change.writes.push(Write { address, old, new }))
        });
        let outcome = outcome.and_then(|()| {
            semaphores.into_iter().try_for_each(|at| add_to(memory, at, 1).map(|()| change.semaphores.push(at)))
        });
        self.0.push(Rc::new(change));
        outcome
    }

    /// Restores only bytes that are still as they were written, since their library may have been unloaded. `threads`
    /// is `None` for a process that has not run since its fork.
    pub fn undo(&self, memory: &Memory, threads: Option<&mut Suspension>) -> io::Result<()> {
        let is_intact = |write: &Write| memory.bytes(write.address, write.new.len()).as_ref() == Some(&write.new);
        // A thread that has taken a short jump is at a long one, which need not be at the start of an instruction.
        let writes = self.0.iter().flat_map(|change| &change.writes).filter(|write| is_intact(write));
        let moves = writes.filter_map(|write| Some((write.address, jump_target(write.address, &write.new)?))).collect();
        threads.map_or(Ok(()), |threads| threads.redirect(memory, &moves))?;
        for change in self.0.iter().rev() {
            let mut is_loaded = false;
            for write in change.writes.iter().rev().filter(|write| is_intact(write)) {
                memory.write(write.address, &write.old)?;
                is_loaded = true;
            }
            change.semaphores.iter().filter(|_| is_loaded).try_for_each(|&at| add_to(memory, at, -1))?;
        }
        Ok(())
    }
}

fn add_to(memory: &Memory, semaphore: u64, step: i16) -> io::Result<()> {
    memory.write(semaphore, &memory.read::<u16>(semaphore, 0).unwrap_or(0).wrapping_add_signed(step).to_ne_bytes())
}
