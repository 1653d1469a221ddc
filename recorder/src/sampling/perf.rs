//! Takes a running thread's samples from a perf event.

use super::snapshot::{Delivery, Snapshot};
use crate::{
    arch::{READ_SHARED, WRITE_SHARED},
    clock::now,
    helper::Helper,
    limits,
    shared_memory::SharedMemory,
};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_RECORD_LOST, PERF_RECORD_MMAP, PERF_RECORD_SAMPLE, PERF_SAMPLE_REGS_ABI_64, perf_event_mmap_page,
};
use rtrace_daemon::protocol::{Registers, Request, SampleEvent, sampled_registers};
use rustix::param::page_size;
use std::{
    fs::File,
    io::Read,
    mem::offset_of,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};
use zerocopy::FromBytes;

/// A sample's record starts with the smaller size, and grows if the stack turns out deeper. The kernel allows just below
/// the larger one. All but `RECORD_OVERHEAD` of a record is the copy of the stack.
const MIN_RECORD_BYTES: u64 = 4 << 10;
const MAX_RECORD_BYTES: u64 = 64 << 10;
const RECORD_OVERHEAD: u64 = 256;
/// A ring has room for the samples of this many nanoseconds, in case the recorder is late.
const RING_NANOSECONDS: u64 = 120_000_000;
/// The period changes after this many samples, so that it cannot stay in step with a loop.
const SAMPLES_PER_PERIOD: u32 = 16;
const ONE_SAMPLE_BYTES: u64 = 32 << 10;
const ONE_SAMPLE_PERIOD: u64 = 100_000;

/// Who can open a perf event on the job's threads.
#[derive(Clone)]
pub enum PerfAccess {
    /// The recorder can, and it gets samples in the kernel too.
    Full,
    Helper(Helper),
    /// The recorder can, but only for the time in user space: `perf_event_paranoid` is 2.
    UserSpace,
}

impl PerfAccess {
    /// The error says why the kernel refuses perf events.
    pub fn find(helper: Option<&Helper>) -> std::io::Result<Self> {
        let own = SampleEvent { tid: 0, period: u32::MAX.into(), stack_bytes: 8, wakes_reader: false };
        match (own.open(true), helper) {
            (Ok(_), _) => Ok(Self::Full),
            (Err(_), Some(helper)) => Ok(Self::Helper(helper.clone())),
            (Err(_), None) => own.open(false).map(|_| Self::UserSpace),
        }
    }

    /// `None` if the thread has ended, or may no longer be traced.
    fn open(&self, event: SampleEvent) -> Result<Option<OwnedFd>> {
        if let Self::Helper(helper) = self {
            return Ok(helper.exchange(&Request::Sample(event), &[])?.1.pop());
        }
        match event.open(matches!(self, Self::Full)) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EACCES)) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

/// What a thread's earlier samples have turned out to need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Needs {
    record_bytes: u64,
    /// A sample must be handled at once, because that takes reading memory which soon changes.
    pub promptness: bool,
}

impl Needs {
    /// For a stack of this depth. What even the largest copy lacks is read from the live process.
    pub fn new(stack_bytes: u64, promptness: bool) -> Self {
        let wanted = stack_bytes.saturating_add(RECORD_OVERHEAD);
        let record_bytes = wanted.clamp(MIN_RECORD_BYTES, MAX_RECORD_BYTES).next_power_of_two();
        Self { record_bytes, promptness: promptness || wanted > record_bytes }
    }

    pub fn with(self, other: Self) -> Self {
        Self {
            record_bytes: self.record_bytes.max(other.record_bytes),
            promptness: self.promptness || other.promptness,
        }
    }
}

pub struct PerfRing {
    event: File,
    memory: SharedMemory,
    ring_bytes: usize,
    pub needs: Needs,
    sees_kernel: bool,
    /// The period that the user asked for, and the one in use.
    mean_period: u64,
    period: u64,
    samples_in_period: u32,
    /// The event's count, which is the thread's CPU time, at the last sample.
    cpu_time: u64,
    has_lost_samples: bool,
    /// A record that wraps around the ring's end.
    joined: Vec<u8>,
}

/// The start of a sample's record. The stack's bytes follow, and then the number of those that are valid.
#[derive(FromBytes)]
#[repr(C)]
struct SampleHead {
    header: u64,
    time: u64,
    cpu_time: u64,
    abi: u64,
    registers: Registers,
    stack_bytes: u64,
}

impl PerfRing {
    pub fn open(access: &PerfAccess, tid: u32, mean_period: u64, needs: Needs) -> Result<Option<Self>> {
        let (period, stack_bytes) = (jittered(mean_period), (needs.record_bytes - RECORD_OVERHEAD) as u16);
        let wanted = SampleEvent { tid: tid.cast_signed(), period, stack_bytes, wakes_reader: needs.promptness };
        let Some(event) = access.open(wanted).context("cannot open a perf event")? else { return Ok(None) };
        let records = ((RING_NANOSECONDS / mean_period) as usize).next_power_of_two().max(4);
        let sees_kernel = !matches!(access, PerfAccess::UserSpace);
        Ok(Some(Self { sees_kernel, mean_period, period, ..Self::map(event, needs, records)? }))
    }

    /// A ring for the next sample alone, with a copy of the stack. `None` if the thread has ended.
    pub fn for_one_sample(access: &PerfAccess, tid: u32) -> Result<Option<Self>> {
        let needs = Needs { record_bytes: ONE_SAMPLE_BYTES, promptness: true };
        let stack_bytes = (needs.record_bytes - RECORD_OVERHEAD) as u16;
        let wanted = SampleEvent {
            tid: tid.cast_signed(),
            period: jittered(ONE_SAMPLE_PERIOD),
            stack_bytes,
            wakes_reader: true,
        };
        access.open(wanted)?.map(|event| Self::map(event, needs, 2).inspect(Self::stop_after_next)).transpose()
    }

