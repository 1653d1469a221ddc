//! How much more the spool may take of its file system, so that the job's own files and the archive still fit.

#![allow(unsafe_code)]

use nix::sys::statvfs::fstatvfs;
use procfs::process::Process;
use std::{
    ffi::CString,
    fs::File,
    mem::MaybeUninit,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    time::{Duration, Instant},
};

/// The archive and its temporary files take up to this many times the spool's size.
const ARCHIVE_FACTOR: u64 = 3;
/// A tenth of what was free at the start always stays free, or this much if that is less.
const MAX_RESERVE_BYTES: u64 = 1 << 30;
/// Others write to the file system too.
const MAX_AGE: Duration = Duration::from_millis(400);
const QUOTA_BLOCK_BYTES: u64 = 1024;

pub struct Room {
    file: File,
    device: Option<CString>,
    reserve: u64,
    archive_factor: u64,
    /// When the file system was last asked, the spool's length then, and the length that it allowed.
    checked: (Instant, u64, u64),
}

impl Room {
    /// A user who has chosen the spool's size may be going to write the archive elsewhere.
    pub fn new(file: File, keeps_room_for_archive: bool) -> Self {
        let (device, archive_factor) = (device_of(&file), if keeps_room_for_archive { ARCHIVE_FACTOR } else { 0 });
        let mut room = Self { file, device, reserve: 0, archive_factor, checked: (Instant::now(), 0, 0) };
        room.reserve = (room.free_bytes() / 10).min(MAX_RESERVE_BYTES);
        room.check(0);
        room
    }

    /// The length that the spool may grow to, given the one that it has.
    pub fn limit(&mut self, bytes: u64) -> u64 {
        let (time, then, limit) = self.checked;
        if time.elapsed() >= MAX_AGE || bytes.saturating_sub(then) > limit.saturating_sub(then) / 4 {
            self.check(bytes);
        }
        self.checked.2
    }

    fn check(&mut self, bytes: u64) {
        let (free, factor) = (self.free_bytes(), self.archive_factor);
        let more = (free.saturating_sub(factor * bytes) / (factor + 1)).min(free.saturating_sub(self.reserve));
        self.checked = (Instant::now(), bytes, bytes.saturating_add(more));
    }

    /// A file system that reports no size, as some in user space do, sets no limit. Project quotas show in its size.
    fn free_bytes(&self) -> u64 {
        let size = fstatvfs(&self.file).ok().filter(|size| size.blocks() > 0);
        let free = size.map(|size| size.blocks_available().saturating_mul(size.fragment_size()));
        let owners = self.file.metadata().map(|file| [(libc::USRQUOTA, file.uid()), (libc::GRPQUOTA, file.gid())]);
        owners
            .into_iter()
            .flatten()
            .filter_map(|(kind, id)| self.left_of_quota(kind, id))
            .chain(free)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// A soft limit counts, since it becomes a hard one after a while.
    fn left_of_quota(&self, kind: i32, id: u32) -> Option<u64> {
        let (command, mut quota) = (libc::QCMD(libc::Q_GETQUOTA, kind), MaybeUninit::<libc::dqblk>::zeroed());
        // SAFETY: both calls write one `dqblk`, and any bytes are a valid one. Linux has the first from 5.14 on.
        let quota = unsafe {
            let by_device = |device: &CString, to| libc::quotactl(command, device.as_ptr(), id.cast_signed(), to) == 0;
            let is_read = libc::syscall(libc::SYS_quotactl_fd, self.file.as_raw_fd(), command, id, &raw mut quota) == 0
                || self.device.as_ref().is_some_and(|device| by_device(device, quota.as_mut_ptr().cast()));
            is_read.then(|| quota.assume_init())?
        };
        let blocks = [quota.dqb_bsoftlimit, quota.dqb_bhardlimit].into_iter().filter(|&blocks| blocks > 0).min()?;
        Some(blocks.saturating_mul(QUOTA_BLOCK_BYTES).saturating_sub(quota.dqb_curspace))
    }
}

fn device_of(file: &File) -> Option<CString> {
    let device = file.metadata().ok()?.dev();
    let numbers = format!("{}:{}", libc::major(device), libc::minor(device));
    let mount = Process::myself().ok()?.mountinfo().ok()?.into_iter().find(|mount| mount.majmin == numbers)?;
    CString::new(mount.mount_source?).ok()
}
