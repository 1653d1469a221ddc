//! The checks on a request that need no knowledge of the job. The others are in `session` and `stops::attach`.
//!
//! Cookies, times, plans and the process ids in settings need no check. They go into the recording's own maps, and the
//! probes, whose accesses the kernel's verifier has bounded, apply them only to the member of the job that hit a probe.

use crate::protocol::{Opening, Request, Site};
use anyhow::{Result, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::{fs::File, os::unix::fs::FileExt};

pub const MALFORMED: &str = "the request is malformed";

pub fn check_opening(opening: &Opening, descriptors: usize) -> Result<()> {
    ensure!(descriptors == 0, "{MALFORMED}: it has {descriptors} descriptors");
    let is_ring = |bytes: u32| bytes.is_power_of_two() && bytes as usize >= rustix::param::page_size();
    ensure!(opening.ring_bytes.is_none_or(is_ring), "{MALFORMED}: a buffer is a power of two, of a page or more");
    Ok(())
}

pub fn check_request(request: &Request, descriptors: usize) -> Result<()> {
    let (expected, id) = match *request {
        Request::Attach { .. } => (descriptors.max(1), None),
        Request::Link { pid, .. } => (1, pid),
        Request::Sample(event) => (0, Some(event.tid)),
        Request::Release { last, .. } => (0, last),
        Request::Suspend { pid: id } | Request::Redirect { tid: id, .. } => (0, Some(id)),
        _ => (0, None),
    };
    ensure!(descriptors == expected, "{MALFORMED}: it has {descriptors} descriptors");
    // To the kernel, 0 and -1 mean all processes, or the helper itself.
    ensure!(id.is_none_or(|id| id > 0), "{MALFORMED}: an id is not positive");
    Ok(())
}

pub fn check_sites(file: &File, sites: &[Site]) -> Result<()> {
    let (flags, metadata) = (OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?), file.metadata()?);
    ensure!(!flags.intersects(OFlag::O_PATH | OFlag::O_WRONLY), "{MALFORMED}: its file is not readable");
    ensure!(metadata.is_file(), "{MALFORMED}: its file is not a regular file");
    ensure!(sites.iter().all(|site| site.file_offset < metadata.len()), "a probe lies beyond the end of its file");
    ensure!(
        sites.iter().all(|site| site.semaphore % 2 == 0 && site.semaphore < metadata.len().min(1 << 32)),
        "a USDT semaphore is misaligned, or lies beyond the end of its file"
    );
    Ok(())
}

/// Makes sure that a semaphore's offset does not name other data. The kernel increments a semaphore as soon as its file
/// is mapped, even in a setuid program whose probes are removed before it runs. The kernel does not decrement a value
/// that is negative or zero, so only a value that starts at zero is sure to be restored.
pub fn check_semaphores(file: &File, sites: &[Site]) -> Result<()> {
    for site in sites.iter().filter(|site| site.semaphore != 0) {
        let mut value = [0; 2];
        file.read_exact_at(&mut value, site.semaphore)?;
        ensure!(value == [0; 2], "a USDT semaphore is not zero in its file, and so is no semaphore");
    }
    Ok(())
}
