//! Writes the trace as a folder of Parquet tables. `docs/exports.md` lists their columns.

use super::parquet::{Cell, write_table};
use crate::{
    analysis::Analysis,
    trace::{EndRef, NONE, Trace},
};
use anyhow::Result;
use std::path::Path;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$(Cell::from($cell)),*] };
}

pub fn write(analysis: &Analysis, folder: &Path) -> Result<()> {
    let Analysis { trace, tasks, .. } = analysis;
    let file = |name: &str| folder.join(name).with_extension("parquet");
    let definitions = &trace.definitions;
    let time = |time: i64| time - trace.start;

    let columns =
        ["location int64", "otf2_id int64", "name text", "rank int64", "process text", "node text", "events int64"];
    let rows = trace.all().zip(&definitions.locations).map(|((number, timeline), location)| {
        let process = &definitions.processes[location.process as usize];
        row![number, location.id.0, &*location.name, location.process, &*process.name, &*process.node, timeline.events]
    });
    write_table(&file("locations"), columns, rows)?;

    let columns = [
        "location int64",
        "rank int64",
        "region text",
        "start_ns int64",
        "end_ns int64",
        "depth int64",
        "call_path int64",
        "call_site text",
    ];
    let depths = &trace.paths.depths();
    let rows = trace.all().flat_map(|(location, timeline)| {
        timeline.states.iter().map(move |state| {
            let name = &*trace.region(state.path).name;
            let site = definitions.strings.get(&trace.paths.get(state.path).site);
            row![
                location,
                trace.process(location),
                name,
                time(state.start),
                time(state.end),
                depths[state.path as usize],
                state.path,
                site.map(String::as_str)
            ]
        })
    });
    write_table(&file("states"), columns, rows)?;

    let columns = [
        "sender int64",
        "receiver int64",
        "send_location int64",
        "receive_location int64",
        "send_ns int64",
        "receive_ns int64",
        "communicator int64",
        "tag int64",
        "bytes int64",
        "kind text",
    ];
    let sends = (0..).zip(analysis.receives()).flat_map(|(location, receives)| {
        (0..).zip(receives).map(move |(nth, receive)| (EndRef { location, nth }, receive))
    });
    let rows = sends.filter(|&(send, _)| trace.send(send).peer != NONE).map(|(end_ref, receive)| {
        let send = trace.send(end_ref);
        let arrival = receive.map(|receive| time(trace.receive(receive).time));
        let sender = trace.process(end_ref.location);
        let receive_location = receive.map(|receive| receive.location);
        let kind = trace.message_kind(end_ref);
        row![
            sender,
            send.peer,
            end_ref.location,
            receive_location,
            time(send.time),
            arrival,
            send.comm.0,
            send.tag,
            send.bytes,
            kind.map(|(kind, _)| kind)
        ]
    });
    write_table(&file("messages"), columns, rows)?;

    let columns = [
        "task int64",
        "name text",
        "location int64",
        "start_ns int64",
        "end_ns int64",
        "submit_order int64",
        "iterations int64",
        "outlier boolean",
    ];
    let rows = tasks.0.iter().map(|task| {
        let name = &*trace.region(task.state.path).name;
        let state = task.state;
        row![
            task.id,
            name,
            task.visit.location,
            time(state.start),
            time(state.end),
            task.submit_order,
            task.iterations,
            task.is_outlier
        ]
    });
    write_table(&file("tasks"), columns, rows)?;

    let rows = tasks.0.iter().flat_map(|task| task.predecessors.iter().map(|&other| row![task.id, tasks.0[other].id]));
    write_table(&file("dependencies"), ["task int64", "predecessor int64"], rows)?;

    let series =
        trace.all().flat_map(|(location, timeline)| timeline.counters.iter().map(move |counter| (location, counter)));
    let rows = series.flat_map(|(location, (&counter, series))| {
        let counter = &definitions.counters[counter as usize];
        series.samples.iter().map(move |&(at, value)| row![location, &*counter.name, &*counter.unit, time(at), value])
    });
    write_table(&file("metrics"), ["location int64", "name text", "unit text", "time_ns int64", "value double"], rows)?;
    write_samples(trace, folder)
}

fn write_samples(trace: &Trace, folder: &Path) -> Result<()> {
    let stacks = &trace.definitions.stacks;
    let columns = [
        "location int64",
        "rank int64",
        "time_ns int64",
        "duration_ns int64",
        "state text",
        "function text",
        "stack int64",
    ];
    let rows = trace.all().flat_map(|(location, timeline)| {
        timeline.samples.iter().map(move |sample| {
            let function = stacks.functions.get(stacks.symbol(sample.context) as usize).map(|function| &*function.name);
            let (rank, time) = (trace.process(location), sample.time - trace.start);
            row![location, rank, time, sample.length, sample.kind.name(), function, sample.context]
        })
    });
    write_table(&folder.join("samples.parquet"), columns, rows)?;

    let columns =
        ["stack int64", "caller int64", "function text", "module text", "file text", "line int64", "inlined boolean"];
    let rows = (0u32..).zip(&stacks.contexts).map(|(number, context)| {
        let (function, caller) = (stacks.function(context), Some(context.caller).filter(|&caller| caller != NONE));
        let (file, line) = stacks.lines.get(context.line as usize).map(|(file, line)| (&**file, *line)).unzip();
        row![number, caller, &*function.name, &*function.module, file, line, context.is_inlined]
    });
    write_table(&folder.join("stacks.parquet"), columns, rows)
}
