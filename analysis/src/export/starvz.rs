//! Writes the CSV files that phase 1 of StarVZ reads. A StarVZ node is a process here, and times are in milliseconds.

use super::scan::{Item, in_groups};
use crate::{
    survey::Survey,
    tasks::{Task, Tasks},
};
use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use std::{collections::BTreeMap, fs::File, io::Write, path::Path};

const STATE: &str = "Nature,ResourceId,Type,Start,End,Duration,Depth,Value";
const TASK: &str = "Size,Params,Footprint,Tag,JobId,SubmitOrder,GFlop,X,Y,Iteration,Subiteration";

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

/// Escapes a name that a spreadsheet would interpret as a formula.
fn text(name: &str) -> String {
    if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{name}") } else { name.into() }
}

type Table<'a> = csv::Writer<&'a mut (dyn Write + Send)>;

fn write_csv(path: &Path, header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    write_csv_with(path, header, |table| rows.into_iter().try_for_each(|row| Ok(table.write_record(row)?)))
}

fn write_csv_with(path: &Path, header: &str, add_rows: impl FnOnce(&mut Table<'_>) -> Result<()>) -> Result<()> {
    let fill = |to: &mut (dyn Write + Send)| {
        let mut table = csv::Writer::from_writer(to);
        table.write_record(header.split(','))?;
        add_rows(&mut table)?;
        anyhow::Ok(table.flush()?)
    };
    let write = || {
        let mut file = File::create(path)?;
        if path.extension().is_some_and(|kind| kind == "gz") {
            let mut packed = GzEncoder::new(file, Compression::fast());
            fill(&mut packed).and_then(|()| Ok(packed.try_finish()?))
        } else {
            fill(&mut file)
        }
    };
    write().with_context(|| path.file_name().unwrap_or_default().display().to_string())
}

/// How many of the `intervals` are open, from the first start until `end`. Each step is a start, an end and a count.
fn count_open(intervals: impl Iterator<Item = (i64, i64)>, end: i64) -> Vec<(i64, i64, i64)> {
    let mut changes = BTreeMap::from([(end, 0)]);
    for (time, change) in intervals.flat_map(|(start, end)| [(start, 1), (end, -1)]) {
        *changes.entry(time).or_default() += change;
    }
    let mut count = 0;
    let step = |((&start, change), &end): ((&i64, &i64), &i64)| {
        count += change;
        (start, end, count)
    };
    changes.iter().zip(changes.keys().skip(1)).map(step).collect()
}

pub fn write(survey: &Survey<'_>, folder: &Path) -> Result<Vec<String>> {
    let (trace, tasks) = (&survey.trace, &Tasks::of(&survey.trace));
    let (first_start, end) =
        tasks.span().context("the archive has no tasks, and StarVZ draws nothing else; export it for Perfetto")?;
    let times =
        |start: i64, end: i64| [start - trace.origin, end - trace.origin, end - start].map(|time| time as f64 / 1e6);
    let mut nodes = BTreeMap::<u32, Vec<u32>>::new();
    tasks.0.iter().for_each(|task| nodes.entry(trace.process(task.location)).or_default().push(task.location));
    nodes.values_mut().for_each(|workers| {
        workers.sort_unstable();
        workers.dedup();
    });
    let resource = |location: u32| {
        let node = trace.process(location);
        format!("{node}_CPU{}", nodes[&node].partition_point(|&worker| worker < location))
    };

    let entities = nodes.iter().flat_map(|(node, workers)| {
        let program = format!("{node}_program");
        let rows_of_workers = workers.iter().map(|&worker| resource(worker)).flat_map(|name| {
            [row![program, name, "Worker", "Container"], row![name, "Worker State", "Worker State", "State"]]
        });
        [row!["root", program, "Program", "Container"]].into_iter().chain(rows_of_workers).collect::<Vec<_>>()
    });
    write_csv(&folder.join("entities.csv"), "Parent,Name,Type,Nature", entities)?;

    let state = |task: &Task| {
        let [start, end, length] = times(task.visit.start, task.visit.end);
        let name = text(&trace.region(task.visit.path).name);
        let order = task.submit_order.unwrap_or(task.id);
        row![
            "State",
            resource(task.location),
            "Worker State",
            start,
            end,
            length,
            0,
            name,
            0,
            "",
            "",
            "",
            task.id,
            order,
            0,
            "",
            "",
            task.outer_iteration.map_or(String::new(), |iteration| iteration.to_string()),
            ""
        ]
    };
    write_csv(
        &folder.join("paje.worker_state.csv.gz"),
        &format!("{STATE},{TASK}"),
        tasks.0.iter().filter(|task| !task.is_nested).map(state),
    )?;
    for kind in ["memory", "comm", "other"] {
        write_csv(&folder.join(format!("paje.{kind}_state.csv.gz")), STATE, [])?;
    }

    // StarVZ has no file for samples, so this one is for the user's own plots on the same axes.
    let stacks = &trace.definitions.stacks;
    write_csv_with(&folder.join("samples.csv.gz"), "ResourceId,Start,End,Duration,State,Value", |table| {
        let is_worker =
            |location: u32| nodes.get(&trace.process(location)).is_some_and(|workers| workers.contains(&location));
        let table = Mutex::new(table);
        in_groups(survey, u64::MAX, |group| {
            group.for_each(|location, item| {
                let (Item::Sample(sample), true) = (item, is_worker(location)) else { return Ok(()) };
                let [start, end, length] = times(sample.time - sample.length, sample.time);
                let function = stacks.functions.get(stacks.symbol(sample.context) as usize);
                let name = text(function.map_or("", |function| &function.name));
                Ok(table.lock().write_record(row![resource(location), start, end, length, sample.kind.name(), name])?)
            })
        })
    })?;

    let edges = tasks.0.iter().flat_map(|task| task.predecessors.iter().map(|&other| row![task.id, tasks.0[other].id]));
    write_csv(&folder.join("dag.csv.gz"), "JobId,Dependent", edges)?;

    let variable = |resource: &str, name: &str, (start, end, value): (i64, i64, i64)| {
        let [start, end, length] = times(start, end);
        row!["Variable", resource, name, start, end, length, value]
    };
    let mut counts = BTreeMap::<u32, i64>::new();
    tasks.0.iter().for_each(|task| *counts.entry(task.location).or_default() += 1);
    // StarVZ tells nodes apart only if the workers have a variable too.
    let of_workers = counts
        .into_iter()
        .map(|(worker, count)| variable(&resource(worker), "Number of Executed Tasks", (first_start, end, count)));
    let of_schedulers = nodes.keys().flat_map(|&node| {
        let on_node = || tasks.0.iter().filter(move |task| trace.process(task.location) == node);
        let ready = count_open(on_node().map(|task| (tasks.ready_since(task), task.visit.start)), end);
        let since = |task: &Task| task.submitted.unwrap_or_else(|| tasks.ready_since(task));
        let submitted = count_open(on_node().map(|task| (since(task), task.visit.end)), end);
        [("Number of Ready Tasks", ready), ("Number of Submitted Uncompleted Tasks", submitted)].into_iter().flat_map(
            move |(name, steps)| steps.into_iter().map(move |step| variable(&format!("{node}_sched"), name, step)),
        )
    });
    let variables = of_workers.chain(of_schedulers);
    write_csv(&folder.join("paje.variable.csv.gz"), "Nature,ResourceId,Type,Start,End,Duration,Value", variables)?;
    survey.for_each_message(|_| Ok(()))
}