    /// A ring for one sample without a stack, when the thread runs the instruction at `address` for the nth time.
    pub fn for_breakpoint(tid: u32, address: u64, nth: u64) -> Result<Self> {
        let wanted = SampleEvent { tid: tid.cast_signed(), period: nth, stack_bytes: 8, wakes_reader: false };
        let needs = Needs { record_bytes: MIN_RECORD_BYTES, promptness: false };
        Self::map(wanted.open_breakpoint(address)?, needs, 2).inspect(Self::stop_after_next)
    }

    fn stop_after_next(&self) {
        SampleEvent::stop_after_next(self.descriptor());
    }

    /// The nanoseconds of CPU time, or the hits of the breakpoint, so far.
    pub fn count(&self) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        (&self.event).read_exact(&mut bytes).map_or(0, |()| u64::from_ne_bytes(bytes))
    }

    /// `records` is a power of two.
    fn map(event: OwnedFd, needs: Needs, records: usize) -> Result<Self> {
        let event = limits::spare_descriptor(File::from(event))?;
        let record_bytes = needs.record_bytes as usize;
        // A user may lock only about half a megabyte for each processor, beyond `ulimit -l`.
        let mut sizes = (1..=records.ilog2()).rev().map(|exponent| record_bytes << exponent);
        let map = |bytes| Some((SharedMemory::map(&event, page_size() + bytes, 0).ok()?, bytes));
        let (memory, ring_bytes) =
            sizes.find_map(map).context("no memory can be locked for them; raise `ulimit -l`")?;
        Ok(Self {
            event,
            memory,
            ring_bytes,
            needs,
            sees_kernel: true,
            mean_period: 0,
            period: 0,
            samples_in_period: 0,
            cpu_time: 0,
            has_lost_samples: false,
            joined: vec![],
        })
    }

    /// Becomes readable at each sample, if the ring needs promptness.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    pub fn drain(&mut self, mut deliver: impl FnMut(Delivery<'_>)) {
        let [head_at, tail_at] =
            [offset_of!(perf_event_mmap_page, data_head), offset_of!(perf_event_mmap_page, data_tail)];
        let [head, mut tail] = [head_at, tail_at].map(|at| self.memory.u64_at(at).load(READ_SHARED));
        let mut joined = std::mem::take(&mut self.joined);
        while tail < head {
            let start = tail as usize % self.ring_bytes;
            let header = self.memory.u64_at(page_size() + start).load(READ_SHARED);
            let (kind, bytes) = (header as u32, ((header >> 48) as usize).clamp(size_of::<u64>(), self.ring_bytes));
            let mut record = self.memory.bytes(page_size() + start, bytes.min(self.ring_bytes - start));
            if record.len() < bytes {
                joined.clear();
                joined.extend_from_slice(record);
                joined.extend_from_slice(self.memory.bytes(page_size(), bytes - record.len()));
                record = &joined;
            }
            match kind {
                PERF_RECORD_SAMPLE => {
                    self.cpu_time = self.deliver_sample(record, &mut deliver).unwrap_or(self.cpu_time);
                    (self.has_lost_samples, self.samples_in_period) = (false, self.samples_in_period + 1);
                }
                PERF_RECORD_MMAP => deliver(Delivery::Mapped),
                PERF_RECORD_LOST => {
                    self.has_lost_samples = true;
                    deliver(Delivery::Lost(<[u64; 3]>::read_from_prefix(record).map_or(0, |([.., count], _)| count)));
                    deliver(Delivery::Mapped);
                }
                _ => {}
            }
            tail += bytes as u64;
            self.memory.u64_at(tail_at).store(tail, WRITE_SHARED);
        }
        self.joined = joined;
        if self.samples_in_period >= SAMPLES_PER_PERIOD {
            (self.period, self.samples_in_period) = (jittered(self.mean_period), 0);
            SampleEvent::set_period(self.event.as_fd(), self.period);
        }
    }

    /// Returns the thread's CPU time at the sample.
    fn deliver_sample(&self, record: &[u8], deliver: &mut impl FnMut(Delivery<'_>)) -> Option<u64> {
        let (head, rest) = SampleHead::read_from_prefix(record).ok()?;
        let (stack, valid) = rest.split_at_checked(head.stack_bytes as usize)?;
        let stack = stack.get(..u64::read_from_prefix(valid).ok()?.0 as usize)?;
        let registers =
            Some(sampled_registers(head.registers)).filter(|_| head.abi == u64::from(PERF_SAMPLE_REGS_ABI_64))?;
        // A change of the period has discarded a part of one period. Whole periods without a sample ended in the
        // kernel, or their samples were lost.
        let elapsed = head.cpu_time.saturating_sub(self.cpu_time);
        let usual = self.period + if self.samples_in_period == 0 { self.mean_period } else { 0 };
        let unsampled = if elapsed > usual + self.period / 2 { elapsed - usual } else { 0 };
        if unsampled > 0 && !self.sees_kernel && !self.has_lost_samples {
            deliver(Delivery::InKernel { time: head.time.saturating_sub(elapsed / 2), nanoseconds: unsampled });
        }
        let snapshot = Snapshot { time: head.time, registers: registers.map(Some), stack };
        deliver(Delivery::Sample(&snapshot, elapsed - unsampled));
        Some(head.cpu_time)
    }
}

/// Within a fifth of `period`. The clock's lowest digits are random enough.
pub fn jittered(period: u64) -> u64 {
    period - period / 5 + (now().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (2 * period / 5).max(1)
}
