//! The tables of files and of locks.

use super::{
    cells::{count, size},
    table::table,
};
use rtrace_analysis::{
    CallSite, Report,
    report::{FileTotal, duration},
};
use std::io::{Result, Write};

const COLUMNS: [&str; 8] = ["time", "reads", "read", "rate", "writes", "written", "rate", "opens"];

fn cells(FileTotal { seconds, read, write, open, .. }: &FileTotal) -> impl Iterator<Item = String> {
    let transfers = [read, write].map(|it| match it.all.calls {
        0 => ["0".into(), String::new(), String::new()],
        calls => [count(calls), size(it.bytes), size(it.bytes_per_second as u64) + "/s"],
    });
    [duration(*seconds)].into_iter().chain(transfers.into_iter().flatten()).chain([count(open.calls)])
}

pub fn files(out: &mut impl Write, Report { io, processes, region_sum, .. }: &Report) -> Result<()> {
    let Some(io) = io else { return Ok(()) };
    let (time, read, written) = (duration(io.total.seconds), size(io.total.read.bytes), size(io.total.write.bytes));
    let has_one_interface = io.files.iter().all(|file| file.interface == "POSIX");
    let rows = io.files.iter().map(|file| {
        let name = if has_one_interface { file.name.clone() } else { format!("{} ({})", file.name, file.interface) };
        cells(&file.total).chain([file.processes.to_string(), name])
    });
    let title = format!("Files: {time}{}, {read} read, {written} written", region_sum.label);
    table(out, &title, COLUMNS.into_iter().chain(["processes", "file"]), rows)?;
    let rows = io.ranks.iter().filter(|_| processes.len() > 1);
    let rows = rows.map(|rank| cells(&rank.total).chain([processes[rank.rank as usize].name.clone()]));
    table(out, "Files by process", COLUMNS.into_iter().chain(["process"]), rows)
}

pub fn locks(out: &mut impl Write, Report { locks, names, .. }: &Report) -> Result<()> {
    let function = |site: &Option<String>| {
        site.as_deref().map(|site| format!(" in {}", names.get(CallSite::parse(site).function)))
    };
    let rows = locks.iter().map(|lock| {
        let [waiter, holder] = [&lock.waiters, &lock.holders].map(|users| match &users[..] {
            [only] => only.location.clone(),
            several => format!("{} threads", several.len()),
        });
        let [waiting, holding] =
            [&lock.waiting_site, &lock.holding_site].map(|site| function(site).unwrap_or_default());
        let waits = lock.waits.map_or("sampled".into(), count);
        [
            duration(lock.seconds),
            waits,
            format!("{}: awaited by {waiter}{waiting}, held by {holder}{holding}", lock.kind),
        ]
    });
    table(out, "Locks, summed over threads", ["waiting", "waits", "lock"], rows)
}
