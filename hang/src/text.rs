//! A diagnosis as text. By default it fits one screen, however many ranks the job has.

use crate::{
    diagnosis::{Diagnosis, Kind, WaitRow},
    model::Match,
    ranges::{ranges, ranks},
    stacks::StackNode,
    verdict::Verdict,
};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

const STACK_LINES: usize = 20;
const WAIT_LINES: usize = 8;
const HINT_LINES: usize = 3;
/// The most callees of a frame, and the most frames in a row without a branch. The first that fit are taken.
const TREE_LIMITS: [(usize, usize); 5] = [(12, 24), (6, 8), (4, 5), (3, 3), (2, 2)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    OneScreen,
    Whole,
}

/// The lines may contain any characters that the job's names have.
pub struct Text(pub Vec<String>);

/// A label of ranks, and what follows it.
type Row = (String, String);

impl Text {
    pub fn of(diagnosis: &Diagnosis, length: Length) -> Self {
        let limit = |lines| if length == Length::Whole { usize::MAX } else { lines };
        let mut lines = vec![];
        let title = if diagnosis.ranks == 0 { "Stacks, by process" } else { "Stacks, by rank" };
        add_table(&mut lines, title, stack_rows(&diagnosis.stacks, length), limit(STACK_LINES));
        add_table(&mut lines, "Waits", wait_rows(diagnosis), limit(WAIT_LINES));
        lines.extend(diagnosis.warnings.iter().map(|warning| format!("note: {warning}")));
        let verdict = match diagnosis.verdict {
            Verdict::Deadlock => "Deadlock",
            Verdict::Waiting => "Waiting",
            Verdict::Progressing => "Progressing",
        };
        lines.push(format!("{verdict}: {}", diagnosis.explanation));
        let hints = diagnosis.hints.iter().map(|hint| format!("  hint: {hint}"));
        lines.extend(limited(hints.collect(), limit(HINT_LINES)));
        Self(lines)
    }
}

fn limited(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most {
        let more = lines.drain(most - 1..).count();
        lines.push(format!("  ... {more} more lines; --all shows them"));
    }
    lines
}

fn add_table(lines: &mut Vec<String>, title: &str, rows: Vec<Row>, most: usize) {
    let width = rows.iter().take(most).map(|(label, _)| label.len()).max();
    if let Some(width) = width {
        let rows = rows.iter().map(|(label, text)| format!("  {label:width$}  {text}")).collect();
        lines.extend([title.into()].into_iter().chain(limited(rows, most)).chain([String::new()]));
    }
}

fn stack_rows(roots: &[StackNode], length: Length) -> Vec<Row> {
    let rows_within = |roots, limits| {
        let mut rows = vec![];
        add_callees(&mut rows, roots, (0, usize::MAX), limits);
        rows
    };
    if length == Length::Whole {
        return rows_within(roots, (usize::MAX, usize::MAX));
    }
    let (own, background) = roots.split_at(roots.partition_point(|node| !node.is_background));
    let mut rows = vec![];
    for limits in TREE_LIMITS {
        rows = rows_within(own, limits);
        if rows.len() < STACK_LINES {
            break;
        }
    }
    let threads: usize = background.iter().map(|node| node.threads).sum();
    rows.extend((threads > 0).then(|| (String::new(), format!("and {threads} idle threads of MPI or other runtimes"))));
    rows
}

