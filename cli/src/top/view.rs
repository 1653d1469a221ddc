//! What `rtrace top` shows, on a terminal or as plain lines.

use crate::text::{counted, printable, shortened};
use indicatif::HumanCount;
use rtrace_recorder::inspect::Activity;
use std::collections::{BTreeMap, BTreeSet};

const HOT_FUNCTIONS: usize = 5;
pub const SHARES: [&str; 3] = ["compute", "MPI", "waiting"];

#[derive(Default)]
pub struct View {
    /// The one that computes most, and so keeps the others waiting, comes first.
    pub processes: Vec<Activity>,
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl View {
    pub fn of(mut processes: Vec<Activity>) -> Self {
        processes.sort_by(|one, other| other.shares[0].total_cmp(&one.shares[0]).then(one.rank.cmp(&other.rank)));
        Self { processes }
    }

    pub fn title(&self) -> String {
        let (count, hosts) = (self.processes.len(), self.processes.iter().map(|it| &it.host).collect::<BTreeSet<_>>());
        let has_ranks = self.processes.iter().any(|process| process.rank.is_some());
        let who = if has_ranks { counted(count, "rank", "ranks") } else { counted(count, "process", "processes") };
        let mean = |nth: usize| self.processes.iter().map(|it| it.shares[nth]).sum::<f64>() / count.max(1) as f64;
        let shares: Vec<_> = (0..).zip(SHARES).map(|(nth, name)| format!("{} {name}", percent(mean(nth)))).collect();
        format!("{who} on {}: {}", counted(hosts.len(), "host", "hosts"), shares.join(", "))
    }

    /// The shares of all processes' time.
    pub fn hot_functions(&self) -> Vec<String> {
        let mut sums = BTreeMap::<&str, f64>::new();
        for (name, share) in self.processes.iter().flat_map(|process| &process.functions) {
            *sums.entry(name).or_default() += share / self.processes.len() as f64;
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by(|one, other| other.1.total_cmp(&one.1));
        sums.iter()
            .take(HOT_FUNCTIONS)
            .map(|&(name, share)| format!("{:>4}  {}", percent(share), shortened(name)))
            .collect()
    }

    pub fn header() -> String {
        row(["rank", "pid", SHARES[0], SHARES[1], SHARES[2], "sends/s", "host", "mostly in"].map(Into::into))
    }

    pub fn lines(&self) -> Vec<String> {
        let rows = self.processes.iter().map(line);
        let hot = self.hot_functions().into_iter().map(|line| format!("hot {line}"));
        [self.title(), Self::header()].into_iter().chain(rows).chain(hot).collect()
    }
}

fn row([rank, pid, compute, mpi, waiting, sends, host, function]: [String; 8]) -> String {
    format!("{rank:>5} {pid:>8} {compute:>8} {mpi:>5} {waiting:>8} {sends:>9}  {host:12.12}  {function}")
}

pub fn line(process: &Activity) -> String {
    let [compute, mpi, waiting] = process.shares.map(percent);
    let sends =
        |(rate, is_more): (f64, bool)| format!("{}{}", if is_more { ">" } else { "" }, HumanCount(rate.round() as u64));
    let (rank, sends) =
        (process.rank.map_or("-".into(), |rank| rank.to_string()), process.sends.map_or("-".into(), sends));
    let function = process.functions.first().map(|(name, _)| shortened(name)).unwrap_or_default();
    row([rank, process.pid.to_string(), compute, mpi, waiting, sends, printable(&process.host), function])
}
