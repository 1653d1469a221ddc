//! All figures of a report. Their names are the keys of its JSON. A `rank` is a process's number, which for those of
//! MPI is their rank. Lists have the costliest first, unless they are by rank.

mod balance;
mod findings;
mod health;
mod profile;
mod stealing;
mod sums;
mod tasks;
mod traffic;
mod waits;

pub use crate::trace::Style;
pub use balance::{CriticalPath, Efficiencies, Efficiency};
pub use findings::{Finding, duration};
pub use health::{Counter, Preemption, Quality};
pub use profile::{PathProfile, Profile, RegionProfile, Spread};
pub use stealing::MessageKinds;
pub use sums::Sum;
pub use tasks::TaskFigures;
pub use traffic::Traffic;
pub use waits::{Cause, WaitState, WaitStates};

use crate::{Analysis, CallSite, ShortNames, seconds};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub archive: String,
    pub creator: String,
    pub seconds: f64,
    pub events: u64,
    pub ranks: usize,
    pub locations: usize,
    /// By number.
    pub processes: Vec<Process>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    pub profile: Profile,
    pub traffic: Traffic,
    pub wait_states: WaitStates,
    pub critical_path: CriticalPath,
    pub efficiency: Option<Efficiencies>,
    pub tasks: Option<TaskFigures>,
    pub message_kinds: Vec<MessageKinds>,
    pub counters: Vec<Counter>,
    pub preemption: Option<Preemption>,
    pub quality: Quality,
    /// What the times of all regions, and those of MPI's calls, are summed over.
    #[serde(skip)]
    pub region_sum: Sum,
    #[serde(skip)]
    pub mpi_sum: Sum,
    /// Of regions, callers and counters.
    #[serde(skip)]
    pub names: ShortNames,
}

#[derive(Serialize)]
pub struct Process {
    pub name: String,
    pub node: String,
}

impl Analysis {
    pub fn report(&self) -> Report {
        let (trace, definitions) = (&self.trace, &self.trace.definitions);
        let ((wait_states, traffic), critical_path) =
            rayon::join(|| (waits::sum_up(self), traffic::sum_up(self)), || balance::critical_path(self));
        let process = |(number, process): (u32, &_)| {
            let crate::trace::Process { node, .. } = process;
            Process { name: definitions.process_name(number), node: node.clone() }
        };
        let quality = health::quality(trace);
        let mut report = Report {
            archive: trace.anchor.display().to_string(),
            creator: trace.creator.clone(),
            seconds: seconds(trace.end - trace.start),
            events: trace.timelines.iter().map(|timeline| timeline.events).sum(),
            ranks: definitions.processes.iter().filter(|process| process.is_rank).count(),
            locations: trace.timelines.len(),
            processes: (0..).zip(&definitions.processes).map(process).collect(),
            findings: vec![],
            warnings: self.warnings_of(&traffic, &quality),
            profile: profile::sum_up(trace),
            efficiency: balance::efficiencies(trace),
            tasks: tasks::sum_up(self),
            message_kinds: stealing::sum_up(self),
            counters: health::counters(trace),
            preemption: health::preemption(trace),
            traffic,
            wait_states,
            critical_path,
            quality,
            region_sum: Sum::of(trace, |_| true),
            mpi_sum: Sum::of(trace, |style| style == Style::Mpi),
            names: ShortNames::default(),
        };
        let sites = report.profile.call_paths.iter().filter_map(|path| path.call_site.as_deref());
        let names = (report.profile.regions.iter().map(|region| &*region.name))
            .chain(sites.map(|site| CallSite::parse(site).function))
            .chain(report.counters.iter().map(|counter| &*counter.name));
        report.names = ShortNames::for_tables(names);
        report.findings = findings::find(&report);
        report
    }

    /// Those of the report, without the rest of it.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings_of(&traffic::sum_up(self), &health::quality(&self.trace))
    }

    fn warnings_of(&self, traffic: &Traffic, quality: &Quality) -> Vec<String> {
        [traffic.warnings(), quality.warnings(), self.warnings.clone()].concat()
    }
}

fn longest_first<T>(all: &mut [T], seconds: impl Fn(&T) -> f64) {
    all.sort_by(|one, other| seconds(other).total_cmp(&seconds(one)));
}
