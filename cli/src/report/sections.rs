//! The report as text.

use super::{
    cells::{call_path, count, percent, size},
    files_and_locks, gpus, samples,
    table::table,
};
use crate::text::{counted, list, printable};
use bytesize::ByteSize;
use rtrace_analysis::{
    Report, ShortNames,
    report::{Efficiency, Factors, PathProfile, TaskFigures, duration},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Result, Write},
};

/// Prints the findings, and then each section for which the archive has data.
pub fn print(out: &mut impl Write, report: &Report) -> Result<()> {
    let who = if report.ranks > 0 {
        counted(report.ranks, "rank", "ranks")
    } else {
        counted(report.selected_ranks.as_ref().map_or(report.processes.len(), Vec::len), "process", "processes")
    };
    writeln!(
        out,
        "{}: {who}, {}, {}",
        printable(&report.archive),
        duration(report.seconds),
        counted(report.events, "event", "events")
    )?;
    if report.selection.from_seconds.or(report.selection.to_seconds).is_some() {
        writeln!(out, "only from {:.6} s to {:.6} s", report.start_seconds, report.start_seconds + report.seconds)?;
    }
    if !report.selection.ranks.is_empty() {
        writeln!(out, "only the selected ranks, but root causes and the critical path may lie on any")?;
    }
    writeln!(out, "\nFindings")?;
    (1..)
        .zip(&report.findings)
        .try_for_each(|(nth, finding)| writeln!(out, "  {nth}. {}", printable(&finding.text)))?;
    if report.findings.is_empty() {
        writeln!(out, "  none: the archive has no regions")?;
    }
    report.warnings.iter().try_for_each(|warning| writeln!(out, "  warning: {warning}"))?;
    root_causes(out, report)?;
    report
        .samples
        .iter()
        .try_for_each(|profile| samples::print(out, profile, &report.names, process_heading(report)))?;
    profile(out, report)?;
    metrics(out, report)?;
    gpus::print(out, report)?;
    communication(out, report)?;
    files_and_locks::files(out, report)?;
    files_and_locks::locks(out, report)?;
    balance(out, report)?;
    report.tasks.iter().try_for_each(|figures| tasks(out, figures, &report.names))?;
    stealing_and_counters(out, report)?;
    health(out, report)
}

/// The heading of a column of processes. Only the processes of MPI are ranks.
fn process_heading(report: &Report) -> &'static str {
    if report.ranks > 0 { "rank" } else { "process" }
}

fn process_cell(Report { processes, .. }: &Report, number: u32) -> String {
    let name = &processes[number as usize].name;
    if name.starts_with("rank ") { number.to_string() } else { name.clone() }
}

fn root_causes(out: &mut impl Write, report @ Report { root_causes, names, wait_sum, .. }: &Report) -> Result<()> {
    // Next to a large cause, the others' share of the same code is noise.
    let largest = root_causes.first().map_or(0.0, |cause| cause.seconds);
    let rows = root_causes.iter().filter(|cause| cause.seconds >= largest / 100.0).map(|cause| {
        let code = match (&cause.function, &cause.late_call_path[..]) {
            (Some(_), _) => call_path(names, cause.call_path.iter().rev(), None),
            (None, []) => "untraced code at the end".into(),
            (None, late) => {
                format!("untraced code before {}", call_path(names, late.iter().rev(), cause.late_call_site.as_ref()))
            }
        };
        [
            duration(cause.seconds),
            duration(cause.direct_seconds),
            process_cell(report, cause.rank),
            cause.thread.to_string(),
            code,
        ]
    });
    let title = format!("Root causes, and the waiting that they cause{}", wait_sum.label);
    table(out, &title, ["waiting", "directly", process_heading(report), "thread", "code"], rows)
}

/// The tables of regions and call paths.
fn profile(out: &mut impl Write, report @ Report { profile, names, region_sum, .. }: &Report) -> Result<()> {
    let rows = profile.regions.iter().map(|region| {
        let (own, times) = (region.exclusive, [region.exclusive.seconds, region.inclusive.seconds].map(duration));
        let ([exclusive, inclusive], [min, mean, max]) = (times, [own.min, own.mean, own.max].map(duration));
        [
            exclusive,
            inclusive,
            count(region.calls),
            min,
            mean,
            max,
            process_cell(report, own.max_rank),
            names.get(&region.name),
        ]
    });
    let most_in = format!("in {}", process_heading(report));
    let header = ["exclusive", "inclusive", "calls", "least", "mean", "most", &most_in, "region"];
    let title = format!("Regions{}, and the spread of their exclusive time over processes", region_sum.label);
    table(out, &title, header, rows)?;
    let mut paths: Vec<_> = profile.call_paths.iter().collect();
    paths.sort_by(|one, other| other.exclusive.seconds.total_cmp(&one.exclusive.seconds));
    let rows = paths.into_iter().map(|path| {
        let outwards =
            std::iter::successors(Some(path), |inner: &&PathProfile| profile.call_paths.get(inner.parent? as usize));
        let [exclusive, inclusive, min, max] =
            [path.exclusive.seconds, path.inclusive.seconds, path.exclusive.min, path.exclusive.max].map(duration);
        [
            exclusive,
            inclusive,
            count(path.calls),
            min,
            max,
            call_path(names, outwards.map(|path| &path.name), path.call_site.as_ref()),
        ]
    });
    table(
        out,
        &format!("Call paths{}", region_sum.label),
        ["exclusive", "inclusive", "calls", "least", "most", "path"],
        rows,
    )
}