/// A frame that has the same threads as its caller gets no label.
fn add_callees(rows: &mut Vec<Row>, nodes: &[StackNode], (depth, threads): (usize, usize), limits: (usize, usize)) {
    let (most_callees, most_in_a_row) = limits;
    let indented = |depth: usize, text: String| format!("{}{text}", "  ".repeat(depth));
    // The most common callee is always shown, last, so that the odd ones can be compared with it.
    let hidden = if nodes.len() > most_callees { most_callees - 1..nodes.len() - 1 } else { 0..0 };
    for (nth, node) in nodes.iter().enumerate().filter(|(nth, _)| !hidden.contains(nth) || *nth == hidden.start) {
        if hidden.contains(&nth) {
            let mut all: Vec<u32> = nodes[hidden.clone()].iter().flat_map(|node| node.ranks.iter().copied()).collect();
            all.sort_unstable();
            all.dedup();
            rows.push((ranges(&all), indented(depth, format!("... {} other places", hidden.len()))));
            continue;
        }
        let only_callee = |node: &&'_ StackNode| matches!(&node.callees[..], [only] if only.threads == node.threads);
        let chain: Vec<_> =
            std::iter::successors(Some(node), |node| node.callees.first().filter(|_| only_callee(node))).collect();
        let mut texts: Vec<_> = chain.iter().map(|node| node.frame.to_string()).collect();
        if chain.len() > most_in_a_row.saturating_add(1) {
            let cut = 1..chain.len() + 1 - most_in_a_row;
            texts.splice(cut.clone(), [format!("... {} frames", cut.len())]);
        }
        let count =
            if node.threads > node.ranks.len() { format!(" ({} threads)", node.threads) } else { String::new() };
        let mut label = (node.threads != threads).then(|| format!("{}{count}", ranges(&node.ranks)));
        rows.extend(texts.into_iter().map(|text| (label.take().unwrap_or_default(), indented(depth, text))));
        add_callees(rows, &chain[chain.len() - 1].callees, (depth + 1, node.threads), limits);
    }
}

/// How a group of waits names its peers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peer {
    Same(Match),
    /// Each rank's peer is this far from it.
    Offset(i64),
}

/// Ranks whose waits differ only in the way that their peers do share a row. The culprits' rows come first.
fn wait_rows(diagnosis: &Diagnosis) -> Vec<Row> {
    let waits = || diagnosis.waits.iter().filter(|wait| wait.kind != Kind::Collective);
    let choices = |wait: &WaitRow| {
        let offset = wait.peer.value().map(|peer| Peer::Offset(i64::from(peer) - i64::from(wait.rank)));
        [offset, Some(Peer::Same(wait.peer))].into_iter().flatten()
    };
    let mut counts = FxHashMap::<_, usize>::default();
    let key = |wait: &'_ WaitRow, peer| (wait.call.clone(), wait.kind, wait.tag, wait.communicator.clone(), peer);
    waits().for_each(|wait| choices(wait).for_each(|peer| *counts.entry(key(wait, peer)).or_default() += 1));
    let mut groups = IndexMap::<_, (&WaitRow, Vec<u32>)>::new();
    for wait in waits() {
        let peer = choices(wait).max_by_key(|&peer| counts[&key(wait, peer)]).unwrap_or(Peer::Same(wait.peer));
        groups.entry(key(wait, peer)).or_insert((wait, vec![])).1.push(wait.rank);
    }
    let mut rows: Vec<_> = groups.into_iter().map(|(key, (wait, ranks))| (ranks, describe(wait, key.4))).collect();
    rows.extend(diagnosis.collectives.iter().map(|collective| {
        let lacks = match &collective.missing[..] {
            [] => "which all members have entered".into(),
            missing => format!("which lacks {}", ranks(missing)),
        };
        (collective.ranks.clone(), format!("{} on {}, {lacks}", collective.call, collective.communicator))
    }));
    rows.iter_mut().for_each(|(ranks, _)| ranks.dedup());
    rows.sort_by_key(|(ranks, _)| (diagnosis.culprits.binary_search(&ranks[0]).is_err(), ranks.len(), ranks[0]));
    rows.into_iter().map(|(ranks, text)| (ranges(&ranks), text)).collect()
}

fn describe(wait: &WaitRow, peer: Peer) -> String {
    let call = if wait.polling { format!("polls with {}", wait.call) } else { wait.call.clone() };
    let what = match wait.kind {
        Kind::Send => "send to",
        Kind::Receive => "receive from",
        Kind::Collective | Kind::Unknown => return call,
    };
    let peer = match peer {
        Peer::Same(Match::Only(rank)) => format!("rank {rank}"),
        Peer::Same(Match::Any) => "any rank".into(),
        Peer::Same(Match::Unknown) => "an unknown rank".into(),
        Peer::Offset(offset) => format!("its own rank {} {}", if offset < 0 { '-' } else { '+' }, offset.abs()),
    };
    let tag = match wait.tag {
        Match::Only(tag) => format!(", tag {tag}"),
        Match::Any => ", any tag".into(),
        Match::Unknown => String::new(),
    };
    let comm = wait.communicator.as_ref().map(|name| format!(", on {name}")).unwrap_or_default();
    format!("{call}: {what} {peer}{tag}{comm}")
}
