//! Tasks and their workers.

use super::longest_first;
use crate::{Analysis, ratio, seconds, tasks::Task};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct TaskFigures {
    pub count: usize,
    pub dependencies: usize,
    pub iterations: u64,
    pub span_seconds: f64,
    pub idle_share: f64,
    pub area_bound_seconds: f64,
    pub critical_path_bound_seconds: f64,
    pub last_chain: Vec<TaskRun>,
    pub outliers: Vec<TaskRun>,
    pub workers: Vec<Worker>,
}

#[derive(Serialize)]
pub struct TaskRun {
    pub id: u64,
    pub name: String,
    pub worker: String,
    pub start_seconds: f64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Worker {
    pub name: String,
    pub rank: u32,
    pub tasks: usize,
    pub iterations: u64,
    pub busy_seconds: f64,
    pub idle_share: f64,
    /// Means: the iterations in a task, and the time of each.
    pub task_size: f64,
    pub task_seconds: f64,
    pub iteration_seconds: f64,
}

pub fn sum_up(Analysis { trace, tasks, .. }: &Analysis) -> Option<TaskFigures> {
    let span = tasks.span().map(|(start, end)| seconds(end - start))?;
    let mut by_worker = BTreeMap::<u32, Vec<&Task>>::new();
    tasks.0.iter().for_each(|task| by_worker.entry(task.visit.location).or_default().push(task));
    let worker = |(location, own): (u32, Vec<&Task>)| {
        let sum = |time: fn(&Task) -> i64| own.iter().map(|task| seconds(time(task))).sum::<f64>();
        let (busy, iterations) =
            (sum(|task| if task.is_nested { 0 } else { task.length() }), own.iter().map(|task| task.iterations).sum());
        Worker {
            name: trace.definitions.location_name(location),
            rank: trace.process(location),
            tasks: own.len(),
            iterations,
            busy_seconds: busy,
            idle_share: ratio(span - busy, span),
            task_size: iterations as f64 / own.len() as f64,
            task_seconds: sum(Task::length) / own.len() as f64,
            iteration_seconds: ratio(sum(|task| task.iteration_time), iterations as f64),
        }
    };
    let run = |task: &Task| TaskRun {
        id: task.id,
        name: trace.region(task.state.path).name.clone(),
        worker: trace.definitions.location_name(task.visit.location),
        start_seconds: seconds(task.state.start - trace.start),
        seconds: seconds(task.length()),
    };
    let workers: Vec<_> = by_worker.into_iter().map(worker).collect();
    let area = workers.iter().map(|worker| worker.busy_seconds).sum::<f64>() / workers.len() as f64;
    let mut outliers: Vec<_> = tasks.0.iter().filter(|task| task.is_outlier).map(run).collect();
    longest_first(&mut outliers, |task| task.seconds);
    Some(TaskFigures {
        count: tasks.0.len(),
        dependencies: tasks.0.iter().map(|task| task.predecessors.len()).sum(),
        iterations: workers.iter().map(|worker| worker.iterations).sum(),
        span_seconds: span,
        idle_share: ratio(span - area, span),
        area_bound_seconds: area,
        critical_path_bound_seconds: seconds(tasks.critical_path_bound()),
        last_chain: tasks.last_chain().into_iter().map(run).collect(),
        outliers,
        workers,
    })
}
