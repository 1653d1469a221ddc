//! Opens the perf event that samples one thread. The recorder does so itself where the kernel allows it, and otherwise
//! asks the helper.

#![allow(unsafe_code)]

use crate::{arch::SAMPLED_REGISTERS_MASK, protocol::SampleEvent};
use perf_event_open_sys::{bindings::*, ioctls, perf_event_open};
use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

impl SampleEvent {
    /// A sample has the time, the thread's CPU time, and its registers and stack in user space: nothing of the kernel's,
    /// even if it is taken there. Children do not inherit the event, and the kernel removes it when the thread starts a
    /// privileged program.
    pub fn open(&self, in_kernel_too: bool) -> io::Result<OwnedFd> {
        let mut event = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            size: size_of::<perf_event_attr>() as u32,
            config: PERF_COUNT_SW_TASK_CLOCK.into(),
            sample_type: (PERF_SAMPLE_TIME | PERF_SAMPLE_READ | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: SAMPLED_REGISTERS_MASK,
            sample_stack_user: self.stack_bytes.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..perf_event_attr::default()
        };
        event.sample_period = self.period;
        event.wakeup_events = self.wakes_reader.into();
        event.set_use_clockid(1);
        // The reader learns from these records when code has been mapped.
        event.set_mmap(1);
        event.set_exclude_hv(1);
        event.set_exclude_kernel((!in_kernel_too).into());
        // SAFETY: the kernel only reads the attributes, and a new descriptor has no other owner.
        unsafe {
            match perf_event_open(&raw mut event, self.tid, -1, -1, PERF_FLAG_FD_CLOEXEC.into()) {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
            }
        }
    }

    /// Starts a new period of this many nanoseconds. It fails only if the thread has ended.
    pub fn set_period(event: BorrowedFd<'_>, period: u64) {
        // SAFETY: the kernel reads one word at the address.
        unsafe { ioctls::PERIOD(event.as_raw_fd(), (&raw const period) as u64) };
    }
}
