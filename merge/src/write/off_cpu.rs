//! Writes the times that a thread spent off its processor, as regions inside whatever it was doing.

use super::{
    code::{CodeRefs, Metric},
    names::Attribute,
};
use anyhow::Result;
use rtrace_otf2::{Events, Type};
use rtrace_probes::{Records, layout::OffCpuInterval};
use rtrace_spool::{Frame, Spool, ThreadId};
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked,
    Woken,
    Preempted,
}

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    state: State,
    /// The processors before and after, if the thread runs at the end.
    cpus: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub preempted: u64,
    pub migrations: u64,
}

pub struct OffCpuIntervals<'a> {
    spool: &'a Spool,
    refs: &'a CodeRefs,
    frames: std::slice::Iter<'a, Frame>,
    stretches: VecDeque<Stretch>,
    /// The first of them has been entered.
    is_open: bool,
    cpu: Option<u32>,
    pub totals: Totals,
}

impl<'a> OffCpuIntervals<'a> {
    pub fn new(spool: &'a Spool, refs: &'a CodeRefs, thread: ThreadId) -> Self {
        let (stretches, is_open, cpu, totals) = Default::default();
        Self { spool, refs, frames: spool.off_cpu_intervals(thread).iter(), stretches, is_open, cpu, totals }
    }

    /// The time of the next event.
    pub fn due(&mut self) -> Result<Option<u64>> {
        while self.stretches.is_empty() {
            let (Some(&frame), mut payload) = (self.frames.next(), vec![]) else { return Ok(None) };
            self.spool.read(frame, &mut payload)?;
            for record in Records(&payload) {
                let (OffCpuInterval { since, runnable, from_cpu, to_cpu }, end) =
                    (record.read_padded(), record.header.time);
                let state = if runnable == since { State::Preempted } else { State::Woken };
                let blocked = Stretch { start: since, end: runnable.min(end), state: State::Blocked, cpus: None };
                self.stretches.extend((state == State::Woken).then_some(blocked));
                self.stretches.push_back(Stretch {
                    start: runnable.min(end),
                    end,
                    state,
                    cpus: Some((from_cpu, to_cpu)),
                });
            }
        }
        Ok(self.stretches.front().map(|next| if self.is_open { next.end } else { next.start }))
    }

    /// Writes the event that is due, at `time`.
    pub fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Some(&Stretch { start, end, state, cpus }) = self.stretches.front() else { return Ok(()) };
        if !self.is_open && start < end {
            self.is_open = true;
            return Ok(events.enter(time, self.refs.off_cpu_intervals[state as usize])?);
        }
        let origin = cpus.filter(|(from, to)| from != to).map(|(from, _)| from);
        self.totals.migrations += u64::from(origin.is_some());

        if let Some(origin) = origin.filter(|_| self.is_open) {
            events.attribute(Attribute::MigratedFrom.into(), origin.into())?;
        }
        self.interrupt(events, time)?;
        self.stretches.pop_front();
        if let Some((_, cpu)) = cpus.filter(|&(_, cpu)| self.cpu.replace(cpu) != Some(cpu)) {
            events.metric(time, self.refs.metric(&Metric::Cpu), Type::UINT64, [cpu.into()].into_iter())?;
        }
        Ok(())
    }

    /// Makes way for an event that the thread has no part in, such as the end of its team. The stretch goes on after it.
    /// Returns whether one was open.
    pub fn interrupt(&mut self, events: &mut Events<'_>, time: u64) -> Result<bool> {
        let Some(stretch) = self.stretches.front_mut().filter(|_| std::mem::take(&mut self.is_open)) else {
            return Ok(false);
        };
        let length = time.saturating_sub(std::mem::replace(&mut stretch.start, time));
        self.totals.preempted += if stretch.state == State::Preempted { length } else { 0 };
        events.leave(time, self.refs.off_cpu_intervals[stretch.state as usize])?;
        Ok(true)
    }
}
