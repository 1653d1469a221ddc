//! The few lines that end a recording.

use rtrace_assembly::Summary;
use std::{
    fmt::{self, Display, Formatter},
    path::Path,
};

const TOP_CALLS: usize = 5;
const LISTED: usize = 8;

pub struct Report<'a> {
    pub summary: &'a Summary,
    pub anchor: &'a Path,
}

/// As a shell takes it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).unwrap_or_default().into()
}

/// A program's name may hold anything, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter }).collect()
}

fn counted(count: impl TryInto<u64>, one: &str, many: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = Some(items.len().saturating_sub(LISTED)).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    items.take(LISTED).chain(more).collect::<Vec<_>>().join(", ")
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.summary;
        let who = match summary.ranks {
            0 => counted(summary.processes, "process", "processes"),
            ranks => counted(ranks, "rank", "ranks"),
        };
        let lost = summary.losses.iter().fold(0u64, |all, loss| all.saturating_add(loss.events));
        let (events, lost) = (counted(summary.events, "event", "events"), indicatif::HumanCount(lost));
        write!(out, "{who}, {events} in {:.2} s, {lost} lost", summary.duration.as_secs_f64())?;
        if let Some(share) = summary.overhead {
            write!(out, ", estimated overhead {:.1}%", 100.0 * share)?;
        }
        let top = &summary.calls[..summary.calls.len().min(TOP_CALLS)];
        let width = top.iter().map(|call| call.name.len()).max().unwrap_or(0);
        for call in top {
            let (name, calls) = (printable(&call.name), counted(call.count, "call ", "calls"));
            write!(out, "\n  {name:width$}  {:9.3} s  {calls:>17}", call.time.as_secs_f64())?;
        }
        notes(summary).iter().try_for_each(|note| write!(out, "\n  note: {}", printable(note)))?;
        write!(out, "\n  archive: {} (open it with Vampir, ViTE or otf2-print)", printable(&quoted(self.anchor)))
    }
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
