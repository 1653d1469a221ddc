//! The report as one page that needs no other file. Its size has a limit, whatever that of the trace.

mod blocks;

use crate::{Analysis, Report, ShortNames, critical_path::Stretch, trace::Trace};
use indexmap::IndexSet;
use serde_json::{Value, json};

const MAX_ARROWS: usize = 60_000;
const MAX_STRETCHES: usize = 20_000;
const MAX_PROFILE_ROWS: usize = 2000;
const MAX_NAMES: usize = 10_000;
/// For the name of a thread, a process or a node.
const MAX_LABEL_BYTES: usize = 200;
/// The regions' full names share this many bytes.
const NAME_BYTES: usize = 4_000_000;
/// More ranks share the rows and columns of the matrix.
const MAX_MATRIX_SIDE: usize = 64;
const SCRIPTS: [&str; 5] = [
    concat!("/*\n", include_str!("d3/LICENSE"), "*/"),
    include_str!("d3/d3.min.js"),
    include_str!("common.js"),
    include_str!("timeline.js"),
    include_str!("tables.js"),
];

fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_LABEL_BYTES)]
}

impl Analysis {
    pub fn page(&self, report: &Report) -> String {
        let all = &report.profile.regions;
        let full = ShortNames::new(all.iter().map(|region| &*region.name), NAME_BYTES / all.len().clamp(1, MAX_NAMES));
        let regions = all.iter().take(MAX_PROFILE_ROWS);
        let data = json!({
            "archive": report.archive,
            "seconds": report.seconds,
            "events": report.events,
            "ranks": report.ranks,
            "processes": report.processes.len(),
            "findings": report.findings,
            "warnings": report.warnings,
            "efficiency": report.efficiency,
            "waits": report.wait_states.all().map(|(name, state)| (name, state.seconds)),
            "tasks": report.tasks.as_ref().map(|tasks| json!({
                "count": tasks.count, "idle": tasks.idle_share, "span": tasks.span_seconds,
                "area": tasks.area_bound_seconds, "chain": tasks.critical_path_bound_seconds,
            })),
            "profile": regions.map(|region| json!({
                "name": report.names.get(&region.name), "fullName": full.get(&region.name), "kind": region.kind,
                "calls": region.calls,
                "inclusive": region.inclusive.seconds, "exclusive": region.exclusive,
            })).collect::<Vec<_>>(),
            "regionSum": report.region_sum.label,
            "mpiSum": report.mpi_sum.label,
            "regionCount": report.profile.regions.len(),
            "matrix": matrix(report),
            "timeline": self.timeline(&report.names, &full),
        });
        // In JSON these occur only within strings, where the escapes mean the same.
        let data = data.to_string().replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
        format!(include_str!("page.html"), style = include_str!("page.css"), data = data, scripts = SCRIPTS.join("\n"))
    }

    fn timeline(&self, brief: &ShortNames, full: &ShortNames) -> Value {
        let (trace, definitions) = (&self.trace, &self.trace.definitions);
        let ((mut lanes, grain), mut shown) = (blocks::lanes(trace), IndexSet::new());
        for region in lanes.iter_mut().flatten().flat_map(|lane| &mut lane.regions) {
            *region = shown.insert_full(*region).0.min(MAX_NAMES) as u32;
        }
        let names = shown.iter().take(MAX_NAMES).map(|&region| &definitions.regions[region as usize]);
        let names = names.map(|region| { json!({ "name": brief.get(&region.name), "fullName": full.get(&region.name), "kind": region.style }) });
        let threads = (0..).zip(lanes).filter(|(_, lanes)| !lanes.is_empty()).map(|(location, lanes): (u32, _)| {
            let (own, process) = (&definitions.locations[location as usize], trace.process(location));
            let span =
                trace.timelines[location as usize].span.map(|(start, end)| [start - trace.start, end - trace.start]);
            let owner = &definitions.processes[process as usize];
            json!({
                "location": location, "name": short(&own.name), "process": process, "processName": short(&owner.name),
                "isChild": owner.creator.is_some(), "node": short(&owner.node), "span": span, "lanes": lanes,
            })
        });
        let messages: usize = self.messages.iter().map(Vec::len).sum();
        // Every nth message could be of one sender alone.
        let is_kept =
            |nth: usize| (nth as f64 * std::f64::consts::SQRT_2).fract() * (messages as f64) < MAX_ARROWS as f64;
        let arrows = self.messages.iter().flatten().enumerate().filter(|&(nth, _)| is_kept(nth)).map(|(_, message)| {
            let (send, receive) = (trace.send(message.send), trace.receive(message.receive));
            json!([
                send.time - trace.start,
                receive.time - trace.start,
                message.send.location,
                message.receive.location,
                send.bytes,
                send.tag
            ])
        });
        json!({
            "length": trace.end - trace.start,
            "focus": self.tasks.span().or(trace.working_time()).map(|(start, end)| [start - trace.start, end - trace.start]),
            "grain": grain,
            "isCutOff": trace.paths.depths().iter().any(|&depth| depth as usize >= blocks::MAX_DEPTH).then_some(blocks::MAX_DEPTH),
            "regions": names.chain([json!({ "name": "another region", "kind": "function" })]).collect::<Vec<_>>(),
            "threads": threads.collect::<Vec<_>>(),
            "messageCount": messages,
            "messages": arrows.collect::<Vec<_>>(),
            "criticalPath": self.path_to_draw(trace),
        })
    }

    /// A graph of tasks has its last chain in place of the path through MPI's calls.
    fn path_to_draw(&self, trace: &Trace) -> Vec<[i64; 3]> {
        let chain = self.tasks.last_chain();
        let chain: Vec<_> = chain
            .iter()
            .map(|task| Stretch { start: task.state.start, end: task.state.end, location: task.visit.location })
            .collect();
        let all = if chain.len() > 1 { &chain } else { &self.critical_path };
        let merged = all.chunks(all.len().div_ceil(MAX_STRETCHES).max(1)).filter_map(|some| {
            let longest = some.iter().max_by_key(|stretch| stretch.end - stretch.start)?;
            Some([some.first()?.start - trace.start, some.last()?.end - trace.start, longest.location.into()])
        });
        merged.collect()
    }
}

fn matrix(report: &Report) -> Value {
    let ranks = report.traffic.pairs.iter().map(|pair| pair.from.max(pair.to) as usize + 1).max().unwrap_or(0);
    let (step, mut cells) = (ranks.div_ceil(MAX_MATRIX_SIDE).max(1), std::collections::BTreeMap::<_, [u64; 2]>::new());
    for pair in &report.traffic.pairs {
        let cell = cells.entry([pair.from, pair.to].map(|rank| rank as usize / step)).or_default();
        *cell = [cell[0] + pair.messages, cell[1].saturating_add(pair.bytes)];
    }
    json!({ "ranks": ranks, "step": step, "cells": cells.into_iter().collect::<Vec<_>>() })
}
