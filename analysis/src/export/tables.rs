//! Writes the trace as a folder of Parquet tables. `docs/exports.md` lists their columns.

use super::{
    parquet::{Cell, Table},
    scan::{Group, Item, in_groups},
};
use crate::{
    survey::Survey,
    tasks::Tasks,
    trace::{FileCall, NONE, Trace},
    waits::{Executed, Message},
};
use anyhow::Result;
use std::path::Path;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$(Cell::from($cell)),*] };
}

const LOCATIONS: Table<7> =
    Table("locations", "location int64, otf2_id int64, name text, rank int64, process text, node text, events int64");
const STATES: Table<8> = Table(
    "states",
    "location int64, rank int64, region text, start_ns int64, end_ns int64, depth int64, call_path int64, call_site text",
);
const MESSAGES: Table<10> = Table(
    "messages",
    "sender int64, receiver int64, send_location int64, receive_location int64, send_ns int64, receive_ns int64, \
     communicator int64, tag int64, bytes int64, kind text",
);
const TASKS: Table<8> = Table(
    "tasks",
    "task int64, name text, location int64, start_ns int64, end_ns int64, submit_order int64, iterations int64, \
     outlier boolean",
);
const DEPENDENCIES: Table<2> = Table("dependencies", "task int64, predecessor int64");
const FILES: Table<10> = Table(
    "files",
    "location int64, rank int64, region text, start_ns int64, end_ns int64, file text, interface text, access text, \
     bytes int64, inner boolean",
);
const GPU_WORK: Table<8> = Table(
    "gpu_work",
    "location int64, rank int64, region text, start_ns int64, end_ns int64, bytes int64, launch_location int64, \
     launch_ns int64",
);
const METRICS: Table<5> = Table("metrics", "location int64, name text, unit text, time_ns int64, value double");
const SAMPLES: Table<7> = Table(
    "samples",
    "location int64, rank int64, time_ns int64, duration_ns int64, state text, function text, stack int64",
);
const STACKS: Table<7> =
    Table("stacks", "stack int64, caller int64, function text, module text, file text, line int64, inlined boolean");

pub fn write(survey: &Survey<'_>, folder: &Path) -> Result<Vec<String>> {
    let (trace, part_rows) = (&survey.trace, survey.options.limits.part_rows);
    write_definitions(trace, folder)?;
    write_tasks(trace, folder)?;

    let depths = &trace.paths.depths();
    in_groups(survey, 2 * part_rows, |group| write_events(trace, depths, folder, group, part_rows))?;
    let mut messages = MESSAGES.writer(folder, 0, part_rows);
    let mut gpu_work = GPU_WORK.writer(folder, 0, part_rows);
    let warnings = survey.for_each_match(|matched, executed| {
        matched.iter().try_for_each(|message| messages.add(message_row(trace, message)))?;
        executed.iter().try_for_each(|work| gpu_work.add(gpu_row(trace, work)))
    })?;
    messages.close().and(gpu_work.close())?;
    GPU_WORK.join_parts(folder)?;
    STATES.join_parts(folder)?;
    MESSAGES.join_parts(folder)?;
    FILES.join_parts(folder)?;
    METRICS.join_parts(folder)?;
    SAMPLES.join_parts(folder)?;
    Ok(warnings)
}

fn message_row<'a>(
    trace: &'a Trace,
    &Message { sender, receiver, send, receive, envelope }: &Message,
) -> [Cell<'a>; 10] {
    let kind = trace.definitions.strings.get(&envelope.kind).map(String::as_str);
    let [from, to] = [send, receive].map(|end| end.map(|end| end.location));
    let [sent, received] = [send, receive].map(|end| end.map(|end| end.time - trace.origin));
    row![sender, receiver, from, to, sent, received, envelope.comm.0, envelope.tag, envelope.bytes, kind]
}

