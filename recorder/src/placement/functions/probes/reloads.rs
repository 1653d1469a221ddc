//! Keeps a library's links while it is unloaded, since closing and creating them would stall each reload.

use super::FunctionProbes;
use crate::{
    helper::{Link, Scope, close},
    process::{Mapping, Memory},
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_binary::elf::FileId;
use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
};

impl FunctionProbes<'_> {
    /// The process is unloading the library with this load bias.
    pub fn unload(&mut self, pid: Pid, bias: u64) {
        let Some(module) = self.watches.unload(pid, bias) else { return };
        let code = self.files.of_module(module);
        match code.filter(|_| !self.patches.borrow().has_patched(pid, module)) {
            Some(code) => self.unloaded.push((pid, code)),
            // Its links lack the probes that have become patches.
            None => close(self.remove_module(pid, module)),
        }
    }

    fn remove_module(&mut self, pid: Pid, module: u32) -> Vec<Link> {
        self.patches.borrow_mut().unload(pid, module);
        let (_, mut links) = self.watches.take_returns(pid, module);
        links.extend(self.links.remove(Scope::Process(pid), |set| set.code.module == module));
        links
    }

    /// The process has mapped a file. If that has overwritten an unloaded library, the library's links are closed, and
    /// what they have done to the new mappings is undone. Returns whether other processes have yet to do so.
    pub(super) fn handle_reload(&mut self, pid: Pid, file: &File) -> Result<bool> {
        let metadata = file.metadata()?;
        let (id, inode) = (FileId::from(&metadata), metadata.ino());
        self.unloaded.retain(|(owner, code)| (*owner, code.binary.id) != (pid, id));
        let stale = self.unloaded.extract_if(.., |(_, code)| id.replaces(code.binary.id)).collect::<Vec<_>>();
        self.needs_repair.extend(stale.iter().map(|&(owner, _)| (owner, inode)));
        close(stale.iter().flat_map(|(owner, code)| self.remove_module(*owner, code.module)).collect());
        if self.needs_repair.remove(&(pid, inode)) {
            restore_mappings(pid, file, inode)?;
        }
        Ok(self.needs_repair.iter().any(|&(_, other)| other == inode))
    }
}

/// When the kernel removes a breakpoint, it writes the byte that the earlier file had there.
fn restore_mappings(pid: Pid, file: &File, inode: u64) -> Result<()> {
    let (memory, length) = (Memory::writable(pid)?, file.metadata()?.len());
    for Mapping { range, offset, .. } in Mapping::read_only(pid).into_iter().filter(|mapping| mapping.inode == inode) {
        let mut right = vec![0; (range.end - range.start).min(length.saturating_sub(offset)) as usize];
        file.read_exact_at(&mut right, offset)?;
        let present = memory.bytes_up_to(range.start, right.len());
        for (address, (right, _)) in range.zip(right.iter().zip(present)).filter(|(_, (right, is))| *right != is) {
            memory.write(address, &[*right])?;
        }
    }
    Ok(())
}
