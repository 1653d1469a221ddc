//! Files that many processes have links of their own in. Each hit walks all of those, so later processes get a copy.

use super::{Known, Placer, copies::PrivateCopy, links::Links};
use crate::helper::{self, Scope};
use anyhow::{Result, ensure};
use nix::{mount::umount, unistd::Pid};
use rtrace_binary::elf::{FileId, path_of};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

/// So many links add a tenth to a hit.
const CROWD: usize = 4;
/// A copy lies in memory.
const MAX_COPY_BYTES: u64 = 512 << 20;
/// While a link closes, the kernel can keep the files of a process that has just ended. So many pauses outlast that.
const PAUSES: usize = 50;
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Crowds {
    /// Of a copy, those that were seen to take it. Others may use it too.
    members: FxHashMap<FileId, FxHashSet<Pid>>,
    mounted: Vec<Mounted>,
}

struct Mounted {
    path: PathBuf,
    original: FileId,
    copy: FileId,
    calls: Option<Links>,
}

impl Crowds {
    pub fn links(&mut self) -> impl Iterator<Item = &mut Links> {
        self.mounted.iter_mut().flat_map(|mounted| &mut mounted.calls)
    }

    pub fn is_copy(&self, file: &File) -> bool {
        self.mounted.iter().any(|mounted| file.metadata().is_ok_and(|file| FileId::from(&file) == mounted.copy))
    }
}

impl Placer<'_> {
    /// The process has links of its own in the file, or that is a copy.
    pub(super) fn join_crowd(&mut self, pid: Pid, file: &File, known: &Known) {
        let Ok(id) = file.metadata().map(|file| FileId::from(&file)) else { return };
        let members = self.crowds.members.entry(id).or_default();
        let is_crowded = members.insert(pid) && members.len() == CROWD;
        if is_crowded
            && self.can_mount
            && !self.crowds.mounted.iter().any(|known| [known.original, known.copy].contains(&id))
        {
            // Without a copy, each process goes on getting links of its own.
            _ = self.mount_copy(file, known);
        }
    }

    /// The job may want to replace the file, so a copy stays only for as long as it is in use.
    pub(super) fn leave_crowds(&mut self, pid: Pid) {
        let Crowds { members, mounted } = &mut self.crowds;
        let mut emptied = vec![];
        members.retain(|&file, members| {
            members.remove(&pid);
            emptied.extend(members.is_empty().then_some(file));
            !members.is_empty()
        });
        let is_over = |Mounted { path, original, copy, .. }: &mut Mounted| {
            let was_last = !members.contains_key(copy) && (emptied.contains(original) || emptied.contains(copy));
            let mut pauses = (0..if was_last { PAUSES } else { 0 }).map(|_| sleep(PAUSE));
            !members.contains_key(original) && (umount(path).is_ok() || pauses.any(|()| umount(path).is_ok()))
        };
        for Mounted { copy, calls, .. } in mounted.extract_if(.., is_over) {
            helper::close_later(calls.into_iter().flat_map(Links::into_links).collect());
            self.files.remove(&copy);
            self.functions.unshare(copy);
        }
    }

    fn mount_copy(&mut self, file: &File, known: &Known) -> Result<()> {
        let (path, metadata) = (path_of(file)?, file.metadata()?);
        let has_privileges = metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0
            || rustix::fs::fgetxattr(file, "security.capability", &mut [0u8; 0]).is_ok();
        // A process in a container may know another file by this path.
        let original = FileId::from(&metadata);
        ensure!(FileId::from(&fs::metadata(&path)?) == original && !has_privileges && metadata.len() <= MAX_COPY_BYTES);
        ensure!(!(self.is_fast && known.traits.can_be_redirected));
        let private = PrivateCopy::of(file)?;
        let (copy, mut known) = (FileId::from(&private.open()?.metadata()?), known.clone());
        self.functions.share(file.try_clone()?, private.open()?)?;
        let link = |target| {
            Links::new(self.programs, target, Some(private.open()?), Scope::Everyone, (&self.reach, self.unwindable()))
        };
        let calls = known.target.take().map(link).transpose()?;
        self.files.insert(copy, known);
        private.mount_over(&path)?;
        self.crowds.mounted.push(Mounted { path, original, copy, calls });
        Ok(())
    }
}
