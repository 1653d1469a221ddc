//! Words the root causes as findings: what takes longer, where, what that costs, and what a fix would gain.

use super::{
    finding::{Finding, TotalTime, finding},
    sections::{GpuPart, Report, RootCause},
};
use crate::{
    names::CallSite,
    units::{duration, ratio},
};
use indexmap::{IndexMap, IndexSet};

/// A thread that causes this share of the waits for some code gets a finding of its own.
const DOMINANT_SHARE: f64 = 2.0 / 3.0;
/// A host whose ranks cause this share of the waits for some code is named.
const HOST_SHARE: f64 = 0.8;
/// Waits that have no large root cause are mentioned if they take this share of the run.
const SCATTERED_SHARE: f64 = 0.05;

pub fn find(report: &Report, total: TotalTime) -> Vec<Finding> {
    let mut by_code = IndexMap::<_, Vec<&RootCause>>::new();
    // A lock has a finding of its own.
    report
        .root_causes
        .iter()
        .filter(|cause| !cause.is_lock)
        .for_each(|cause| by_code.entry(cause.code).or_default().push(cause));
    let mut all: Vec<_> = by_code.values().flat_map(|causes| of_code(report, total, causes)).collect();
    let waited: f64 = report.wait_states.all().iter().map(|(_, state)| state.seconds).sum();
    let scattered = waited + report.wait_states.finalize_seconds
        - report.root_causes.iter().map(|cause| cause.seconds).sum::<f64>();
    let scattered = finding(scattered, total, |cost| format!("waits with many small causes take {cost}"));
    all.extend(Some(scattered).filter(|scattered| scattered.share >= SCATTERED_SHARE));
    all
}

fn sum(causes: &[&RootCause]) -> f64 {
    causes.iter().map(|cause| cause.seconds).sum()
}

/// `causes` are the threads on which one piece of code causes waits, the costliest first. A thread that is named is
/// charged only with the waits that it has caused.
fn of_code(report: &Report, total: TotalTime, causes: &[&RootCause]) -> Vec<Finding> {
    let (mut findings, mut rest) = (vec![], causes);
    while let Some(first) = rest.first() {
        let is_alone = !first.is_serial && first.seconds >= DOMINANT_SHARE * sum(rest);
        let (group, later) = rest.split_at(if is_alone { 1 } else { rest.len() });
        let gain = ratio(first.gain_seconds * ratio(sum(group), sum(causes)), report.seconds);
        findings.push(
            finding(sum(group), total, |cost| {
                let (problem, fix) = match first.is_serial {
                    true if first.is_mpi => {
                        return format!(
                            "OpenMP threads are idle during {} for {cost}",
                            function(report, first).unwrap_or_default()
                        );
                    }
                    true => (serial_phase(report, first, &cost), "Spread over all threads"),
                    false if let Some(part) = first.gpu_part => (with_gpu(report, group, part, &cost), "Balanced"),
                    false if is_alone => (one_thread(report, first, &cost), "Balanced"),
                    false => (several_threads(report, group, group.len() < causes.len(), &cost), "Balanced"),
                };
                match 100.0 * gain {
                    percent @ 1.0.. if !first.is_mpi => {
                        format!("{problem}. {fix}, the run would be up to {percent:.0}% shorter")
                    }
                    _ => problem,
                }
            })
            .at(first.place),
        );
        rest = later;
    }
    findings
}

fn serial_phase(report: &Report, cause: &RootCause, cost: &str) -> String {
    let code = function(report, cause).unwrap_or_else(|| match cause.late_call_path.is_empty() {
        true => "the code after the last parallel region".into(),
        false => format!("the code before {}", late_call(report, cause)),
    });
    format!("{code} is a serial phase: OpenMP threads are idle for {cost}")
}

fn with_gpu(report: &Report, causes: &[&RootCause], part: GpuPart, cost: &str) -> String {
    let (first, waiting) = (causes[0], waiting_in(report, causes));
    let (code, late) = (function(report, first), late_call(report, first));
    let who = match causes.len() {
        1 => first.location.clone(),
        count => format!("{} and {} more", first.location, count - 1),
    };
    let devices = || report.gpus.iter().flat_map(|gpus| &gpus.devices);
    let [copying, alone] =
        devices().fold([0.0; 2], |sum, it| [sum[0] + it.copy_seconds, sum[1] + it.copy_only_seconds]);
    match (part, code) {
        (GpuPart::Kernel, Some(name)) => format!("the kernel {name} on {who} makes others wait{waiting} for {cost}"),
        (GpuPart::Copy, Some(name)) => format!(
            "{} on {who} make others wait{waiting} for {cost}; no kernel runs during {:.0}% of the copying, so overlap them or copy less",
            name.replacen("copy", "copies", 1),
            100.0 * ratio(alone, copying)
        ),
        (GpuPart::Starves, Some(code)) => format!("{code} on {who} leaves the GPU without work for {cost}"),
        (GpuPart::Starves, None) if first.late_call_path.is_empty() => {
            format!("untraced code on {who} leaves the GPU without work for {cost}")
        }
        (GpuPart::Starves, None) => format!("the code before {late} on {who} leaves the GPU without work for {cost}"),
        _ => format!("launched work is slow to start on {who}, and others wait{waiting} for {cost}"),
    }
}

