//! Limits the spool's size so that the job's own files and the archive still fit on the file system.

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
/// A tenth of the space that was free at the start always stays free, but no more than this.
const MAX_RESERVE_BYTES: u64 = 1 << 30;
/// The free space is read again after this long, because others write to the file system too.
const MAX_AGE: Duration = Duration::from_millis(400);
const QUOTA_BLOCK_BYTES: u64 = 1024;

pub struct DiskSpace {
    file: File,
    device: Option<CString>,
    reserve: u64,
    archive_factor: u64,
    /// The last check: its time, the spool's length then, and the length that it allowed.
    checked: (Instant, u64, u64),
}

impl DiskSpace {
    /// No space is kept for the archive if the user has set `--max-size`, because the archive may go elsewhere.
    pub fn new(file: File, keeps_room_for_archive: bool) -> Self {
        let (device, archive_factor) = (device_of(&file), if keeps_room_for_archive { ARCHIVE_FACTOR } else { 0 });
        let mut space = Self { file, device, reserve: 0, archive_factor, checked: (Instant::now(), 0, 0) };
        space.reserve = (space.free_bytes() / 10).min(MAX_RESERVE_BYTES);
        space.check(0);
        space
    }

    /// The length that the spool may grow to, given its current length.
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

    /// A file system that reports no size, as some FUSE ones do, sets no limit. `statvfs` includes project quotas.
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

    /// A soft limit counts too, because it is enforced after a grace period.
    fn left_of_quota(&self, kind: i32, id: u32) -> Option<u64> {
        let (command, mut quota) = (libc::QCMD(libc::Q_GETQUOTA, kind), MaybeUninit::<libc::dqblk>::zeroed());
        // SAFETY: both calls write one `dqblk`, for which any bytes are valid. `quotactl_fd` needs Linux 5.14.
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
