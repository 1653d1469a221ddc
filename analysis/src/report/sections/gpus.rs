//! How busy each GPU and stream is, and what its time goes to.

use crate::{
    analysis::Analysis,
    report::Place,
    trace::{Direction, NONE, PathTotal, Role, Trace},
    units::{longest_first, ratio, seconds},
    waits::DeviceUse,
};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct GpuFigures {
    /// Ordered by rank. A GPU that several processes share has an entry for each.
    pub devices: Vec<DeviceFigures>,
    /// Summed over all streams.
    pub kernels: Vec<KernelFigures>,
}

/// The times and shares are within the process's working time, which takes `seconds`.
#[derive(Serialize)]
pub struct DeviceFigures {
    pub rank: u32,
    pub name: String,
    pub seconds: f64,
    pub busy_share: f64,
    pub idle_share: f64,
    /// The times in which any kernel runs, in which any copy does, and in which copies run but no kernel.
    pub kernel_seconds: f64,
    pub copy_seconds: f64,
    pub copy_only_seconds: f64,
    /// The time in which the process is in MPI calls, and the part of that in which the GPU is busy.
    pub mpi_seconds: f64,
    pub busy_in_mpi_seconds: f64,
    pub streams: Vec<StreamFigures>,
    pub to_device: CopyFigures,
    pub from_device: CopyFigures,
}

#[derive(Serialize)]
pub struct StreamFigures {
    /// Its index among the locations of its process, as in a root cause.
    pub thread: u32,
    pub name: String,
    pub busy_share: f64,
    pub idle_share: f64,
}

#[derive(Serialize)]
pub struct CopyFigures {
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub bytes_per_second: f64,
}

#[derive(Serialize)]
pub struct KernelFigures {
    pub name: String,
    pub calls: u64,
    pub seconds: f64,
    pub longest_call: Place,
}

pub fn compute(Analysis { trace, matched, .. }: &Analysis) -> Option<GpuFigures> {
    let all = (0..).zip(&trace.definitions.devices).zip(&matched.devices);
    let selected = all.filter(|((_, device), _)| trace.filter.has_process(device.process));
    let devices: Vec<_> = selected.map(|((number, _), sums)| device(trace, number, sums)).collect();
    (!devices.is_empty()).then(|| GpuFigures { devices, kernels: kernels(trace) })
}

fn device(trace: &Trace, number: u32, sums: &DeviceUse) -> DeviceFigures {
    let (definitions, length) = (&trace.definitions, seconds((sums.span.1 - sums.span.0).max(0)));
    let (device, share) = (&definitions.devices[number as usize], |time: i64| ratio(seconds(time), length));
    let locations = definitions.processes[device.process as usize].locations.clone();
    let streams = locations.filter(|&at| definitions.locations[at as usize].device == Some(number)).map(|at| {
        let busy_share = share(sums.busy_streams.get(&at).copied().unwrap_or(0));
        let name = definitions.locations[at as usize].name.clone();
        StreamFigures { thread: trace.thread(at), name, busy_share, idle_share: 1.0 - busy_share }
    });
    let [to_device, from_device] = Direction::ALL.map(|direction| {
        let (sum, seconds) = (sums.copies[direction as usize], seconds(sums.copies[direction as usize].time));
        CopyFigures { count: sum.count, bytes: sum.bytes, seconds, bytes_per_second: ratio(sum.bytes as f64, seconds) }
    });
    let busy_share = share(sums.computing + (sums.copying - sums.both));
    DeviceFigures {
        rank: device.process,
        name: device.name.clone(),
        seconds: length,
        busy_share,
        idle_share: 1.0 - busy_share,
        kernel_seconds: seconds(sums.computing),
        copy_seconds: seconds(sums.copying),
        copy_only_seconds: seconds(sums.copying - sums.both),
        mpi_seconds: seconds(sums.in_mpi),
        busy_in_mpi_seconds: seconds(sums.busy_in_mpi),
        streams: streams.collect(),
        to_device,
        from_device,
    }
}

fn kernels(trace: &Trace) -> Vec<KernelFigures> {
    let is_kernel =
        |total: &&PathTotal| trace.paths.get(total.path).parent == NONE && trace.role(total.path) != Role::Copy;
    let length = |place: &Place| place.end_seconds - place.start_seconds;
    let mut by_name = IndexMap::<&str, KernelFigures>::new();
    for (location, summary) in trace.selected().filter(|&(location, _)| trace.is_stream(location)) {
        for total in summary.totals.iter().filter(is_kernel) {
            let (name, longest_call) =
                (&trace.region(total.path).name, Place::new(trace, Some(location), total.longest));
            let blank = || KernelFigures { name: name.clone(), calls: 0, seconds: 0.0, longest_call };
            let sum = by_name.entry(name).or_insert_with(blank);
            (sum.calls, sum.seconds) = (sum.calls + total.calls, sum.seconds + seconds(total.inclusive));
            if length(&longest_call) > length(&sum.longest_call) {
                sum.longest_call = longest_call;
            }
        }
    }
    let mut all: Vec<_> = by_name.into_values().collect();
    longest_first(&mut all, |kernel| kernel.seconds);
    all
}
