//! The efficiencies of the POP model, in its multiplicative form for programs with both MPI and OpenMP.

use crate::{
    analysis::Analysis,
    history::{Period, Usage},
    threads::Worker,
    trace::{Role, Span, overlap},
    units::{ratio, seconds},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Efficiencies {
    #[serde(flatten)]
    pub whole_run: Efficiency,
    /// From the end of the last `MPI_Init` to the start of the last `MPI_Finalize`.
    pub without_start_and_end: Option<Efficiency>,
}

#[derive(Serialize)]
pub struct Efficiency {
    /// The length of the part of the run that the figures are for.
    #[serde(skip)]
    pub seconds: f64,
    /// Over all threads.
    #[serde(flatten)]
    pub all: Factors,
    /// The two factors of `all.communication`.
    pub serialisation: f64,
    pub transfer: f64,
    /// With OpenMP teams, each figure of `all` is the product of the same figure in these two.
    pub mpi: Option<Factors>,
    pub openmp: Option<Factors>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Factors {
    pub load_balance: f64,
    pub communication: f64,
    pub parallel: f64,
}

impl Factors {
    /// `useful` has the seconds of each location, and `threads` is the number that ran at once.
    fn new(useful: &[f64], threads: usize, run: f64) -> Self {
        let largest = useful.iter().copied().fold(0.0, f64::max);
        let load_balance = ratio(useful.iter().sum::<f64>() / threads as f64, largest).min(1.0);
        let communication = ratio(largest, run);
        Self { load_balance, communication, parallel: load_balance * communication }
    }

    fn divided_by(self, other: Self) -> Self {
        Self {
            load_balance: ratio(self.load_balance, other.load_balance),
            communication: ratio(self.communication, other.communication),
            parallel: ratio(self.parallel, other.parallel),
        }
    }
}

pub fn compute(analysis: &Analysis) -> Option<Efficiencies> {
    let within = |period, span| Part { analysis, period, span }.efficiency();
    let whole_run =
        within(Period::WholeRun, analysis.plan.whole_run.filter(|_| analysis.selected_workers().count() > 0)?);
    let without_start_and_end = analysis.plan.working_time.map(|span| within(Period::WorkingTime, span));
    Some(Efficiencies { whole_run, without_start_and_end })
}

/// The part of the run that the figures are for.
struct Part<'a> {
    analysis: &'a Analysis<'a>,
    period: Period,
    span: Span,
}

impl Part<'_> {
    fn efficiency(&self) -> Efficiency {
        let workers = self.analysis.selected_workers();
        let (outside_mpi, useful): (Vec<f64>, Vec<Vec<f64>>) = workers.clone().map(|it| self.times_of(it)).unzip();
        let (run, threads) = (seconds(self.span.1 - self.span.0), workers.map(|worker| worker.width).sum());
        let all = Factors::new(&useful.concat(), threads, run);
        let mpi = (threads > useful.len()).then(|| Factors::new(&outside_mpi, useful.len(), run));
        // An instant network would take the MPI calls off the critical path, but no thread's work can get shorter.
        let transfer =
            ratio(run - seconds(self.in_mpi(&self.analysis.critical_path.usage)), run).max(all.communication);
        Efficiency {
            seconds: run,
            all,
            serialisation: ratio(all.communication, transfer),
            transfer,
            mpi,
            openmp: mpi.map(|mpi| all.divided_by(mpi)),
        }
    }

    /// The first thread's time outside MPI, and each thread's useful time.
    fn times_of(&self, worker: &Worker) -> (f64, Vec<f64>) {
        let (Analysis { trace, usage, activities, waits, .. }, first) = (self.analysis, worker.first_thread as usize);
        // In an archive without tasks' regions, a thread may be running one in a barrier, so only the waiting counts there.
        let has_tasks = !self.analysis.tasks.0.is_empty();
        let is_waiting = |path: u32| {
            let mut roles = trace.paths.outwards(path).map(|path| trace.region(path).role);
            let role = roles.find(|role| !matches!(role, Role::Preempted | Role::Blocked)).unwrap_or_default();
            role.waits_for_threads() && (has_tasks || role != Role::TeamBarrier) && !activities.is_in_mpi(path)
        };
        let waiting = |location: usize| {
            let known = if has_tasks { 0 } else { waits.by_location[location].at_team_barriers[self.period as usize] };
            known + usage[location].time(|key| key.is_in(self.period) && is_waiting(key.path))
        };
        let outside_mpi =
            overlap(trace.summaries[first].span.unwrap_or_default(), self.span) - self.in_mpi(&usage[first]);
        let of_team_thread = |&location: &u32| {
            let own = &usage[location as usize];
            let in_teams = own.time(|key| key.is_in(self.period) && activities.is_in_parallel(key.path));
            in_teams - self.in_mpi(own) - waiting(location as usize)
        };
        let useful = worker.team_threads.iter().map(of_team_thread).chain([outside_mpi - waiting(first)]);
        (seconds(outside_mpi), useful.map(|time| seconds(time.max(0))).collect())
    }

    fn in_mpi(&self, usage: &Usage) -> i64 {
        usage.time(|key| key.is_in(self.period) && self.analysis.activities.is_in_mpi(key.path))
    }
}
