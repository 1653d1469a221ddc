//! Waits between a process and its GPUs: the host waits for kernels and copies, and a GPU for their launches.

mod launches;
mod occupancy;

pub use occupancy::DeviceUse;

use super::wait::{Cause, Found, Kind, Site};
use crate::trace::{ALWAYS, Call, GpuCall, GpuRole, GpuWork, NONE, Operation, Span, Trace, Visit};
use launches::{Launches, MAX_LATENCY};
use occupancy::Occupancy;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// By the GPU's clock, work may end this many nanoseconds after the call that has waited for it.
const MAX_SKEW: i64 = 20_000;

/// A kernel or a copy, for the viewer and the exports.
#[derive(Clone, Copy)]
pub struct Executed {
    pub location: u32,
    pub visit: Visit,
    /// `None` for a kernel.
    pub bytes: Option<u64>,
    /// The location and the start of the call that has launched it.
    pub launch: Option<(u32, i64)>,
}

#[derive(Clone)]
struct Device {
    /// The end of all its work so far, and the stream that has the last of it.
    idle_since: i64,
    last_stream: Option<u32>,
}

pub struct Gpus<'a> {
    trace: &'a Trace,
    working_time: Span,
    /// The index of the process's first device among all.
    first_device: usize,
    devices: Vec<Device>,
    /// By location: the end of the latest work, as the cause of a wait for it.
    streams: BTreeMap<u32, Cause>,
    /// The thread that has launched last. `None` if the archive has only the GPU's side.
    host: Option<u32>,
    launches: Launches,
    /// The calls that wait for a GPU now, each with the work that ends nearest to its return.
    waiting: Vec<(Operation<GpuCall>, Option<Cause>)>,
    is_past_working_time: bool,
    threads_in_mpi: FxHashSet<u32>,
    occupancy: Occupancy,
    /// Collects the selected work, if it is not `None`.
    pub executed: Option<Vec<Executed>>,
}

impl<'a> Gpus<'a> {
    /// `None` for a process that has none.
    pub fn of(trace: &'a Trace, process: u32, working_time: Span) -> Option<Self> {
        let all = &trace.definitions.devices;
        let [first_device, end] = [0, 1].map(|more| all.partition_point(|device| device.process < process + more));
        let mut locations = trace.definitions.processes[process as usize].locations.clone();
        (first_device < end).then(|| Self {
            trace,
            working_time,
            first_device,
            devices: vec![Device { idle_since: working_time.0, last_stream: None }; end - first_device],
            streams: BTreeMap::new(),
            host: locations.find(|&location| !trace.is_stream(location)),
            launches: Launches::default(),
            waiting: vec![],
            is_past_working_time: false,
            threads_in_mpi: FxHashSet::default(),
            occupancy: Occupancy::new(end - first_device, working_time),
            executed: None,
        })
    }

    /// From `time` on, a thread of the process is in the call path `path`.
    pub fn step(&mut self, location: u32, time: i64, path: u32) {
        let is_in_mpi = self.trace.mpi_call(path).is_some();
        let has_changed =
            if is_in_mpi { self.threads_in_mpi.insert(location) } else { self.threads_in_mpi.remove(&location) };
        if has_changed {
            self.occupancy.enter_or_leave_mpi(time, is_in_mpi);
        }
    }

    /// Takes the calls and the work that began before `end`.
    pub fn add(
        &mut self,
        found: &mut Found,
        mut calls: Vec<Operation<GpuCall>>,
        mut work: Vec<Operation<GpuWork>>,
        end: i64,
    ) {
        calls.sort_by_key(|call| (call.posted.start, call.location, call.number));
        work.sort_by_key(|work| (work.posted.start, work.location, work.number));
        let mut calls = calls.into_iter().peekable();
        for work in work {
            while let Some(call) = calls.next_if(|call| call.posted.start <= work.posted.start) {
                self.call(found, call);
            }
            self.advance(found, work.posted.start);
            self.work(found, &work);
        }
        calls.for_each(|call| self.call(found, call));
        self.advance(found, end);
        self.occupancy.advance(end);
    }

    pub fn finish(self) -> Vec<DeviceUse> {
        self.occupancy.devices
    }

    /// Ends the waits that nothing from `time` on can be the cause of.
    fn advance(&mut self, found: &mut Found, time: i64) {
        for (call, cause) in self.waiting.extract_if(.., |(call, _)| call.posted.end < time) {
            cause.into_iter().for_each(|cause| wait_for_work(found, &call, call.posted.start, cause));
        }
        if self.working_time.1 < time && !std::mem::replace(&mut self.is_past_working_time, true) {
            let end = self.working_time.1;
            for Device { idle_since, last_stream } in self.devices.iter_mut().filter(|it| it.idle_since < end) {
                let Some((stream, location)) = last_stream.zip(self.host) else { continue };
                idle(found, Kind::IdleGpu, stream, Cause { arrival: end, location, path: NONE }, (*idle_since, end));
                *idle_since = end;
                self.streams.entry(stream).and_modify(|last| last.arrival = end);
            }
        }
    }

