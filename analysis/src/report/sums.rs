//! What a time is summed over. Without that, a sum may seem longer than the run.

use crate::trace::{Style, Trace};

#[derive(Clone, Copy)]
pub struct Sum {
    /// The number of ranks, processes or threads.
    pub count: usize,
    /// To follow a time, as in " summed over ranks". It is empty if there is only one.
    pub label: &'static str,
}

impl Sum {
    /// For the time in regions of some styles.
    pub(super) fn of(trace: &Trace, counts: fn(Style) -> bool) -> Self {
        let processes = &trace.definitions.processes;
        let (mut busy_threads, mut has_others) = (vec![0; processes.len()], false);
        for (location, timeline) in trace.all() {
            let styles = || timeline.totals.iter().map(|total| trace.region(total.path).style);
            // A helper thread that only ever sleeps would make all shares look small.
            if styles().any(|style| style != Style::Overhead && counts(style)) {
                busy_threads[trace.process(location) as usize] += 1;
                has_others |= !processes[trace.process(location) as usize].is_rank;
            }
        }
        let has_ranks = processes.iter().any(|process| process.is_rank);
        let own = processes.iter().zip(&busy_threads);
        let count = own.map(|(process, &busy)| busy.max(usize::from(process.is_rank || !has_ranks))).sum();
        let label = match count {
            0 | 1 => "",
            _ if busy_threads.iter().any(|&busy| busy > 1) => " summed over threads",
            _ if has_ranks && !has_others => " summed over ranks",
            _ => " summed over processes",
        };
        Self { count, label }
    }
}
