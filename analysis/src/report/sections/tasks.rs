//! Figures for a task graph and for each of its workers, as StarVZ defines them.

use crate::{
    analysis::Analysis,
    report::Place,
    tasks::Task,
    units::{longest_first, ratio, seconds},
};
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
    #[serde(skip)]
    pub place: Place,
}

#[derive(Serialize)]
pub struct TaskRun {
    pub id: u64,
    pub name: String,
    pub worker: String,
    pub start_seconds: f64,
    pub seconds: f64,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Serialize)]
pub struct Worker {
    pub name: String,
    pub rank: u32,
    pub tasks: usize,
    pub iterations: u64,
    pub busy_seconds: f64,
    pub idle_share: f64,
    /// The mean number of iterations in a task. The next two fields are the mean times of a task and of an iteration.
    pub task_size: f64,
    pub task_seconds: f64,
    pub iteration_seconds: f64,
}

pub fn compute(Analysis { trace, tasks, .. }: &Analysis) -> Option<TaskFigures> {
    let span = tasks.span().map(|(start, end)| seconds(end - start))?;
    let mut by_worker = BTreeMap::<u32, Vec<&Task>>::new();
    tasks.0.iter().for_each(|task| by_worker.entry(task.location).or_default().push(task));
    let worker = |(location, tasks): (u32, Vec<&Task>)| {
        let sum = |time: fn(&Task) -> i64| tasks.iter().map(|task| seconds(time(task))).sum::<f64>();
        let busy = sum(|task| if task.is_nested { 0 } else { task.length() });
        let iterations = tasks.iter().map(|task| task.iterations).sum();
        Worker {
            name: trace.definitions.location_name(location),
            rank: trace.process(location),
            tasks: tasks.len(),
            iterations,
            busy_seconds: busy,
            idle_share: ratio(span - busy, span),
            task_size: iterations as f64 / tasks.len() as f64,
            task_seconds: sum(Task::length) / tasks.len() as f64,
            iteration_seconds: ratio(sum(|task| task.iteration_time), iterations as f64),
        }
    };
    let run = |task: &Task| TaskRun {
        id: task.id,
        name: trace.region(task.visit.path).name.clone(),
        worker: trace.definitions.location_name(task.location),
        start_seconds: seconds(task.visit.start - trace.origin),
        seconds: seconds(task.length()),
        place: Place::new(trace, Some(task.location), task.visit.span()),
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
        place: Place::new(trace, None, tasks.span()?),
        outliers,
        workers,
    })
}
