//! Estimates the share of the job's time that tracing has taken.
//!
//! Each thread loses time to its probes, which is spread evenly over its lifetime. At each moment, the job is assumed to
//! be held back by the thread that loses most. The processes' waits for rtrace add up, since it serves them in turn.

use crate::job::Job;
use rtrace_spool::Metadata;
use std::collections::BinaryHeap;

/// Shares are counted in these parts, so that they can be ordered.
const PARTS: f64 = 1e6;

/// `None` if the costs of the probes are unknown.
pub fn overhead(job: &Job<'_>, counts_stalls: bool) -> Option<f64> {
    (0..job.input.hosts.len()).filter_map(|host| on_host(job, host, counts_stalls)).reduce(f64::max)
}

fn on_host(job: &Job<'_>, host: usize, counts_stalls: bool) -> Option<f64> {
    let (tree, metadata) = (&job.input.tree, &job.input.hosts[host].spool.metadata);
    let (mut costs, mut stalls) = (None, 0.0);
    for entry in metadata {
        match entry {
            &Metadata::Cost { trap, step } => costs = Some((trap as f64, step as f64)),
            Metadata::ThreadBuffer { .. } => _ = costs.get_or_insert((0.0, 0.0)),
            Metadata::Stalls { stalls: all } if counts_stalls => {
                stalls += all.iter().map(|&(_, _, stalled)| stalled as f64).sum::<f64>();
            }
            _ => {}
        }
    }
    let (trap, step) = costs?;
    let mut spans = vec![];
    for process in tree.processes.iter().filter(|process| process.host == host) {
        let end = process.ended.map_or(tree.recording(process).stopped, |(time, _)| time);
        for thread in &process.threads {
            let (tally, end) = (&thread.kernel_stream.unwritten.tally, thread.ended.unwrap_or(end));
            let in_process: f64 = thread.thread_buffers.iter().map(|buffer| buffer.cost as f64).sum();
            let cost = tally.traps as f64 * trap + tally.steps as f64 * step + in_process;
            let share = cost / end.saturating_sub(thread.created).max(1) as f64;
            spans.push((thread.created, end, (share.min(1.0) * PARTS) as u64));
        }
    }
    let [start, end] = [spans.iter().map(|span| span.0).min()?, spans.iter().map(|span| span.1).max()?];
    Some((mean_of_largest(spans) / PARTS + stalls / end.saturating_sub(start).max(1) as f64).min(1.0))
}

/// The mean over time of the largest value among the spans that are open. Each is a start, an end and a value.
fn mean_of_largest(mut spans: Vec<(u64, u64, u64)>) -> f64 {
    spans.sort_unstable();
    let mut times: Vec<_> = spans.iter().flat_map(|&(start, end, _)| [start, end]).collect();
    times.sort_unstable();
    let (mut coming, mut open, mut sum) = (spans.into_iter().peekable(), BinaryHeap::new(), 0.0);
    for &[from, to] in times.array_windows() {
        open.extend(std::iter::from_fn(|| coming.next_if(|span| span.0 <= from)).map(|(_, end, value)| (value, end)));
        while open.peek().is_some_and(|&(_, end)| end <= from) {
            open.pop();
        }
        sum += open.peek().map_or(0.0, |&(value, _)| value as f64) * (to - from) as f64;
    }
    sum / times.first().zip(times.last()).map_or(0, |(first, last)| last - first).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::mean_of_largest;

    #[test]
    fn spans_in_turn_add_up_and_spans_at_once_do_not() {
        assert_eq!(mean_of_largest(vec![(0, 100, 0), (0, 50, 10), (50, 100, 30)]), 20.0);
        assert_eq!(mean_of_largest(vec![(0, 100, 10), (0, 100, 30), (10, 11, 20)]), 30.0);
        assert_eq!(mean_of_largest(vec![]), 0.0);
    }
}
