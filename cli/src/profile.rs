//! What `--profile` prints and writes, and `--last` for the whole run.

use crate::{
    folder::replace_file,
    text::{counted, list, printable, quoted, shortened},
};
use anyhow::Result;
use bytesize::ByteSize;
use indicatif::HumanCount;
use rtrace_analysis::ShortNames;
use rtrace_merge::{Line, Profile, Sampled};
use rtrace_recorder::Pattern;
use serde_json::json;
use std::{
    cmp::Reverse,
    fmt::{self, Display, Formatter},
    path::Path,
    time::Duration,
};

const TOP_LINES: usize = 15;
const WHOLE_RUN_LINES: usize = 3;
const SUGGESTIONS: usize = 10;
/// A function that is called this often, and is this short including its probes, is not worth tracing.
const HOT_CALLS: u64 = 1000;
const SHORT: Duration = Duration::from_micros(50);

pub struct Report<'a> {
    pub profile: &'a Profile,
    pub path: &'a Path,
}

fn trace_bytes<'a>(lines: impl IntoIterator<Item = &'a Line>) -> u64 {
    lines.into_iter().fold(0, |all, line| all.saturating_add(line.bytes))
}

impl Report<'_> {
    /// The short, hot functions. The one that would take most of a trace comes first.
    fn to_exclude(&self) -> Vec<&Line> {
        let is_short = |line: &&Line| line.inclusive.as_secs_f64() < SHORT.as_secs_f64() * line.calls as f64;
        let hot = self.profile.lines.iter().filter(|line| line.is_function && line.calls >= HOT_CALLS);
        let mut lines: Vec<_> = hot.filter(is_short).collect();
        lines.sort_by_key(|line| Reverse(line.bytes));
        lines
    }

    pub fn write(&self) -> Result<()> {
        let region = |line: &Line| {
            json!({
                "name": line.name,
                "calls": line.calls,
                "inclusive_seconds": line.inclusive.as_secs_f64(),
                "exclusive_seconds": line.exclusive.as_secs_f64(),
                "trace_bytes": line.bytes,
            })
        };
        let mut all = json!({
            "regions": self.profile.lines.iter().map(region).collect::<Vec<_>>(),
            "trace_bytes": trace_bytes(&self.profile.lines),
            "lost_events": self.profile.lost,
            "exclude": self.to_exclude().iter().map(|line| Pattern::escape(&line.name)).collect::<Vec<_>>(),
        });
        let sampled = |function: &Sampled| {
            let [inclusive, exclusive] = [function.inclusive, function.exclusive].map(|time| time.as_secs_f64());
            json!({ "name": function.name, "inclusive_seconds": inclusive, "exclusive_seconds": exclusive })
        };
        if !self.profile.sampled.is_empty() {
            all["sampled_functions"] = self.profile.sampled.iter().map(sampled).collect();
        }
        replace_file(self.path, |new| Ok(std::fs::write(new, format!("{all:#}\n"))?))
    }
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Profile { lines, lost, warnings, over_budget, .. } = self.profile;
        let calls = lines.iter().fold(0u64, |all, line| all.saturating_add(line.calls));
        write!(
            out,
            "a profile of {}, {} lost; times are summed over all threads",
            counted(calls, "call", "calls"),
            HumanCount(*lost)
        )?;
        write!(out, "\n  {:>12}  {:>12}  {:>13}  region", "by itself", "with callees", "calls")?;
        let names = ShortNames::for_tables(lines.iter().map(|line| &*line.name));
        for line in lines.iter().take(TOP_LINES) {
            let [own, all] = [line.exclusive, line.inclusive].map(|time| time.as_secs_f64());
            write!(
                out,
                "\n  {own:10.3} s  {all:10.3} s  {:>13}  {}",
                HumanCount(line.calls).to_string(),
                printable(&names.get(&line.name))
            )?;
        }
        write!(out, "\n  a full trace would take about {}", ByteSize(trace_bytes(lines)).display().si())?;
        let to_exclude: Vec<_> = self.to_exclude().into_iter().take(SUGGESTIONS).collect();
        if !to_exclude.is_empty() {
            let rest = ByteSize(trace_bytes(lines) - trace_bytes(to_exclude.iter().copied())).display().si();
            write!(out, ", or {rest} without the short, hot functions:\n   ")?;
            to_exclude
                .iter()
                .try_for_each(|line| write!(out, " -x {}", printable(&quoted(Pattern::escape(&line.name).as_ref()))))?;
        }
        if !over_budget.is_empty() {
            write!(
                out,
                "\n  over budget, and so only partly counted: {}",
                printable(&list(over_budget.iter().cloned()))
            )?;
        }
        if *lost > 0 {
            write!(out, "\n  note: events were lost, so the totals are too low; raise --buffer-size")?;
        }
        warnings.iter().try_for_each(|note| write!(out, "\n  note: {}", printable(note)))?;
        write!(out, "\n  all totals: {}", printable(&quoted(self.path)))
    }
}

pub struct WholeRun<'a> {
    pub report: &'a Report<'a>,
    pub duration: Duration,
}

impl Display for WholeRun<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Report { profile: Profile { lines, sampled, .. }, path } = self.report;
        write!(
            out,
            "the archive has the end of {:.2} s; over all that time and all threads:",
            self.duration.as_secs_f64()
        )?;
        let traced = lines.iter().map(|line| (&line.name, line.exclusive, counted(line.calls, "call ", "calls")));
        let sampled = sampled.iter().filter(|function| lines.iter().all(|line| line.name != function.name));
        let sampled = sampled.map(|function| (&function.name, function.exclusive, "sampled".into()));
        let rows: Vec<_> = traced.take(WHOLE_RUN_LINES).chain(sampled.take(WHOLE_RUN_LINES)).collect();
        let width = rows.iter().map(|(name, ..)| shortened(name).chars().count()).max().unwrap_or(0);
        for (name, time, calls) in rows {
            write!(out, "\n  {:width$}  {:9.3} s  {calls:>17}", shortened(name), time.as_secs_f64())?;
        }
        write!(out, "\n  all totals: {}", printable(&quoted(path)))
    }
}
