//! Tracks which files have enough users to be worth a shared copy, and unmounts a copy after its last user.
//!
//! Each probe hit walks all links on its instruction, so links for single processes get slower as their number grows.
//! Once several processes use a file, later ones get a copy with one set of links for all.

use nix::{
    mount::{MntFlags, umount, umount2},
    unistd::Pid,
};
use rtrace_binary::elf::FileId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;
use tracing::debug;

/// This many links add a tenth to the cost of a hit.
const USERS_FOR_COPY: usize = 4;

#[derive(Default)]
pub struct SharedCopies {
    /// The users of each original and of each copy. A copy may have further users that were not seen to map it.
    users: FxHashMap<FileId, FxHashSet<Pid>>,
    mounted: Vec<Mounted>,
    /// Copies that were still open when they were unmounted, by the sampler or by the job. They keep their links.
    detached: FxHashSet<FileId>,
}

struct Mounted {
    path: PathBuf,
    original: FileId,
    copy: FileId,
}

impl SharedCopies {
    pub fn is_copy(&self, file: FileId) -> bool {
        self.mounted.iter().any(|mounted| mounted.copy == file) || self.detached.contains(&file)
    }

    /// For a process that has links of its own in the file, or has mapped a copy. Returns whether to make a copy now.
    pub fn add_user(&mut self, file: FileId, pid: Pid) -> bool {
        let users = self.users.entry(file).or_default();
        users.insert(pid)
            && users.len() == USERS_FOR_COPY
            && !self.detached.contains(&file)
            && !self.mounted.iter().any(|mounted| [mounted.original, mounted.copy].contains(&file))
    }

    pub fn add_copy(&mut self, path: PathBuf, original: FileId, copy: FileId) {
        self.mounted.push(Mounted { path, original, copy });
    }

    /// Unmounts the copies that are no longer used, because the job cannot replace a file while a copy is mounted over
    /// it. Returns those that nobody has open any more.
    pub fn remove_user(&mut self, pid: Pid) -> Vec<FileId> {
        let (Self { users, mounted, detached }, mut unused) = (self, vec![]);
        users.retain(|&file, users| {
            users.remove(&pid);
            unused.extend(users.is_empty().then_some(file));
            !users.is_empty()
        });
        let try_unmount = |Mounted { path, original, copy }: &mut Mounted| {
            let was_last = !users.contains_key(copy) && (unused.contains(original) || unused.contains(copy));
            let path = path.as_path();
            let mut detach = || was_last && umount2(path, MntFlags::MNT_DETACH).is_ok() && detached.insert(*copy);
            !users.contains_key(original) && (umount(path).is_ok() || detach())
        };
        let unmounted: Vec<_> = mounted.extract_if(.., try_unmount).collect();
        unmounted.iter().for_each(|gone| debug!("unmounted the copy of {}", gone.path.display()));
        unmounted.into_iter().map(|gone| gone.copy).filter(|copy| !detached.contains(copy)).collect()
    }
}