    fn call(&mut self, found: &mut Found, call: Operation<GpuCall>) {
        self.advance(found, call.posted.start);
        if call.what.role.waits() {
            let cause = self.streams.values().fold(None, |best, &work| nearer(&call.posted, best, work));
            self.waiting.push((call.clone(), cause));
        }
        if call.what.role != GpuRole::Synchronise {
            self.host = Some(call.location);
            self.launches.add(call);
        }
    }

    fn device_of(&self, stream: u32) -> usize {
        self.trace.definitions.locations[stream as usize].device.map_or(0, |at| at as usize - self.first_device)
    }

    fn work(&mut self, found: &mut Found, work: &Operation<GpuWork>) {
        let (&Operation { location, posted: Call { start, end, path, .. }, .. }, device) =
            (work, self.device_of(work.location));
        let was_idle = |device: &Device| device.idle_since < start - MAX_LATENCY;
        if self.devices.iter().all(was_idle) {
            self.launches.drop_unused(start);
        }
        let (idle_since, was_idle) = (self.devices[device].idle_since, was_idle(&self.devices[device]));
        let (launch, done) = (self.launches.take(work, was_idle), Cause { arrival: end, location, path });
        let launched = match &launch {
            Some(call) => Some(self.launched(found, call, work, idle_since)),
            None if was_idle && self.waiting.is_empty() => {
                self.host.map(|location| Cause { arrival: start, location, path: NONE })
            }
            None => None,
        };
        self.before_work(found, work, launched);
        self.waiting.iter_mut().for_each(|(call, best)| *best = nearer(&call.posted, *best, done));
        self.streams.insert(location, done);
        if end >= idle_since {
            self.devices[device] = Device { idle_since: end, last_stream: Some(location) };
        }

        let filter = &self.trace.filter;
        self.occupancy.add_work(device, work, filter);
        if let Some(executed) = self.executed.as_mut().filter(|_| self.trace.is_selected(location)) {
            let launch = launch.map(|call| (call.location, call.posted.start)).filter(|it| filter.has_time(it.1));
            let (visit, bytes) = (Visit { start, end, path }, work.what.copy.map(|(_, bytes)| bytes));
            executed.extend(filter.has_time(start).then_some(Executed { location, visit, bytes, launch }));
        }
    }

    /// Returns when a call has handed its work over. If it then waits for that, it gets its wait.
    fn launched(
        &mut self,
        found: &mut Found,
        call: &Operation<GpuCall>,
        work: &Operation<GpuWork>,
        idle_since: i64,
    ) -> Cause {
        let (Call { start, end, path, .. }, own) = (call.posted.clone(), &work.posted);
        // An asynchronous call blocks too if the runtime decides so, as for a copy to pageable memory.
        let blocks = own.start < end && (call.what.role.waits() || own.end <= end);
        let arrival = if blocks && start < idle_since { start } else { end.min(own.start) };
        if blocks {
            self.waiting.retain(|(other, _)| (other.location, other.number) != (call.location, call.number));
            wait_for_work(found, call, arrival, Cause { arrival: own.end, location: work.location, path: own.path });
        }
        Cause { arrival, location: call.location, path }
    }

    /// A stream waits for its launch, and then for the work on another stream that ends last before its own begins.
    fn before_work(&self, found: &mut Found, work: &Operation<GpuWork>, launched: Option<Cause>) {
        let (stream, device) = (work.location, self.device_of(work.location));
        let mut since = self.streams.get(&stream).map_or(ALWAYS.0, |last| last.arrival).max(self.working_time.0);
        if let Some(cause) = launched.filter(|cause| cause.arrival > since) {
            let idle_since = self.devices[device].idle_since.clamp(since, cause.arrival);
            idle(found, Kind::IdleStream, stream, cause, (since, idle_since));
            idle(found, Kind::IdleGpu, stream, cause, (idle_since, cause.arrival));
            since = cause.arrival;
        }
        let ended = self.streams.values().filter(|other| other.arrival <= work.posted.start);
        if let Some(&cause) = ended.filter(|other| self.device_of(other.location) == device).max() {
            idle(found, Kind::IdleStream, stream, cause, (since, cause.arrival));
        }
    }
}

fn idle(found: &mut Found, kind: Kind, location: u32, cause: Cause, span: Span) {
    found.add_span(kind, Site { location, call: &Call::NONE }, cause, span);
}

fn wait_for_work(found: &mut Found, call: &Operation<GpuCall>, since: i64, work: Cause) {
    let arrival = work.arrival.min(call.posted.end);
    found.add_span(Kind::Gpu, Site::posting(call), Cause { arrival, ..work }, (since, arrival));
}

/// A call does not say which stream it waits for, but it returns as soon as that is done.
fn nearer(call: &Call, best: Option<Cause>, work: Cause) -> Option<Cause> {
    let is_during = call.start < work.arrival && work.arrival <= call.end + MAX_SKEW;
    best.into_iter().chain(is_during.then_some(work)).min_by_key(|work| (work.arrival - call.end).abs())
}