/// The counters of `--metrics`, by region.
fn metrics(out: &mut impl Write, Report { profile, counters, names, region_sum, .. }: &Report) -> Result<()> {
    let columns: BTreeSet<_> = profile.regions.iter().flat_map(|region| region.metrics.keys()).collect();
    let is_time = |name: &String| counters.iter().any(|counter| counter.name == *name && counter.unit == "s");
    let rows = profile.regions.iter().filter(|region| !region.metrics.is_empty()).map(|region| {
        let values = columns.iter().map(|&name| (name, region.metrics.get(name).copied().unwrap_or(0.0)));
        let cells =
            values.map(|(name, value)| if is_time(name) { duration(value) } else { count(value.round() as u64) });
        cells.chain([names.get(&region.name)]).collect::<Vec<_>>()
    });
    let header = columns.iter().map(|name| name.as_str()).chain(["region"]);
    table(out, &format!("Metrics by region{}, without inner regions", region_sum.label), header, rows)
}

fn communication(
    out: &mut impl Write,
    Report { traffic, wait_states, wait_sum, processes, names, .. }: &Report,
) -> Result<()> {
    let name = |rank: u32| &processes[rank as usize].name;
    let title =
        format!("Traffic: {}, {} bytes", counted(traffic.messages, "message", "messages"), count(traffic.bytes));
    let rows = traffic
        .pairs
        .iter()
        .map(|pair| [count(pair.messages), size(pair.bytes), format!("{} to {}", name(pair.from), name(pair.to))]);
    table(out, &title, ["messages", "size", "pair"], rows)?;
    // Each row covers message sizes up to eight times those of the row before.
    let mut sizes = BTreeMap::<u32, (u64, u64)>::new();
    for class in &traffic.sizes {
        let sum = sizes.entry(class.up_to_bytes.ilog2().next_multiple_of(3)).or_default();
        *sum = (sum.0 + class.messages, sum.1.saturating_add(class.bytes));
    }
    let rows = sizes
        .into_iter()
        .map(|(power, sum)| [count(sum.0), size(sum.1), format!("up to {}", ByteSize(1 << power).display().iec())]);
    table(out, "Message sizes", ["messages", "size", "each"], rows)?;
    let rows = wait_states.all().into_iter().filter_map(|(kind, state)| {
        let cause = state.causes.first()?;
        let place = match &cause.call_path[..] {
            [] => "its end".into(),
            path => call_path(names, path.iter().rev(), cause.call_site.as_ref()),
        };
        Some([
            kind.into(),
            duration(state.seconds),
            count(state.count),
            duration(cause.seconds),
            format!("{} at {place}", name(cause.rank)),
        ])
    });
    table(out, &format!("Wait states{}", wait_sum.label), ["kind", "time", "calls", "of which", "are caused by"], rows)
}

/// The critical path, and the efficiency.
fn balance(
    out: &mut impl Write,
    Report { critical_path: path, efficiency, processes, names, ranks: rank_count, .. }: &Report,
) -> Result<()> {
    let Some(efficiency) = efficiency else { return Ok(()) };
    let share = |seconds: f64| percent(seconds / path.seconds.max(f64::MIN_POSITIVE));
    let ranks = list(
        path.ranks.iter().map(|rank| format!("{} on {}", share(rank.seconds), processes[rank.rank as usize].name)),
    );
    let regions = path.regions.iter().filter(|region| !path.divided_regions.contains(&region.name));
    let mut parts: Vec<_> = regions.chain(&path.functions).map(|part| (part.seconds, names.get(&part.name))).collect();
    parts.extend(path.functions.is_empty().then(|| (path.outside_regions_seconds, "(outside all regions)".into())));
    parts.sort_by(|one, other| other.0.total_cmp(&one.0));
    let rows = parts
        .into_iter()
        .filter(|part| part.0 >= path.seconds / 200.0)
        .map(|(seconds, name)| [duration(seconds), share(seconds), name]);
    table(
        out,
        &printable(&format!("Critical path: {}; {ranks}", duration(path.seconds))),
        ["time", "share", if path.functions.is_empty() { "region" } else { "region or function" }],
        rows,
    )?;
    let rows = |part: &Efficiency, name: &str| {
        let row = |factors: Factors, [serialisation, transfer]: [String; 2], name: &str| {
            let [parallel, balance, communication] =
                [factors.parallel, factors.load_balance, factors.communication].map(percent);
            [parallel, balance, communication, serialisation, transfer, name.into()]
        };
        let models = [(part.mpi, "  of which MPI"), (part.openmp, "  of which OpenMP")];
        let models = models.into_iter().filter_map(|(factors, name)| Some(row(factors?, Default::default(), name)));
        let all = row(part.all, [part.serialisation, part.transfer].map(percent), name);
        [all].into_iter().chain(models.filter(|_| *rank_count > 0)).collect::<Vec<_>>()
    };
    let inner =
        efficiency.without_start_and_end.iter().flat_map(|inner| rows(inner, "between MPI_Init and MPI_Finalize"));
    let header = ["parallel", "load balance", "communication", "serialisation", "transfer", "over"];
    table(out, "Efficiency", header, rows(&efficiency.whole_run, "the whole run").into_iter().chain(inner))
}

