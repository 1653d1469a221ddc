//! The clock on which all times in a spool are measured.

use nix::time::{ClockId, clock_gettime};
use std::time::{Duration, SystemTime};

/// Nanoseconds on the clock that the probes use.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The probes' clock and the wall clock at the same moment, both in nanoseconds. Of several readings, this takes the
/// one that was interrupted least.
pub fn now_with_date() -> (u64, u64) {
    let read = |_| (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64, now());
    let (before, date, after) = (0..5).map(read).min_by_key(|(before, _, after)| after - before).unwrap_or_default();
    (before.midpoint(after), date)
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}
