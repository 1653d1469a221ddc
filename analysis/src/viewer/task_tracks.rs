//! The tracks of a task graph, among them StarVZ's panels.

use super::{
    description::Roots,
    file::Blocks,
    track::{Link, Series, Shape, Track},
};
use crate::{
    tasks::{Task, Tasks},
    trace::{Span, Trace},
};
use anyhow::Result;
use std::collections::BTreeMap;

/// Adds each worker's tracks to its `roots`, and returns those of the whole job.
pub fn write(
    trace: &Trace,
    tasks: &Tasks,
    blocks: &Blocks<'_>,
    roots: &mut [Roots],
) -> Result<BTreeMap<&'static str, Link>> {
    let Some(span) = tasks.span() else { return Ok(BTreeMap::new()) };
    let times = |task: &Task| (task.visit.start - trace.origin, task.visit.end - trace.origin);
    let mut workers = BTreeMap::<u32, (Track<6>, Track<7>)>::new();
    let (mut outliers, mut chain) = (Track::new(Shape::Plain), Track::new(Shape::Spans));
    for task in &tasks.0 {
        let (own, edges) = workers.entry(task.location).or_insert((Track::new(Shape::Plain), Track::new(Shape::Plain)));
        let ((start, end), id) = (times(task), task.id.cast_signed());
        own.add(
            blocks,
            [start, end, id, task.visit.path.into(), task.is_outlier.into(), task.iterations.cast_signed()],
        )?;
        for other in task.predecessors.iter().map(|&other| &tasks.0[other]) {
            let (its_start, its_id) = (times(other).0 - start, other.id.cast_signed());
            edges.add(blocks, [start, start, id, its_id, other.location.into(), its_start, other.length()])?;
        }
        if task.is_outlier {
            outliers.add(blocks, [start, end, task.location.into()])?;
        }
    }
    // For a task graph, the last chain stands for the critical path.
    let last_chain = Some(tasks.last_chain()).filter(|chain| chain.len() > 1);
    for task in last_chain.into_iter().flatten() {
        chain.add(blocks, [times(task).0, times(task).1, 2 * i64::from(task.location) + 1])?;
    }

    let count = |spans: &mut dyn Iterator<Item = Span>, value: &dyn Fn(f64) -> f64| {
        let mut changes: Vec<_> = spans.flat_map(|(start, end)| [(start, 1), (end, -1)]).collect();
        changes.sort_unstable();
        let (mut series, mut open) = (Series::new(), 0);
        for at_once in changes.chunk_by(|one, next| one.0 == next.0) {
            open += at_once.iter().map(|&(_, change)| change).sum::<i32>();
            series.add(blocks, at_once[0].0 - trace.origin, value(open.into()))?;
        }
        series.finish(blocks, span.1 - trace.origin)
    };
    let (all, worker_count) = (|| tasks.0.iter(), workers.len() as f64);
    let shared = [
        ("outliers", outliers.finish(blocks)?),
        ("path", chain.finish(blocks)?),
        (
            "idle",
            count(&mut all().filter(|it| !it.is_nested).map(|it| it.visit.span()), &|busy| 1.0 - busy / worker_count)?,
        ),
        ("ready", count(&mut all().map(|task| (tasks.ready_since(task), task.visit.start)), &|count| count)?),
        ("submitted", count(&mut all().filter_map(|task| Some((task.submitted?, task.visit.end))), &|count| count)?),
    ];
    for (location, (own, edges)) in workers {
        let own = [("tasks", own.finish(blocks)?), ("dependencies", edges.finish(blocks)?)];
        roots[location as usize].tracks.extend(own.into_iter().filter_map(|(name, root)| Some((name, root?))));
    }
    Ok(shared.into_iter().filter_map(|(name, root)| Some((name, root?))).collect())
}
