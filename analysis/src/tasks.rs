//! Joins the tasks of all locations into one dependency graph. The definitions follow StarVZ.

use crate::trace::{Trace, Visit};
use rustc_hash::FxHashMap;

pub struct Task {
    pub location: u32,
    /// As in `TaskRun`.
    pub nth: u64,
    pub visit: Visit,
    /// The `TaskId` attribute. A task without one gets an id that no other task has.
    pub id: u64,
    pub submit_order: Option<u64>,
    pub submitted: Option<i64>,
    /// As in `TaskRun`.
    pub outer_iteration: Option<u64>,
    /// Indices into [`Tasks`]. Each is lower than this task's index, so the graph has no cycle.
    pub predecessors: Vec<usize>,
    pub iterations: u64,
    pub iteration_time: i64,
    /// Whether the task runs inside another task on the same worker.
    pub is_nested: bool,
    /// Whether the task is longer than Q3 + 1.5 · IQR among the tasks of its name.
    pub is_outlier: bool,
}

/// All tasks, sorted by start time.
pub struct Tasks(pub Vec<Task>);

impl Task {
    pub fn length(&self) -> i64 {
        self.visit.end - self.visit.start
    }
}

/// Interpolates linearly between neighbours, as R's `quantile` does by default (type 7).
fn quantile(sorted: &[i64], share: f64) -> f64 {
    let position = (sorted.len() - 1) as f64 * share;
    let [low, high] = [position.floor(), position.ceil()].map(|at| sorted[at as usize] as f64);
    low + (high - low) * position.fract()
}

impl Tasks {
    pub fn of(trace: &Trace) -> Self {
        let runs =
            trace.selected().flat_map(|(location, summary)| summary.tasks.iter().map(move |run| (location, run)));
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by_key(|&(_, run)| run.visit.start);
        let mut last_id = runs.iter().filter_map(|(_, run)| run.id).max().unwrap_or(0);
        let mut index_of_id = FxHashMap::default();
        let mut busy_until = FxHashMap::default();
        let mut tasks = vec![];
        for (location, run) in runs {
            let (visit, until) = (run.visit, busy_until.entry(location).or_insert(i64::MIN));
            let is_nested = visit.start < std::mem::replace(until, visit.end.max(*until));
            last_id = last_id.wrapping_add(run.id.is_none().into());
            let (id, predecessors) = (
                run.id.unwrap_or(last_id),
                run.predecessors.iter().filter_map(|id| index_of_id.get(id).copied()).collect(),
            );
            index_of_id.insert(id, tasks.len());
            tasks.push(Task {
                location,
                nth: run.nth,
                visit,
                id,
                submit_order: run.submit_order,
                submitted: run.submitted,
                outer_iteration: run.outer_iteration,
                predecessors,
                iterations: run.iterations,
                iteration_time: run.iteration_time,
                is_nested,
                is_outlier: false,
            });
        }
        let region = |task: &Task| trace.paths.get(task.visit.path).region;
        let mut lengths = FxHashMap::<u32, Vec<i64>>::default();
        tasks.iter().for_each(|task| lengths.entry(region(task)).or_default().push(task.length()));
        let fence = |(region, mut lengths): (u32, Vec<i64>)| {
            lengths.sort_unstable();
            let [first, third] = [0.25, 0.75].map(|share| quantile(&lengths, share));
            (region, third + 1.5 * (third - first))
        };
        let fences: FxHashMap<_, _> = lengths.into_iter().map(fence).collect();
        tasks.iter_mut().for_each(|task| task.is_outlier = task.length() as f64 > fences[&region(task)]);
        Self(tasks)
    }

    /// From the start of the first task to the end of the last.
    pub fn span(&self) -> Option<(i64, i64)> {
        Some((self.0.first()?.visit.start, self.0.iter().map(|task| task.visit.end).max()?))
    }

    /// The archive does not say when a task became ready, so this is the end of its last predecessor, or its submission.
    pub fn ready_since(&self, task: &Task) -> i64 {
        let ends = task.predecessors.iter().map(|&other| self.0[other].visit.end);
        ends.chain(task.submitted).max().map_or(task.visit.start, |time| time.min(task.visit.start))
    }

    /// The length of the longest path through the graph.
    pub fn critical_path_bound(&self) -> i64 {
        let mut longest: Vec<i64> = vec![];
        for task in &self.0 {
            longest.push(
                task.length().saturating_add(task.predecessors.iter().map(|&other| longest[other]).max().unwrap_or(0)),
            );
        }
        longest.into_iter().max().unwrap_or(0)
    }

    /// The task that ended last, its predecessor that ended last, and so on; in time order.
    pub fn last_chain(&self) -> Vec<&Task> {
        let end = |task: &&Task| task.visit.end;
        let task = |&at: &usize| &self.0[at];
        let mut chain: Vec<_> = std::iter::successors(self.0.iter().max_by_key(end), |next| {
            next.predecessors.iter().map(task).max_by_key(end)
        })
        .collect();
        chain.reverse();
        chain
    }
}
