//! All that the page knows before it has read any block. `page/types.d.ts` declares the same for JavaScript.

use super::track::Link;
use crate::{
    analysis::Analysis,
    names::ShortNames,
    report::{Report, kind_name},
    trace::{Function, Owner, SampleKind, Summary},
    waits::Kind,
};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The budget for the full names of all regions and functions together.
const NAME_BYTES: usize = 4_000_000;
/// The limit for any other text, such as the name of a thread.
const MAX_LABEL_BYTES: usize = 400;

/// The roots of one location's tracks.
#[derive(Default, Serialize)]
pub struct Roots {
    pub tracks: BTreeMap<&'static str, Link>,
    pub counters: BTreeMap<u32, Link>,
}

fn label(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]
}

/// An index of -1 refers to nothing.
pub fn of(analysis: &Analysis<'_>, report: &Report, roots: Vec<Roots>, shared: BTreeMap<&'static str, Link>) -> Value {
    let (trace, definitions, stacks) =
        (analysis.trace, &analysis.trace.definitions, &analysis.trace.definitions.stacks);
    let paths = || (0..trace.paths.count() as u32).map(|path| trace.paths.get(path));
    let regions: IndexSet<_> = paths().map(|path| path.region).collect();
    let names = regions.iter().map(|&region| &*definitions.regions[region as usize].name);
    let names = names.chain(stacks.functions.iter().map(|function| &*function.name));
    let full = ShortNames::new(names.clone(), (NAME_BYTES / names.count().max(1)).max(20));
    // Most names are not shortened, and are then stored once.
    let name =
        |name: &str| (report.names.get(name), Some(full.get(name)).filter(|full| *full != report.names.get(name)));
    let region = |&number: &u32| {
        let (region, (name, full)) =
            (&definitions.regions[number as usize], name(&definitions.regions[number as usize].name));
        let source = region.file.as_ref().map(|file| format!("{}:{}", label(file), region.line));
        json!({ "name": name, "fullName": full, "kind": region.kind, "source": source })
    };
    let function = |function: &Function| {
        let ((name, full), source) = (name(&function.name), function.source.as_deref().map(label));
        json!({ "name": name, "fullName": full, "source": source, "isRuntime": function.owner == Owner::Runtime })
    };
    let strings =
        paths().map(|path| path.site).chain(trace.summaries.iter().flat_map(|it| it.sent_by_kind.keys().copied()));
    let strings = strings.chain(trace.summaries.iter().flat_map(|it| &it.files).map(|(key, _)| key.file.name));
    let strings: BTreeMap<_, _> = strings.filter_map(|id| Some((id, label(definitions.strings.get(&id)?)))).collect();

    let (mut path_times, mut stack_times) = (vec![0i64; trace.paths.count()], vec![0i64; stacks.contexts.len()]);
    let (depths, mut has_blocked) = (trace.paths.depths(), false);
    let location = |((number, summary), roots): ((u32, &Summary), Roots)| {
        summary
            .totals
            .iter()
            .for_each(|it| path_times[it.path as usize] = path_times[it.path as usize].saturating_add(it.exclusive));
        let outside_mpi = summary.samples.iter().filter(|sum| !analysis.activities.is_in_mpi(sum.path));
        for sum in outside_mpi {
            match sum.kind {
                SampleKind::Waiting => has_blocked = true,
                _ => stack_times[sum.context as usize] += sum.length,
            }
        }
        json!({
            "name": label(&definitions.locations[number as usize].name), "process": trace.process(number),
            "isStream": trace.is_stream(number),
            "depth": summary.totals.iter().map(|total| depths[total.path as usize] + 1).max().unwrap_or(0),
            "tracks": roots.tracks, "counters": roots.counters,
        })
    };
    let locations: Vec<_> = trace.all().zip(roots).map(location).collect();
    let processes = (0..).zip(&definitions.processes).map(|(number, process)| {
        json!({ "name": label(&definitions.process_name(number)), "node": label(&process.node), "isRank": process.is_rank })
    });
    let contexts = || (0..).zip(&stacks.contexts);
    let from_origin = |(start, end): (i64, i64)| [start - trace.origin, end - trace.origin];
    json!({
        "archive": report.archive,
        "events": report.events,
        "span": from_origin((trace.start, trace.end)),
        "focus": analysis.tasks.span().or(analysis.plan.working_time).map(from_origin),
        "findings": report.findings,
        "warnings": report.warnings.iter().chain(report.samples.iter().flat_map(|it| &it.notes)).collect::<Vec<_>>(),
        "efficiency": report.efficiency.as_ref().map(|all| all.without_start_and_end.as_ref().unwrap_or(&all.whole_run)),
        "waits": report.wait_states.all().map(|(name, state)| (name, state.seconds)),
        "waitKinds": (0..=Kind::Finalize as usize).map(kind_name).collect::<Vec<_>>(),
        "hasBlocked": has_blocked,
        "tasks": report.tasks.as_ref().map(|tasks| json!({
            "count": tasks.count, "idle": tasks.idle_share, "span": tasks.span_seconds,
            "area": tasks.area_bound_seconds, "chain": tasks.critical_path_bound_seconds,
        })),
        "regions": regions.iter().map(region).collect::<Vec<_>>(),
        "paths": {
            "parents": paths().map(|path| path.parent.cast_signed()).collect::<Vec<_>>(),
            "regions": paths().map(|path| regions.get_index_of(&path.region)).collect::<Vec<_>>(),
            "sites": paths().map(|path| path.site.cast_signed()).collect::<Vec<_>>(),
            "times": path_times,
        },
        "functions": stacks.functions.iter().map(function).collect::<Vec<_>>(),
        "stacks": {
            "parents": contexts().map(|(_, context)| context.caller.cast_signed()).collect::<Vec<_>>(),
            "functions": contexts().map(|(_, context)| context.function).collect::<Vec<_>>(),
            "responsible": contexts().map(|(number, _)| stacks.responsible(number).cast_signed()).collect::<Vec<_>>(),
            "lines": contexts().map(|(_, context)| context.line.cast_signed()).collect::<Vec<_>>(),
            "times": stack_times,
        },
        "lines": stacks.lines.iter().map(|(file, line)| format!("{}:{line}", label(file))).collect::<Vec<_>>(),
        "strings": strings,
        "counters": definitions.counters.iter().map(|it| json!({ "name": label(&it.name), "unit": label(&it.unit) })).collect::<Vec<_>>(),
        "processes": processes.collect::<Vec<_>>(),
        "locations": locations,
        "tracks": shared,
    })
}
