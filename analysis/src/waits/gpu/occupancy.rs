//! Sums up how long a process's GPUs are busy, and what else goes on meanwhile.

use crate::trace::{Filter, GpuWork, Operation, Span, overlap};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Copies {
    pub count: u64,
    pub bytes: u64,
    pub time: i64,
}

/// In nanoseconds. All but `copies` are within the process's working time, which is `span`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeviceUse {
    pub span: Span,
    /// The times in which any kernel runs, any copy, and both.
    pub computing: i64,
    pub copying: i64,
    pub both: i64,
    /// The time in which any thread of the process is in MPI, and the part of that in which the GPU is busy.
    pub in_mpi: i64,
    pub busy_in_mpi: i64,
    /// By location.
    pub busy_streams: BTreeMap<u32, i64>,
    /// Indexed by `Direction`.
    pub copies: [Copies; 2],
}

/// The first two have the index of a device.
#[derive(Clone, Copy)]
enum Activity {
    Kernel(usize),
    Copy(usize),
    Mpi,
}

pub struct Occupancy {
    pub devices: Vec<DeviceUse>,
    /// For each device, the kernels and the copies that run at `now`.
    running: Vec<[i32; 2]>,
    threads_in_mpi: i32,
    now: i64,
    /// The later times at which the number of an activity changes.
    changes: Vec<(i64, Activity, i32)>,
}

impl Occupancy {
    pub fn new(devices: usize, span: Span) -> Self {
        let (running, devices) = (vec![[0; 2]; devices], vec![DeviceUse { span, ..DeviceUse::default() }; devices]);
        Self { devices, running, threads_in_mpi: 0, now: span.0, changes: vec![] }
    }

    pub fn add_work(&mut self, device: usize, work: &Operation<GpuWork>, filter: &Filter) {
        let (own, span) = (&mut self.devices[device], (work.posted.start, work.posted.end));
        *own.busy_streams.entry(work.location).or_default() += overlap(span, own.span);
        if let Some(((direction, bytes), (start, end))) = work.what.copy.zip(filter.clip(span)) {
            let share = if (start, end) == span { 1.0 } else { (end - start) as f64 / (span.1 - span.0) as f64 };
            let sum = &mut own.copies[direction as usize];
            (sum.count, sum.time) = (sum.count + 1, sum.time.saturating_add(end - start));
            sum.bytes = sum.bytes.saturating_add((share * bytes as f64) as u64);
        }
        let activity = if work.what.copy.is_some() { Activity::Copy(device) } else { Activity::Kernel(device) };
        self.changes.extend([(span.0, activity, 1), (span.1, activity, -1)]);
    }

    pub fn enter_or_leave_mpi(&mut self, time: i64, enters: bool) {
        self.changes.push((time, Activity::Mpi, if enters { 1 } else { -1 }));
    }

    /// All changes before `end` have been added.
    pub fn advance(&mut self, end: i64) {
        self.changes.sort_by_key(|change| change.0);
        let later = self.changes.split_off(self.changes.partition_point(|change| change.0 < end));
        for (time, activity, change) in std::mem::replace(&mut self.changes, later) {
            self.count_until(time);
            match activity {
                Activity::Kernel(device) => self.running[device][0] += change,
                Activity::Copy(device) => self.running[device][1] += change,
                Activity::Mpi => self.threads_in_mpi += change,
            }
        }
        self.count_until(end);
    }

    fn count_until(&mut self, time: i64) {
        let (since, is_in_mpi) = (std::mem::replace(&mut self.now, time), self.threads_in_mpi > 0);
        for (own, running) in self.devices.iter_mut().zip(&self.running) {
            let (length, [computes, copies]) = (overlap((since, time), own.span), running.map(|count| count > 0));
            let during = |holds: bool| if holds { length } else { 0 };
            own.computing += during(computes);
            own.copying += during(copies);
            own.both += during(computes && copies);
            own.in_mpi += during(is_in_mpi);
            own.busy_in_mpi += during(is_in_mpi && (computes || copies));
        }
    }
}