fn one_thread(report: &Report, cause: &RootCause, cost: &str) -> String {
    let (who, waiting) = (&cause.location, waiting_in(report, &[cause]));
    match function(report, cause) {
        Some(code) if cause.extra_seconds > 0.0 => {
            let extra = duration(cause.extra_seconds);
            format!("{code} takes {extra} longer on {who} than on the others, which wait{waiting} for {cost}")
        }
        Some(code) => format!("{code} delays {who}: the others wait{waiting} for {cost}"),
        None => format!("{who} arrives late at {}: the others wait{waiting} for {cost}", late_call(report, cause)),
    }
}

fn several_threads(report: &Report, causes: &[&RootCause], are_others: bool, cost: &str) -> String {
    let (first, waiting) = (causes[0], waiting_in(report, causes));
    let processes = if causes.iter().all(|cause| (cause.rank as usize) < report.ranks) { "ranks" } else { "workers" };
    let who = if causes.iter().any(|cause| cause.thread > 0) { "threads" } else { processes };
    let who = if are_others { format!("other {who}") } else { who.into() };
    let (part, culprit) = match slow_host(report, causes) {
        Some((host, seconds)) => (duration(seconds), format!("host {host}, which may be slow or busy,")),
        None => (duration(first.seconds), first.location.clone()),
    };
    let problem = match function(report, first) {
        Some(code) => format!("{code} delays {who} by turns"),
        None => format!("{who} arrive late at {} by turns", late_call(report, first)),
    };
    format!("{problem}: the waits{waiting} take {cost}; {culprit} causes {part} of that")
}

/// A host that has at most half of the processes, and yet causes nearly all of the waiting, with that waiting.
fn slow_host<'a>(report: &'a Report, causes: &[&RootCause]) -> Option<(&'a str, f64)> {
    let host_of = |cause: &RootCause| &*report.processes[cause.rank as usize].node;
    let host = host_of(causes[0]);
    let seconds: f64 = causes.iter().filter(|cause| host_of(cause) == host).map(|cause| cause.seconds).sum();
    let there = report.processes.iter().filter(|process| process.node == host).count();
    (seconds >= HOST_SHARE * sum(causes) && 2 * there <= report.processes.len()).then_some((host, seconds))
}

/// Such as "refine_mesh (mesh.c:88)". The caller tells apart the places from which a function is called.
fn function(report: &Report, cause: &RootCause) -> Option<String> {
    let name = cause.function.as_ref()?;
    let mut text = report.function(name, cause.source.as_deref());
    let is_namesake = |other: &RootCause| other.function == cause.function && other.code != cause.code;
    if let [.., caller, _] = &cause.call_path[..]
        && (cause.source.is_none() || report.root_causes.iter().any(is_namesake))
    {
        text += &format!(" under {}", report.names.get(caller));
    }
    text.extend(cause.mostly_in.iter().map(|callee| format!(", mostly in {},", report.names.get(callee))));
    Some(text)
}

/// Names the call in which the others wait, such as " in MPI_Recv". Empty if the sentence names that call already.
fn waiting_in(report: &Report, causes: &[&RootCause]) -> String {
    let calls: IndexSet<_> = causes.iter().flat_map(|cause| &cause.waiting_in).collect();
    let direct: f64 = causes.iter().map(|cause| cause.direct_seconds).sum();
    let is_named = causes[0].function.is_none() && causes[0].late_call_path.last() == calls.first().copied();
    let site = causes[0].waiting_site.as_deref().map(|site| format!(" under {}", report.site(site)));
    let place = match (calls.first(), calls.len()) {
        (Some(call), 2..) => format!(" in {call} and other calls"),
        (Some(call), _) if !is_named => format!(" in {call}{}", site.unwrap_or_default()),
        _ => String::new(),
    };
    if direct < 0.9 * sum(causes) { format!("{place}, some of them through a chain of waits,") } else { place }
}

/// Such as "MPI_Allreduce under solve (grid.c:12)".
fn late_call(report: &Report, cause: &RootCause) -> String {
    let mut names = cause.late_call_path.iter().rev().map(|name| report.names.get(name));
    let call = names.next().unwrap_or_else(|| "its end".into());
    let outer = names.next();
    let site = cause.late_call_site.as_deref().map(CallSite::parse);
    let line = site.and_then(|site| site.source).map(|source| format!(" ({source})"));
    let caller = site.filter(|site| outer.is_none() || site.offset.is_empty());
    let under = caller.map(|site| report.names.get(site.function) + site.offset).or(outer);
    format!("{call}{}{}", under.map(|name| format!(" under {name}")).unwrap_or_default(), line.unwrap_or_default())
}
