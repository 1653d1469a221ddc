//! The summary that is printed at the end of a recording.

use crate::{
    hang,
    text::{counted, list, printable, quoted, shortened},
};
use nix::sys::signal::Signal;
use rtrace_merge::{Stuck, Summary};
use std::{
    fmt::{self, Display, Formatter},
    path::Path,
};

const TOP_CALLS: usize = 5;

pub struct Report<'a> {
    pub summary: &'a Summary,
    pub finding: Option<String>,
    pub anchor: &'a Path,
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.summary;
        let who = match summary.ranks {
            0 => counted(summary.processes, "process", "processes"),
            ranks => counted(ranks, "rank", "ranks"),
        };
        let who = if summary.hosts > 1 { format!("{who} on {} hosts", summary.hosts) } else { who };
        let lost = summary.losses.iter().fold(0u64, |all, loss| all.saturating_add(loss.events));
        let (events, lost) = (counted(summary.events, "event", "events"), indicatif::HumanCount(lost));
        write!(out, "{who}, {events} in {:.2} s, {lost} lost", summary.duration.as_secs_f64())?;
        if let Some(share) = summary.overhead {
            write!(out, ", estimated overhead {:.1}%", 100.0 * share)?;
        }
        let top = &summary.calls[..summary.calls.len().min(TOP_CALLS)];
        let width = top.iter().map(|call| shortened(&call.name).chars().count()).max().unwrap_or(0);
        for call in top {
            let (name, calls) = (shortened(&call.name), counted(call.count, "call ", "calls"));
            write!(out, "\n  {name:width$}  {:9.3} s  {calls:>17}", call.time.as_secs_f64())?;
        }
        if let Some(time) = summary.clock_uncertainty {
            write!(
                out,
                "\n  the hosts' clocks agree within {}",
                rtrace_analysis::report::duration(time.as_secs_f64())
            )?;
        }
        if let Some(longest) = &summary.preemption {
            let (location, migrations) =
                (printable(&longest.location), counted(summary.migrations, "migration", "migrations"));
            write!(
                out,
                "\n  preempted longest: {location}, for {:.3} s; {migrations} in all",
                longest.time.as_secs_f64()
            )?;
        }
        summary.over_budget.iter().try_for_each(|(time, name)| {
            write!(out, "\n  over budget: {}, dropped after {:.2} s", printable(name), time.as_secs_f64())
        })?;
        if !summary.stuck.is_empty() {
            write!(out, "\n  in the same call from the start of the recording to its end:")?;
        }
        let width = summary.stuck.iter().map(|stuck| stuck.location.chars().count()).max().unwrap_or(0);
        summary.stuck.iter().try_for_each(|stuck| {
            write!(out, "\n    {:width$}  {}", printable(&stuck.location), printable(&describe(stuck)))
        })?;
        if !summary.deaths.is_empty() {
            let death = |(location, signal): &(String, Option<i32>)| match signal
                .map(|signal| Signal::try_from(signal).map_err(|_| signal))
            {
                None => format!("{location} called MPI_Abort"),
                Some(Ok(signal)) => format!("{location} died of {signal}"),
                Some(Err(number)) => format!("{location} died of signal {number}"),
            };
            write!(out, "\n  the job ended badly: {}", list(summary.deaths.iter().map(death)))?;
        }
        if let Some(text) = hang::in_summary(&summary.hang, summary.hosts) {
            write!(out, "\n  it was making no progress before its end:")?;
            text.lines().try_for_each(|line| write!(out, "\n{}", format!("    {line}").trim_end()))?;
        }
        self.finding.iter().try_for_each(|finding| write!(out, "\n  finding: {}", printable(finding)))?;
        notes(summary).iter().try_for_each(|note| write!(out, "\n  note: {}", printable(note)))?;
        if summary.would_gain_from_fast {
            write!(
                out,
                "\n  hint: most of the overhead is in MPI calls; without --probes uprobes, --profile and counters, they cost a fraction"
            )?;
        }
        write!(
            out,
            "\n  archive: {} (see `rtrace report` or `rtrace view`, or open it with Vampir)",
            printable(&quoted(self.anchor))
        )
    }
}

fn describe(stuck: &Stuck) -> String {
    let Some(call) = &stuck.call else { return "not stuck in MPI".into() };
    let named = |what: &str, number: Option<i32>| {
        number.map(|number| if number < 0 { format!("{what} any") } else { format!("{what} {number}") })
    };
    let parts = [
        Some(call.call.clone()),
        named("to", call.destination),
        named("from", call.source),
        named("tag", call.tag),
        stuck.comm.as_ref().map(|comm| format!("on {comm}")),
        stuck.site.as_ref().map(|site| format!("in {site}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn notes(summary: &Summary) -> Vec<String> {
    let mut notes = summary.warnings.clone();
    if !summary.losses.is_empty() {
        let places = list(
            summary.losses.iter().map(|loss| format!("{} on {}", indicatif::HumanCount(loss.events), loss.location)),
        );
        notes
            .push(format!("events were lost ({places}), and messages after that have no records; raise --buffer-size"));
    }
    let dropped = summary.dropped;
    let counts = [
        (
            dropped.messages,
            "send or receive has",
            "sends and receives have",
            "no record, since the other side is unknown",
        ),
        (dropped.ambiguous, "wildcard receive has", "wildcard receives have", "no record, since several senders fit"),
        (
            dropped.collectives,
            "collective call has",
            "collective calls have",
            "no record, since not all members were seen in it",
        ),
        (
            dropped.accesses,
            "one-sided or file call has",
            "one-sided and file calls have",
            "no record, since the handle is unknown",
        ),
        (
            summary.escaped_calls,
            "call was",
            "calls were",
            "left by an exception or a jump, and may look too long or too short",
        ),
        (
            summary.inferred_ends,
            "function call was",
            "function calls were",
            "not seen to end, and may look too long or too short",
        ),
        (
            summary.misnested,
            "annotated region does",
            "annotated regions do",
            "not nest with the others, or had no begin; end each where it began",
        ),
    ];
    notes.extend(
        counts
            .iter()
            .filter(|note| note.0 > 0)
            .map(|&(count, one, many, why)| format!("{} {why}", counted(count, one, many))),
    );
    if !summary.survivors.is_empty() {
        let survivors = list(summary.survivors.iter().map(|(name, pid)| format!("{name} ({pid})")));
        notes.push(format!("still running, and no longer traced: {survivors}"));
    }
    notes
}
