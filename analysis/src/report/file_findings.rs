//! Words the slow uses of files as findings.

use super::{
    finding::{Finding, TotalTime, finding},
    sections::{FileUse, Pattern, Report},
};
use crate::units::ratio;
use bytesize::ByteSize;

/// Fewer calls than this for each process are no flood, however short the run.
const MIN_FLOOD: u64 = 1_000;
/// Every job spends some time on its files.
const MIN_SHARE: f64 = 0.05;
/// A file or a process with this share of a pattern's time stands for all.
const DOMINANT_SHARE: f64 = 0.9;

pub fn find(report: &Report, total: TotalTime) -> Vec<Finding> {
    let patterns = report.io.iter().flat_map(|io| Pattern::ALL.into_iter().zip(&io.patterns));
    let findings = patterns.filter_map(|(pattern, found)| of_pattern(report, total, pattern, found.as_ref()?));
    findings.filter(|finding| finding.share >= MIN_SHARE).collect()
}

fn size(bytes: f64) -> String {
    ByteSize(bytes as u64).display().si().to_string()
}

fn of_pattern(report: &Report, total: TotalTime, pattern: Pattern, found: &FileUse) -> Option<Finding> {
    let &FileUse { calls, opens, bytes, seconds, files, ref file, process: (process, in_process), .. } = found;
    let is_alone = report.ranks > 1 && in_process >= DOMINANT_SHARE * seconds && (process as usize) < report.ranks;
    // The other ranks cannot end before this one, so its time is lost for all.
    let total = if is_alone { TotalTime::unlabelled(report.seconds) } else { total };
    let is_flood = calls >= MIN_FLOOD * if is_alone { 1 } else { report.ranks.max(1) as u64 };
    let who = &report.processes[process as usize].name;
    let site = found.site.as_deref().map(|site| format!(" in {}", report.site(site))).unwrap_or_default();
    let target =
        if files == 1 || file.1 >= DOMINANT_SHARE * seconds { file.0.clone() } else { format!("{files} files") };
    let (each, all, rate) =
        (size(ratio(bytes as f64, calls as f64)), size(bytes as f64), size(ratio(bytes as f64, seconds)));
    let site = if is_alone { format!("{site} on {who}") } else { site };
    let text = |cost: String| match pattern {
        Pattern::SmallWrites if is_flood => {
            format!(
                "{calls} small writes{site}, of {each} on average to {target}, take {cost}; collect the data and write it at once"
            )
        }
        Pattern::SmallReads if is_flood => {
            format!("{calls} small reads{site}, of {each} on average from {target}, take {cost}; read larger blocks")
        }
        Pattern::Metadata if is_flood && 10 * opens < calls => {
            format!("{calls} calls such as stat and seek{site}, on {target}, take {cost}; ask once and keep the answer")
        }
        Pattern::Metadata if is_flood => {
            format!("a storm of {opens} opens{site}, of {target}, takes {cost}; keep files open, or use fewer")
        }
        Pattern::Metadata => format!("opening and closing {target}{site} takes {cost}"),
        Pattern::Syncs => format!("{calls} syncs{site}, of {target}, take {cost}; sync less often"),
        Pattern::LargeWrites if is_alone => format!(
            "one rank writes for all: {all} to {target}{site} at {rate}/s, which takes {cost}; let each rank write its part, as with MPI-IO"
        ),
        Pattern::SmallWrites | Pattern::LargeWrites => {
            format!("writing {all} to {target}{site} at {rate}/s takes {cost}")
        }
        Pattern::SmallReads | Pattern::LargeReads => {
            format!("reading {all} from {target}{site} at {rate}/s takes {cost}")
        }
    };
    Some(finding(seconds, total, text).at(found.place))
}