fn gpu_row<'a>(trace: &'a Trace, &Executed { location, visit, bytes, launch }: &Executed) -> [Cell<'a>; 8] {
    let [start, end] = [visit.start, visit.end].map(|time| time - trace.origin);
    let (host, launched) = launch.map(|(host, time)| (host, time - trace.origin)).unzip();
    row![location, trace.process(location), &*trace.region(visit.path).name, start, end, bytes, host, launched]
}

fn write_events(trace: &Trace, depths: &[u32], folder: &Path, group: &Group<'_>, part_rows: u64) -> Result<()> {
    let (definitions, time) = (&trace.definitions, |time: i64| time - trace.origin);
    // A visit is known only when it ends, but reads better in the order of the starts.
    let mut states = STATES.writer(folder, group.number, part_rows).sorted_by(&[0, 3, 5]);
    let mut samples = SAMPLES.writer(folder, group.number, part_rows);
    let mut files = FILES.writer(folder, group.number, part_rows);
    let mut metrics = METRICS.writer(folder, group.number, part_rows);
    group.for_each(|location, item| match (item, trace.process(location)) {
        (Item::Enter(..), _) => Ok(()),
        (Item::Leave(visit), rank) => {
            let (name, depth) = (&*trace.region(visit.path).name, depths[visit.path as usize]);
            let site = definitions.strings.get(&trace.paths.get(visit.path).site).map(String::as_str);
            states.add(row![location, rank, name, time(visit.start), time(visit.end), depth, visit.path, site])
        }
        (Item::File(FileCall { visit, file, access, bytes, is_inner, .. }), rank) => {
            let [name, interface] =
                [file.name, file.interface].map(|id| definitions.strings.get(&id).map(String::as_str));
            let (region, start, end) = (&*trace.region(visit.path).name, time(visit.start), time(visit.end));
            files.add(row![location, rank, region, start, end, name, interface, access.name(), bytes, is_inner])
        }
        (Item::Sample(sample), rank) => {
            let function = definitions.stacks.functions.get(definitions.stacks.symbol(sample.context) as usize);
            let function = function.map(|function| &*function.name);
            samples.add(row![
                location,
                rank,
                time(sample.time),
                sample.length,
                sample.kind.name(),
                function,
                sample.context
            ])
        }
        (Item::Value(value), _) => {
            let counter = &definitions.counters[value.counter as usize];
            metrics.add(row![location, &*counter.name, &*counter.unit, time(value.time), value.value])
        }
    })?;
    states.close().and(samples.close()).and(files.close()).and(metrics.close())
}

fn write_definitions(trace: &Trace, folder: &Path) -> Result<()> {
    let (definitions, stacks) = (&trace.definitions, &trace.definitions.stacks);
    let rows = trace.all().zip(&definitions.locations).map(|((number, summary), location)| {
        let process = &definitions.processes[location.process as usize];
        row![number, location.id.0, &*location.name, location.process, &*process.name, &*process.node, summary.events]
    });
    LOCATIONS.write(folder, rows)?;
    let rows = (0u32..).zip(&stacks.contexts).map(|(number, context)| {
        let (function, caller) = (stacks.function(context), Some(context.caller).filter(|&caller| caller != NONE));
        let (file, line) = stacks.lines.get(context.line as usize).map(|(file, line)| (&**file, *line)).unzip();
        row![number, caller, &*function.name, &*function.module, file, line, context.is_inlined]
    });
    STACKS.write(folder, rows)
}

fn write_tasks(trace: &Trace, folder: &Path) -> Result<()> {
    let Tasks(tasks) = &Tasks::of(trace);
    let rows = tasks.iter().map(|task| {
        let (name, [start, end]) =
            (&*trace.region(task.visit.path).name, [task.visit.start, task.visit.end].map(|it| it - trace.origin));
        row![task.id, name, task.location, start, end, task.submit_order, task.iterations, task.is_outlier]
    });
    TASKS.write(folder, rows)?;
    DEPENDENCIES
        .write(folder, tasks.iter().flat_map(|task| task.predecessors.iter().map(|&at| row![task.id, tasks[at].id])))
}
