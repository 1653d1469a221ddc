//! The data of the page's space-time view, which `timeline.js` draws.

use super::blocks;
use crate::{analysis::Analysis, critical_path::Segment, names::ShortNames};
use indexmap::IndexSet;
use serde_json::{Value, json};

const MAX_ARROWS: usize = 60_000;
const MAX_SEGMENTS: usize = 20_000;
/// Further regions are all shown as "another region".
pub const MAX_NAMES: usize = 10_000;
/// The limit for the name of a thread, a process or a node.
const MAX_LABEL_BYTES: usize = 200;

fn label(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_LABEL_BYTES)]
}

pub fn data(analysis: &Analysis, short: &ShortNames, full: &ShortNames) -> Value {
    let trace = &analysis.trace;
    let definitions = &analysis.trace.definitions;
    let (mut tracks, merge_below) = blocks::tracks(trace);
    let mut shown = IndexSet::new();
    for region in tracks.iter_mut().flatten().flat_map(|track| &mut track.regions) {
        *region = shown.insert_full(*region).0.min(MAX_NAMES) as u32;
    }
    let names = shown.iter().take(MAX_NAMES).map(|&region| &definitions.regions[region as usize]);
    let names = names.map(
        |region| json!({ "name": short.get(&region.name), "fullName": full.get(&region.name), "kind": region.kind }),
    );
    let threads = (0..).zip(tracks).filter(|(_, tracks)| !tracks.is_empty()).map(|(location, tracks): (u32, _)| {
        let thread = &definitions.locations[location as usize];
        let process = trace.process(location);
        let span = trace.timelines[location as usize].span.map(|(start, end)| [start - trace.start, end - trace.start]);
        let owner = &definitions.processes[process as usize];
        json!({
            "location": location, "name": label(&thread.name), "process": process, "processName": label(&owner.name),
            "isChild": owner.creator.is_some(), "node": label(&owner.node), "span": span, "tracks": tracks,
        })
    });
    let messages: usize = analysis.messages.iter().map(Vec::len).sum();
    // Samples with an irrational stride, because every nth message could come from the same sender.
    let is_kept = |nth: usize| (nth as f64 * std::f64::consts::SQRT_2).fract() * (messages as f64) < MAX_ARROWS as f64;
    let arrows = analysis.messages.iter().flatten().enumerate().filter(|&(nth, _)| is_kept(nth)).map(|(_, message)| {
        let send = trace.send(message.send);
        let receive = trace.receive(message.receive);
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
        "focus": analysis.tasks.span().or(trace.working_time()).map(|(start, end)| [start - trace.start, end - trace.start]),
        "mergeBelow": merge_below,
        "isCutOff": trace.paths.depths().iter().any(|&depth| depth as usize >= blocks::MAX_DEPTH).then_some(blocks::MAX_DEPTH),
        "regions": names.chain([json!({ "name": "another region", "kind": "function" })]).collect::<Vec<_>>(),
        "threads": threads.collect::<Vec<_>>(),
        "messageCount": messages,
        "messages": arrows.collect::<Vec<_>>(),
        "criticalPath": path_to_draw(analysis),
    })
}

/// The critical path as `[start, end, location]`. For a task graph, the last chain is drawn instead.
fn path_to_draw(analysis: &Analysis) -> Vec<[i64; 3]> {
    let trace = &analysis.trace;
    let chain = analysis.tasks.last_chain();
    let chain: Vec<_> = chain
        .iter()
        .map(|task| Segment { start: task.state.start, end: task.state.end, location: task.visit.location })
        .collect();
    let all = if chain.len() > 1 { &chain } else { &analysis.critical_path };
    let merged = all.chunks(all.len().div_ceil(MAX_SEGMENTS).max(1)).filter_map(|chunk| {
        let longest = chunk.iter().max_by_key(|segment| segment.end - segment.start)?;
        Some([chunk.first()?.start - trace.start, chunk.last()?.end - trace.start, longest.location.into()])
    });
    merged.collect()
}
