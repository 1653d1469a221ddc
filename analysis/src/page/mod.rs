//! Builds the report as one self-contained HTML page. The page's size is bounded, however large the trace is.

mod blocks;
mod matrix;
mod timeline;

use crate::{analysis::Analysis, names::ShortNames, report::Report};
use serde_json::json;

const MAX_PROFILE_ROWS: usize = 2000;
const MAX_SAMPLED_ROWS: usize = 100;
/// The budget for the full names of all regions together.
const NAME_BYTES: usize = 4_000_000;
const SCRIPTS: [&str; 5] = [
    concat!("/*\n", include_str!("d3/LICENSE"), "*/"),
    include_str!("d3/d3.min.js"),
    include_str!("common.js"),
    include_str!("timeline.js"),
    include_str!("tables.js"),
];

impl Analysis {
    pub fn page(&self, report: &Report) -> String {
        let all = &report.profile.regions;
        let full = ShortNames::new(
            all.iter().map(|region| &*region.name),
            NAME_BYTES / all.len().clamp(1, timeline::MAX_NAMES),
        );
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
            "samples": report.samples.as_ref().map(|samples| json!({
                "count": samples.count, "notes": samples.notes,
                "functions": samples.functions.iter().take(MAX_SAMPLED_ROWS).map(|function| json!({
                    "name": report.names.get(&function.name), "samples": function.samples,
                    "inclusive": function.inclusive.seconds, "exclusive": function.exclusive,
                })).collect::<Vec<_>>(),
            })),
            "regionSum": report.region_sum.label,
            "mpiSum": report.wait_sum.label,
            "regionCount": report.profile.regions.len(),
            "matrix": matrix::data(report),
            "timeline": timeline::data(self, &report.names, &full),
        });
        // Keeps a name from closing the script element. In JSON these characters occur only inside strings, where the
        // escapes are equivalent.
        let data = data.to_string().replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
        format!(include_str!("page.html"), style = include_str!("page.css"), data = data, scripts = SCRIPTS.join("\n"))
    }
}
