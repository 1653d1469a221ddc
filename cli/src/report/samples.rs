//! The sampled profile as text.

use super::{
    cells::{call_path, count, percent},
    table::{MAX_ROWS, table},
};
use crate::text::{counted, printable};
use rtrace_analysis::{
    ShortNames,
    report::{SampledPath, Samples, duration},
};
use std::io::{Result, Write};

/// Rows with a smaller share of the sampled time are left to `--json`.
const MIN_SHARE: f64 = 0.01;
/// In the call tree, a function that passes this share of its time on to one callee shares its row.
const PASSED_SHARE: f64 = 0.97;

pub fn print(out: &mut impl Write, samples: &Samples, names: &ShortNames, process: &str) -> Result<()> {
    let (total, label) = (samples.seconds(), if samples.threads > 1 { " summed over threads" } else { "" });
    let is_shown = |seconds: f64| seconds >= MIN_SHARE * total;
    let rows = samples.functions.iter().filter(|function| is_shown(function.exclusive.seconds)).map(|function| {
        let own = function.exclusive;
        let caller = function.callers.first().map(|most| match function.callers.len() {
            1 => format!(" < {}", names.get(&most.name)),
            _ => format!(" < {} ({})", names.get(&most.name), percent(most.seconds / own.seconds)),
        });
        [
            duration(own.seconds),
            percent(own.seconds / total),
            count(function.samples),
            percent((1.0 - function.running_seconds / own.seconds).max(0.0)),
            duration(own.min),
            duration(own.max),
            format!("{}.{}", own.max_rank, own.max_thread),
            names.get(&function.name) + &caller.unwrap_or_default(),
        ]
    });
    let title = format!(
        "Sampled functions{label}, and their spread over threads: {}",
        counted(samples.count, "sample", "samples")
    );
    let most_in = format!("in {process}.thread");
    let header = ["exclusive", "share", "samples", "off CPU", "least", "most", &most_in, "function < main caller"];
    table(out, &title, header, rows)?;
    samples.notes.iter().try_for_each(|note| writeln!(out, "  note: {}", printable(note)))?;

    let rows = call_tree(&samples.call_paths, MIN_SHARE * total).into_iter().map(|(depth, chain)| {
        let (path, outwards) = (chain[0], chain.iter().map(|path| &path.name));
        let name = "  ".repeat(depth) + &call_path(names, outwards, None);
        [duration(path.inclusive_seconds), percent(path.inclusive_seconds / total), count(path.samples), name]
    });
    table(out, &format!("Sampled call tree{label}"), ["inclusive", "share", "samples", "function"], rows)?;

    let rows = samples.lines.iter().filter(|line| is_shown(line.seconds)).map(|line| {
        let place = format!("{} in {}", line.source.rsplit('/').next().unwrap_or_default(), names.get(&line.function));
        [duration(line.seconds), percent(line.seconds / total), count(line.samples), place]
    });
    table(out, &format!("Sampled source lines{label}"), ["time", "share", "samples", "line"], rows)?;

    // Where no function is between a call and `main`, the table of call paths says it all, and exactly.
    let has_stacks = samples.mpi_calls.iter().any(|call| is_shown(call.seconds) && call.call_path.len() > 1);
    let rows = samples.mpi_calls.iter().filter(|call| has_stacks && is_shown(call.seconds)).map(|call| {
        let path = call_path(names, [&call.name].into_iter().chain(call.call_path.iter().rev()), None);
        [duration(call.seconds), percent(call.seconds / total), count(call.samples), path]
    });
    table(out, &format!("Sampled stacks of MPI calls{label}"), ["time", "share", "samples", "stack"], rows)
}

/// The rows that fit into a table, from the top down. Each has its depth and its functions, innermost first. Of the
/// runtime's functions, only those that the program calls itself are shown.
fn call_tree(paths: &[SampledPath], least: f64) -> Vec<(usize, Vec<&SampledPath>)> {
    let (mut heaviest_callee, mut calls_program) = (vec![0.0f64; paths.len()], vec![false; paths.len()]);
    for path in paths.iter().rev() {
        let Some(parent) = path.parent.map(|parent| parent as usize) else { continue };
        let leads_to_program = !path.is_runtime || calls_program[path.id as usize];
        calls_program[parent] |= leads_to_program;
        if leads_to_program {
            heaviest_callee[parent] = heaviest_callee[parent].max(path.inclusive_seconds);
        }
    }
    let mut shown: Vec<_> = paths
        .iter()
        .filter(|path| {
            let is_inside_runtime = path.parent.is_none_or(|parent| paths[parent as usize].is_runtime);
            let is_hidden = path.is_runtime && (is_inside_runtime || calls_program[path.id as usize]);
            let is_passed_on = heaviest_callee[path.id as usize] >= PASSED_SHARE * path.inclusive_seconds;
            path.inclusive_seconds >= least && !is_hidden && !is_passed_on
        })
        .collect();
    // The sort is stable, so a parent stays ahead of a child that has all its time.
    shown.sort_by(|one, other| other.inclusive_seconds.total_cmp(&one.inclusive_seconds));
    shown.truncate(MAX_ROWS);
    let route = |path: &SampledPath| {
        let outwards = std::iter::successors(Some(path.id), |&id| paths[id as usize].parent);
        let mut places: Vec<_> = outwards.filter_map(|id| shown.iter().position(|other| other.id == id)).collect();
        places.reverse();
        places
    };
    let mut rows: Vec<_> = shown.iter().map(|&path| (route(path), path)).collect();
    rows.sort_by(|one, other| one.0.cmp(&other.0));
    let chain = |path| {
        let callers =
            std::iter::successors(Some(path), |inner: &&SampledPath| paths.get(inner.parent? as usize)).skip(1);
        let own = callers.take_while(|caller| shown.iter().all(|other| other.id != caller.id));
        // The outermost frame is the program's entry point.
        [path].into_iter().chain(own.filter(|caller| !caller.is_runtime && caller.parent.is_some())).collect()
    };
    rows.into_iter().map(|(route, path)| (route.len() - 1, chain(path))).collect()
}
