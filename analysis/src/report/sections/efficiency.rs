//! The efficiencies of the POP model, in its multiplicative form for programs with both MPI and OpenMP.

use crate::{
    analysis::Analysis,
    threads::{Worker, outermost_parallel_regions},
    trace::{RegionKind, Trace},
    units::{ratio, seconds},
    waits::Kind,
};
use rayon::prelude::*;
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
    let Analysis { trace, workers, .. } = analysis;
    let (mut is_in_mpi, mut is_mpi_time) = (vec![], vec![]);
    for path in 0..trace.paths.count() as u32 {
        let is_call = trace.region(path).kind == RegionKind::Mpi;
        let is_nested = is_in_mpi.get(trace.paths.get(path).parent as usize) == Some(&true);
        is_in_mpi.push(is_call || is_nested);
        is_mpi_time.push(is_call && !is_nested);
    }
    let within = |(start, end)| Window { analysis, trace, is_mpi_time: &is_mpi_time, start, end }.efficiency();
    let spans = workers.iter().filter_map(|worker| trace.timelines[worker.first_thread as usize].span);
    let whole_run = within(spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)))?);
    Some(Efficiencies { whole_run, without_start_and_end: trace.working_time().map(within) })
}

/// The part of the run that the figures are for.
struct Window<'a> {
    analysis: &'a Analysis,
    trace: &'a Trace,
    /// Indexed by call path.
    is_mpi_time: &'a [bool],
    start: i64,
    end: i64,
}

impl Window<'_> {
    fn efficiency(&self) -> Efficiency {
        let workers = &self.analysis.workers;
        let (outside_mpi, useful): (Vec<f64>, Vec<Vec<f64>>) =
            workers.par_iter().map(|worker| self.times_of(worker)).unzip();
        let (run, threads) = (seconds(self.end - self.start), workers.iter().map(|worker| worker.width).sum());
        let all = Factors::new(&useful.concat(), threads, run);
        let mpi = (threads > workers.len()).then(|| Factors::new(&outside_mpi, workers.len(), run));
        // An instant network would take the MPI calls off the critical path, but no thread's work can get shorter.
        let transfer = ratio(run - self.mpi_on_critical_path(), run).max(all.communication);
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
        let timeline = |location: u32| &self.trace.timelines[location as usize];
        let first = worker.first_thread;
        let outside_mpi = self.overlap(timeline(first).span.unwrap_or_default()) - self.in_mpi(first);
        let of_team_thread = |&location: &u32| {
            let regions = outermost_parallel_regions(self.trace, timeline(location));
            let in_teams: i64 = regions.map(|region| self.overlap((region.start, region.end))).sum();
            in_teams - self.in_mpi(location) - self.at_team_barriers(location)
        };
        let useful = worker.team_threads.iter().map(of_team_thread).chain([outside_mpi - self.at_team_barriers(first)]);
        (seconds(outside_mpi), useful.map(|time| seconds(time.max(0))).collect())
    }

    fn overlap(&self, (start, end): (i64, i64)) -> i64 {
        (end.min(self.end) - start.max(self.start)).max(0)
    }

    fn mpi_calls(&self, location: u32) -> impl Iterator<Item = (i64, i64)> {
        let states = self.trace.timelines[location as usize].states.iter();
        states.filter(|state| self.is_mpi_time[state.path as usize]).map(|state| (state.start, state.end))
    }

    fn in_mpi(&self, location: u32) -> i64 {
        self.mpi_calls(location).map(|call| self.overlap(call)).sum()
    }

    /// Only the waiting counts, because threads also run OpenMP tasks in barriers.
    fn at_team_barriers(&self, location: u32) -> i64 {
        let waits = self.analysis.waits.all[location as usize].iter().filter(|wait| wait.kind == Kind::TeamBarrier);
        waits.map(|wait| self.overlap((wait.start(), wait.end))).sum()
    }

    fn mpi_on_critical_path(&self) -> f64 {
        let mut calls: Vec<_> = self.trace.all().map(|(location, _)| self.mpi_calls(location).peekable()).collect();
        let mut time = 0;
        for segment in &self.analysis.critical_path {
            let calls = &mut calls[segment.location as usize];
            while let Some(&(start, end)) = calls.peek().filter(|call| call.0 < segment.end) {
                time += self.overlap((start.max(segment.start), end.min(segment.end)));
                if end > segment.end {
                    break;
                }
                calls.next();
            }
        }
        seconds(time)
    }
}
