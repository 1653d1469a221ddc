//! The tables of GPUs.

use super::{
    cells::{count, percent, size},
    table::table,
};
use rtrace_analysis::{Report, report::duration};
use std::io::{Result, Write};

pub fn print(out: &mut impl Write, Report { gpus, processes, names, .. }: &Report) -> Result<()> {
    let Some(gpus) = gpus else { return Ok(()) };
    let name = |rank: u32, name: &str| format!("{}, {name}", processes[rank as usize].name);
    let mut devices: Vec<_> = gpus.devices.iter().collect();
    devices.sort_by(|one, other| other.idle_share.total_cmp(&one.idle_share));
    let rows = devices.iter().map(|it| {
        let times = [it.kernel_seconds, it.copy_seconds, it.copy_only_seconds, it.mpi_seconds, it.busy_in_mpi_seconds];
        let shares = [it.busy_share, it.idle_share].map(percent);
        shares.into_iter().chain(times.map(duration)).chain([name(it.rank, &it.name)])
    });
    let header = ["busy", "idle", "kernels", "copies", "copies alone", "MPI", "busy in MPI", "GPU"];
    table(out, "GPUs, the most idle first", header, rows)?;

    let streams = devices.iter().filter(|device| device.streams.len() > 1).flat_map(|device| {
        device.streams.iter().map(|it| [percent(it.busy_share), percent(it.idle_share), name(device.rank, &it.name)])
    });
    table(out, "Streams", ["busy", "idle", "stream"], streams)?;

    let rows = gpus.kernels.iter().map(|kernel| {
        let longest = kernel.longest_call.end_seconds - kernel.longest_call.start_seconds;
        let [all, mean, longest] = [kernel.seconds, kernel.seconds / kernel.calls as f64, longest].map(duration);
        [all, count(kernel.calls), mean, longest, names.get(&kernel.name)]
    });
    table(out, "Kernels, summed over streams", ["time", "calls", "mean", "longest", "kernel"], rows)?;

    let directions = devices.iter().flat_map(|it| [("to", &it.to_device, it), ("from", &it.from_device, it)]);
    let mut copies: Vec<_> = directions.filter(|(_, copies, _)| copies.count > 0).collect();
    copies.sort_by(|one, other| other.1.seconds.total_cmp(&one.1.seconds));
    let rows = copies.into_iter().map(|(direction, it, device)| {
        let (rate, place) = (size(it.bytes_per_second as u64) + "/s", name(device.rank, &device.name));
        [duration(it.seconds), count(it.count), size(it.bytes), rate, format!("{direction} {place}")]
    });
    table(out, "Copies", ["time", "copies", "size", "rate", "direction"], rows)
}
