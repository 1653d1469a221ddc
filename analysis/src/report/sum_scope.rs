//! Says what a time is summed over. Without that label, a sum over ranks would seem to be longer than the run.

use crate::{
    threads::Worker,
    trace::{RegionKind, Trace},
    units::ratio,
};

#[derive(Clone, Copy)]
pub struct SumScope {
    /// The number of ranks, processes or threads.
    pub count: usize,
    /// The words to put after a time, such as " summed over ranks". Empty if `count` is at most 1.
    pub label: &'static str,
}

impl SumScope {
    /// The scope of the time in those regions whose kind `is_counted`.
    pub(crate) fn of(trace: &Trace, is_counted: fn(RegionKind) -> bool) -> Self {
        let processes = &trace.definitions.processes;
        let mut busy_threads = vec![0; processes.len()];
        let mut has_others = false;
        for (location, summary) in trace.selected().filter(|&(location, _)| !trace.is_stream(location)) {
            let kinds = || summary.totals.iter().map(|total| trace.region(total.path).kind);
            // Counting a thread that only ever sleeps would make all shares look small.
            if kinds().any(|kind| kind != RegionKind::Overhead && is_counted(kind)) {
                busy_threads[trace.process(location) as usize] += 1;
                has_others |= !processes[trace.process(location) as usize].is_rank;
            }
        }
        let has_ranks = processes.iter().any(|process| process.is_rank);
        let (mut count, mut lives) = (0, 0.0);
        for (number, process) in (0..).zip(processes).filter(|&(number, _)| trace.filter.has_process(number)) {
            let busy = busy_threads[number as usize].max(usize::from(process.is_rank));
            let life =
                trace.summaries_of(number).first().and_then(|first| first.span).filter(|_| busy == 0 && !has_ranks);
            count += busy;
            lives += life.map_or(0.0, |(start, end)| ratio((end - start) as f64, (trace.end - trace.start) as f64));
        }
        // A script's many short-lived helpers would make all shares look small too, so each counts for its life.
        count += lives.ceil() as usize;
        let label = match count {
            0 | 1 => "",
            _ if busy_threads.iter().any(|&busy| busy > 1) => " summed over threads",
            _ if has_ranks && !has_others => " summed over ranks",
            _ => " summed over processes",
        };
        Self { count, label }
    }

    /// Widens the scope to the threads that the program has started itself, if some are among the `pooled` locations.
    pub(crate) fn with_pools(self, trace: &Trace, pooled: &[u32]) -> Self {
        let is_first =
            |location: u32| trace.definitions.processes[trace.process(location) as usize].locations.start == location;
        match pooled.iter().filter(|&&location| !is_first(location)).count() {
            0 => self,
            more => Self { count: self.count + more, label: " summed over threads" },
        }
    }

    pub(crate) fn with_gpus(self, trace: &Trace) -> Self {
        match trace.definitions.devices.iter().filter(|device| trace.filter.has_process(device.process)).count() {
            0 => self,
            more => Self { count: self.count + more, label: " summed over threads and GPUs" },
        }
    }

    /// Widens the scope to the threads of OpenMP teams, if there are any.
    pub(crate) fn with_teams<'a>(self, workers: impl Iterator<Item = &'a Worker> + Clone) -> Self {
        let count = workers.clone().map(|worker| worker.width).sum();
        if count > workers.count() { Self { count, label: " summed over threads" } } else { self }
    }
}
