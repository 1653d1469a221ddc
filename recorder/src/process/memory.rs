//! Reads and writes another process's memory.

use super::mappings::Mapping;
use nix::unistd::Pid;
use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};
use zerocopy::{FromBytes, IntoBytes};

/// All reads fail if the process has been killed.
pub struct Memory {
    file: Option<File>,
    pid: Pid,
    /// An address, and bytes that are read in place of the live ones there.
    copy: (u64, Vec<u8>),
}

impl Memory {
    pub fn of(pid: Pid) -> Self {
        Self { file: File::open(format!("/proc/{pid}/mem")).ok(), pid, copy: (0, vec![]) }
    }

    /// Writes through it also reach read-only pages, which become the process's own, as for a debugger.
    pub fn writable(pid: Pid) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
        Ok(Self { file: Some(file), pid, copy: (0, vec![]) })
    }

    pub fn is_readable(&self) -> bool {
        self.file.is_some()
    }

    /// While `work` runs, reads of a thread's stack give an earlier copy of that.
    pub fn with_stack_copy<T>(&mut self, start: u64, bytes: &[u8], work: impl FnOnce(&Self) -> T) -> T {
        self.copy = (start, bytes.into());
        let outcome = work(self);
        self.copy.1.clear();
        outcome
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.write_all_at(bytes, address)
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, base: u64, offset: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.read_into(base.checked_add(offset)?, value.as_mut_bytes()).then_some(value)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes).then_some(bytes)
    }

    /// Ends early at memory that is not mapped.
    pub fn bytes_up_to(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self.file.as_ref().and_then(|file| file.read_at(&mut bytes, address).ok());
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    pub fn read_into(&self, address: u64, to: &mut [u8]) -> bool {
        match self.copy.1.get(address.wrapping_sub(self.copy.0) as usize..).and_then(|rest| rest.get(..to.len())) {
            Some(copy) => {
                to.copy_from_slice(copy);
                true
            }
            None => self.file.as_ref().is_some_and(|file| file.read_exact_at(to, address).is_ok()),
        }
    }

    /// The address and the contents of the vDSO, which has no file.
    pub fn vdso(&self) -> Option<(u64, Vec<u8>)> {
        let Range { start, end } = Mapping::executable(self.pid).into_iter().find(|map| map.path == *"[vdso]")?.range;
        Some((start, self.bytes(start, (end - start) as usize)?))
    }
}
