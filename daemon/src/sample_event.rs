//! Opens the perf event that samples one thread. The recorder does so itself where the kernel allows it, and otherwise
//! asks the helper.

#![allow(unsafe_code)]

use crate::{
    arch::{BREAKPOINT_BYTES, SAMPLED_REGISTERS_MASK},
    protocol::SampleEvent,
};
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
        let (type_, config) = (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK.into());
        self.open_as(perf_event_attr { type_, config, ..perf_event_attr::default() }, in_kernel_too)
    }

    /// The event counts how often the thread runs the instruction at `address`, and `period` is in that unit. A hardware
    /// breakpoint changes no code, sends no signal, and goes with its descriptor. A thread can have only a few.
    pub fn open_breakpoint(&self, address: u64) -> io::Result<OwnedFd> {
        let (type_, bp_type) = (PERF_TYPE_BREAKPOINT, HW_BREAKPOINT_X);
        let mut event = perf_event_attr { type_, bp_type, ..perf_event_attr::default() };
        (event.bp_addr, event.bp_len) = (address, BREAKPOINT_BYTES);
        self.open_as(event, false)
    }

    fn open_as(&self, kind: perf_event_attr, in_kernel_too: bool) -> io::Result<OwnedFd> {
        let mut event = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            sample_type: (PERF_SAMPLE_TIME | PERF_SAMPLE_READ | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: SAMPLED_REGISTERS_MASK,
            sample_stack_user: self.stack_bytes.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..kind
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

    /// Makes the event stop after its next sample. It fails only if the thread has ended.
    pub fn stop_after_next(event: BorrowedFd<'_>) {
        // SAFETY: the request takes no pointer.
        unsafe { ioctls::REFRESH(event.as_raw_fd(), 1) };
    }

    /// Starts a new period of this many nanoseconds. It fails only if the thread has ended.
    pub fn set_period(event: BorrowedFd<'_>, period: u64) {
        // SAFETY: the kernel reads one word at the address.
        unsafe { ioctls::PERIOD(event.as_raw_fd(), (&raw const period) as u64) };
    }
}