fn tasks(out: &mut impl Write, tasks: &TaskFigures, names: &ShortNames) -> Result<()> {
    let [span, area, chain] =
        [tasks.span_seconds, tasks.area_bound_seconds, tasks.critical_path_bound_seconds].map(duration);
    let title = format!(
        "Tasks: {} with {} in {span}, {} idle; area bound {area}, critical-path bound {chain}",
        count(tasks.count as u64),
        counted(tasks.dependencies, "dependency", "dependencies"),
        percent(tasks.idle_share)
    );
    let rows = tasks.workers.iter().map(|worker| {
        let (times, size) =
            ([worker.task_seconds, worker.iteration_seconds].map(duration), format!("{:.1}", worker.task_size));
        let [task, iteration] = times;
        [
            count(worker.tasks as u64),
            count(worker.iterations),
            size,
            task,
            iteration,
            percent(worker.idle_share),
            worker.name.clone(),
        ]
    });
    table(out, &title, ["tasks", "iterations", "task size", "task time", "iteration time", "idle", "worker"], rows)?;
    for (title, runs) in [("Outliers", &tasks.outliers), ("Last chain", &tasks.last_chain)] {
        let rows = runs.iter().map(|run| {
            [
                run.id.to_string(),
                format!("{:.6} s", run.start_seconds),
                duration(run.seconds),
                format!("{} on {}", names.get(&run.name), run.worker),
            ]
        });
        table(out, title, ["id", "start", "time", "task"], rows)?;
    }
    Ok(())
}

fn stealing_and_counters(out: &mut impl Write, report: &Report) -> Result<()> {
    let rows = report.message_kinds.iter().map(|kinds| {
        let sent = list(kinds.sent.iter().map(|(kind, &sent)| format!("{} {kind}", count(sent))));
        let steals = kinds.steals.as_ref().map(|steals| [percent(steals.success), duration(steals.latency_seconds)]);
        let [success, latency] = steals.unwrap_or_default();
        [kinds.rank.to_string(), success, latency, sent]
    });
    table(out, "Message kinds", ["rank", "steal success", "latency", "sent"], rows)?;
    let mut highest = BTreeMap::new();
    for counter in &report.counters {
        let known = highest.entry(&counter.name).or_insert(counter);
        *known = if counter.peak > known.peak { counter } else { known };
    }
    let rows = highest.into_values().map(|counter| {
        let value = |value: f64| if counter.unit == "s" { duration(value) } else { value.to_string() };
        [
            value(counter.peak),
            value(counter.last),
            format!("{}, highest in {}", report.names.get(&counter.name), counter.location),
        ]
    });
    table(out, "Counters", ["peak", "last", "counter"], rows)
}

/// Preemption, and the quality of the trace.
fn health(out: &mut impl Write, Report { preemption, quality, region_sum, .. }: &Report) -> Result<()> {
    if let Some(preemption) = preemption {
        let rows =
            preemption.locations.iter().map(|own| [duration(own.seconds), count(own.count), own.location.clone()]);
        table(
            out,
            &format!("Preemption: {} summed over threads", duration(preemption.seconds)),
            ["time", "times", "location"],
            rows,
        )?;
    }
    let parts = [
        quality.expired_seconds.map(|seconds| format!("the first {} of the run left out by --last", duration(seconds))),
        Some(format!("{} lost", counted(quality.lost_events, "event", "events"))),
        Some(format!("{} whose begin or end was inferred", counted(quality.inferred_events, "region", "regions"))),
        quality.overhead.map(|share| format!("estimated overhead {:.1}%", 100.0 * share)),
        (quality.flush_seconds > 0.0)
            .then(|| format!("{}{} spent writing buffers", duration(quality.flush_seconds), region_sum.label)),
        quality.clock_uncertainty_seconds.map(|seconds| format!("clocks agree within {}", duration(seconds))),
    ];
    writeln!(out, "\nThe trace itself: {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
