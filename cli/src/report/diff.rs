//! `rtrace diff`.

use super::{
    cells::{count, size},
    print, survey,
    table::table,
};
use crate::{
    arguments,
    message::tell,
    text::{counted, printable},
};
use anyhow::{Context, Result};
use rtrace_analysis::{
    Selection, ShortNames,
    diff::{Change, Diff, WaitChange},
    report::duration,
};
use rtrace_parallel::World;
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// A smaller common factor is not mentioned.
const NOTABLE_FACTOR: f64 = 0.03;

pub fn diff(arguments::Diff { archives, json, fail_above }: &arguments::Diff) -> Result<ExitCode> {
    let run =
        |archive| survey(archive, &World::alone(), Selection::default(), ("analysing", 2.0), |survey| survey.run());
    let runs = archives.iter().filter_map(|archive| run(archive).transpose()).collect::<Result<_>>()?;
    let diff = Diff::of(runs).context("there is no archive")?;
    print(json.then_some(&diff), |out| as_text(out, &diff))?;
    let limit = fail_above.filter(|&limit| diff.slowdown > limit);
    limit.inspect(|limit| {
        tell(format_args!("the last run is {:.1}% slower, which is above {}%", 100.0 * diff.slowdown, 100.0 * limit))
    });
    Ok(if limit.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn signed(seconds: f64) -> String {
    format!("{}{}", if seconds < 0.0 { '-' } else { '+' }, duration(seconds.abs()))
}

fn as_text(mut out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let [first, .., last] = &diff.runs[..] else { return Ok(()) };
    let labels: Vec<_> = (1..=diff.runs.len()).map(|nth| format!("run {nth}")).collect();
    for (label, run) in labels.iter().zip(&diff.runs) {
        let ranks = if run.ranks == 0 { String::new() } else { format!("{}, ", counted(run.ranks, "rank", "ranks")) };
        writeln!(out, "{label}: {}: {ranks}{}", printable(&run.archive), duration(run.seconds))?;
    }
    diff.warnings.iter().try_for_each(|warning| writeln!(out, "note: {}", printable(warning)))?;
    let (how, is_scaling) = (if diff.slowdown < 0.0 { "less" } else { "more" }, first.ranks != last.ranks);
    writeln!(out, "\nThe last run takes {:.1}% {how} time than the first.", 100.0 * diff.slowdown.abs())?;
    if (diff.common_factor - 1.0).abs() > NOTABLE_FACTOR {
        let cause =
            if is_scaling { "a problem that grows with the ranks" } else { "another machine, compiler or input" };
        writeln!(
            out,
            "Most functions take {:.2} times as long in sum, as with {cause}. The changes leave that out.",
            diff.common_factor
        )?;
    }
    if diff.changes.is_empty() && diff.waits.is_empty() {
        writeln!(out, "No function and no wait has changed by more than the noise.")?;
    }

    let header =
        |last: &[&'static str]| ["change"].into_iter().chain(labels.iter().map(String::as_str)).chain(last.to_vec());
    let figures =
        |seconds: f64, times: &[f64]| [vec![signed(seconds)], times.iter().copied().map(duration).collect()].concat();
    let names = ShortNames::for_tables(diff.changes.iter().map(|change| &*change.function));
    let function = |Change { function, seconds, noise_seconds, times, calls }: &Change| {
        let calls = match calls[..] {
            [Some(before), .., Some(after)] if before != after => {
                format!(", called {} times instead of {}", count(after), count(before))
            }
            _ => String::new(),
        };
        [figures(*seconds, times), vec![duration(*noise_seconds), names.get(function) + &calls]].concat()
    };
    let title =
        if is_scaling { "What does not scale: own time summed over threads" } else { "Own time summed over threads" };
    table(&mut out, title, header(&["noise", "function"]), diff.changes.iter().map(function))?;
    let wait = |WaitChange { kind, waiting_in, seconds, times }: &WaitChange| {
        let call = if waiting_in.is_empty() { String::new() } else { format!(", mostly in {waiting_in}") };
        [figures(*seconds, times), vec![format!("{kind}{call}")]].concat()
    };
    table(&mut out, "Waits summed over threads", header(&["kind"]), diff.waits.iter().map(wait))?;
    let traffic = diff.traffic.iter().flat_map(|traffic| {
        let rows = [(&traffic.messages, count as fn(u64) -> String, "messages"), (&traffic.bytes, size, "bytes")];
        rows.map(|(all, cell, name)| all.iter().copied().map(cell).chain([name.into()]))
    });
    table(&mut out, "Point-to-point traffic", header(&["of"]).skip(1), traffic)
}
