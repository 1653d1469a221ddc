//! Writes the CSV files that phase 1 of StarVZ reads. A StarVZ node is a process here, and times are in milliseconds.

use crate::{analysis::Analysis, tasks::Task};
use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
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

fn write_csv(path: &Path, header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let fill = |to: &mut dyn Write| {
        let mut table = csv::Writer::from_writer(to);
        table.write_record(header.split(','))?;
        rows.into_iter().try_for_each(|row| table.write_record(row))?;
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

pub fn write(analysis: &Analysis, folder: &Path) -> Result<()> {
    let Analysis { trace, tasks, .. } = analysis;
    let (_, end) =
        tasks.span().context("the archive has no tasks, and StarVZ draws nothing else; export it for Perfetto")?;
    let times =
        |start: i64, end: i64| [start - trace.start, end - trace.start, end - start].map(|time| time as f64 / 1e6);
    let mut nodes = BTreeMap::<u32, Vec<u32>>::new();
    tasks
        .0
        .iter()
        .for_each(|task| nodes.entry(trace.process(task.visit.location)).or_default().push(task.visit.location));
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
        let [start, end, length] = times(task.state.start, task.state.end);
        let name = text(&trace.region(task.state.path).name);
        let order = task.submit_order.unwrap_or(task.id);
        row![
            "State",
            resource(task.visit.location),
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
            "",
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
    let samples = nodes.values().flatten().flat_map(|&worker| {
        let (resource, times) = (resource(worker), &times);
        trace.timelines[worker as usize].samples.iter().map(move |sample| {
            let [start, end, length] = times(sample.time - i64::from(sample.length), sample.time);
            let function = stacks.functions.get(stacks.symbol(sample.context) as usize);
            row![resource, start, end, length, sample.kind.name(), text(function.map_or("", |function| &function.name))]
        })
    });
    write_csv(&folder.join("samples.csv.gz"), "ResourceId,Start,End,Duration,State,Value", samples)?;

    let edges = tasks.0.iter().flat_map(|task| task.predecessors.iter().map(|&other| row![task.id, tasks.0[other].id]));
    write_csv(&folder.join("dag.csv.gz"), "JobId,Dependent", edges)?;

    // The archive does not say when a task became ready, so the end of its last predecessor is used.
    let ready_since =
        |task: &Task| task.predecessors.iter().map(|&other| tasks.0[other].state.end).max().unwrap_or(task.state.start);
    let variables = nodes.iter().flat_map(|(&node, workers)| {
        let on_node = tasks.0.iter().filter(|task| trace.process(task.visit.location) == node);
        // A step is a time and the decrease in ready tasks at that time. The last step only closes the series.
        let mut steps: Vec<_> = on_node
            .flat_map(|task| [(ready_since(task).min(task.state.start), -1), (task.state.start, 1)])
            .chain([(end, 2)])
            .collect();
        steps.sort_unstable();
        let mut ready = 0;
        let rows = steps.windows(2).map(|pair| {
            let [start, end, length] = times(pair[0].0, pair[1].0);
            ready -= pair[0].1;
            row!["Variable", resource(workers[0]), "Number of Ready Tasks", start, end, length, ready]
        });
        rows.collect::<Vec<_>>()
    });
    write_csv(&folder.join("paje.variable.csv.gz"), "Nature,ResourceId,Type,Start,End,Duration,Value", variables)
}
