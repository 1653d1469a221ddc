//! The benchmark. The variants being compared alternate within one run, so their ratios stay valid when the machine's
//! speed drifts.

mod fast;
mod functions;
mod inspect;
mod io;
mod languages;
mod merge;
mod mpi;
mod patches;
mod report;
mod samples;
mod stalls;

use crate::{
    packages,
    project::{MPI_AS_ROOT, Project},
};
use anyhow::{Context, Result, ensure};
use std::{
    fmt,
    ops::RangeInclusive,
    path::PathBuf,
    time::{Duration, Instant},
};
use xshell::cmd;

const ROUNDS: usize = 5;
/// A multiple of three, so that three variants can take each position in the order equally often.
const BATCH_ROUNDS: usize = 33;
/// No batch is started that would take a measurement beyond this time.
const MAX_TIME: Duration = Duration::from_secs(300);

/// Runs a command without capabilities, and so without eBPF.
const UNPRIVILEGED: &str = "setpriv --bounding-set=-all --inh-caps=-all";

/// Measurements, in ascending order.
struct Sample(Vec<f64>);

impl Sample {
    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// The 95% confidence interval of the median. It needs a few dozen measurements.
    fn confidence(&self) -> RangeInclusive<f64> {
        let middle = self.0.len() / 2;
        let margin = self.0.len().isqrt();
        self.0[middle - margin]..=self.0[middle + margin]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = out.precision().unwrap_or(0);
        write!(out, "{:.digits$} ({:.digits$} to {:.digits$})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

/// Runs `round`, which measures each of `N` variants once, `ROUNDS` times.
fn by_turns<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[Sample; N]> {
    Ok(samples_of(&(0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?))
}

/// Measures differences that are smaller than the machine's noise. Adds batches of rounds until no confidence interval
/// contains its target, or until `MAX_TIME` is used up.
fn until_clear<const N: usize>(
    targets: [Option<f64>; N],
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Sample; N]> {
    let is_clear =
        |(sample, target): (&Sample, Option<f64>)| target.is_none_or(|at| !sample.confidence().contains(&at));
    let (mut rounds, start) = (vec![], Instant::now());
    for batches in 1.. {
        for _ in 0..BATCH_ROUNDS {
            rounds.push(round()?);
        }
        let is_out_of_time = start.elapsed() / batches * (batches + 1) > MAX_TIME;
        if is_out_of_time || samples_of(&rounds).iter().zip(targets).all(is_clear) {
            break;
        }
    }
    Ok(samples_of(&rounds))
}

fn samples_of<const N: usize>(rounds: &[[f64; N]]) -> [Sample; N] {
    std::array::from_fn(|variant| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[variant]).collect();
        values.sort_by(f64::total_cmp);
        Sample(values)
    })
}

struct Ran {
    seconds: f64,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn figures(&self) -> Vec<f64> {
        self.stdout.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// The peak memory of a command that ran under `time --format %M`.
    fn megabytes(&self) -> Result<f64> {
        Ok(self.stderr.lines().last().context("no peak memory")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// The number of events in rtrace's summary.
    fn events(&self) -> Result<f64> {
        let count = self.stderr.split_once(" events in").and_then(|(before, _)| before.rsplit(' ').next());
        Ok(count.context("there is no summary")?.replace(',', "").parse()?)
    }

    /// The job's time in rtrace's summary.
    fn job_seconds(&self) -> Result<f64> {
        let time = self.stderr.split_once(" events in ").and_then(|(_, rest)| rest.split(' ').next());
        Ok(time.context("there is no summary")?.parse()?)
    }

    /// The overhead in rtrace's summary, in percent.
    fn overhead(&self) -> Result<f64> {
        let share = self.stderr.split_once("estimated overhead ").and_then(|(_, rest)| rest.split('%').next());
        Ok(share.context("the summary has no overhead")?.parse()?)
    }

    /// The mean of the numbers that the ranks printed.
    fn figure(&self) -> Result<f64> {
        let figures = self.figures();
        ensure!(!figures.is_empty(), "no figure in: {}", self.stdout);
        Ok(figures.iter().sum::<f64>() / figures.len() as f64)
    }
}

pub struct Bench<'a> {
    project: &'a Project,
    rtrace: PathBuf,
    missed: u32,
}

type Part = fn(&mut Bench<'_>) -> Result<()>;

/// Each part, by its name on the command line.
pub const PARTS: [(&str, Part); 22] = [
    ("mpi", |bench| bench.cost_of_a_call()),
    ("fast", |bench| bench.cost_in_process()),
    ("hpcc", |bench| bench.hpcc()),
    ("lammps", |bench| bench.lammps()),
    ("wide", |bench| bench.wide_nodes()),
    ("start", |bench| bench.start_and_stop()),
    ("archive", |bench| bench.archive()),
    ("functions", |bench| bench.cost_of_a_function()),
    ("crowd", |bench| bench.crowds()),
    ("stalls", |bench| bench.stalls()),
    ("patches", |bench| bench.patches()),
    ("many", |bench| bench.many_functions()),
    ("budget", |bench| bench.budget()),
    ("languages", |bench| bench.languages()),
    ("io", |bench| bench.io()),
    ("samples", |bench| bench.cost_of_a_sample()),
    ("profiles", |bench| bench.profiles()),
    ("inspect", |bench| bench.inspect()),
    ("last", |bench| bench.last()),
    ("report", |bench| bench.report()),
    ("ranks", |bench| bench.many_ranks()),
    ("merge", |bench| bench.merge()),
];

/// Runs the named parts, or all of them if `parts` is empty.
pub fn run(project: &Project, parts: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO, packages::BENCH])?;
    let mut bench = Bench { project, rtrace: project.build()?, missed: 0 };
    let shell = &project.shell;
    let folder = tempfile::tempdir_in(&project.target)?;
    let programs = shell.current_dir().join("tests/programs");
    shell.change_dir(folder.path());
    cmd!(shell, "gcc -O2 {programs}/empty_probes.c -o empty_probes").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 -g {programs}/flood.c -o flood").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 {programs}/wide.c -o wide").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 {programs}/ring.c -o ring.openmpi").quiet().run()?;
    cmd!(shell, "mpicc.mpich -O2 {programs}/ring.c -o ring.mpich").quiet().run()?;

    cmd!(shell, "g++ -O2 {programs}/shapes.cpp -o shapes").quiet().run()?;
    cmd!(shell, "g++ -O2 -pg {programs}/shapes.cpp -o shapes.pg").quiet().run()?;
    cmd!(shell, "gcc -O2 {programs}/hot.c -o hot").quiet().run()?;
    cmd!(shell, "gcc -O2 {programs}/crowd.c -o crowd").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 {programs}/stalls.c -o stalls").quiet().run()?;
    for name in ["odd.so", "even.so"] {
        cmd!(shell, "gcc -O2 -DPLUGIN -shared -fPIC {programs}/stalls.c -o {name}").quiet().run()?;
    }
    cmd!(shell, "mpicc.openmpi -O2 -g {programs}/longest_gap.c -o longest_gap").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 -g {programs}/long_run.c -o long_run").quiet().run()?;
    cmd!(shell, "gcc {programs}/forbids_perf.c -o forbids_perf").quiet().run()?;
    cmd!(shell, "gcc -O2 {programs}/busy.c -o busy").quiet().run()?;
    cmd!(shell, "gcc -O2 -fopenmp {programs}/short_calls.c -o short_calls").quiet().run()?;
    cmd!(shell, "cp {programs}/water.sh {programs}/silicon.in .").quiet().run()?;
    cmd!(shell, "gcc -O0 {programs}/many.c -o many").quiet().run()?;

    cmd!(shell, "javac -d . {programs}/Leaf.java").quiet().run()?;
    let starpu = cmd!(shell, "pkg-config --cflags --libs starpu-1.3").read()?;
    cmd!(shell, "gcc -O2 {programs}/graph.c -o graph").args(starpu.split_whitespace()).quiet().run()?;
    println!("Medians of {ROUNDS} rounds, with their range.");
    for (_, part) in PARTS.iter().filter(|(name, _)| parts.is_empty() || parts.iter().any(|part| part == name)) {
        part(&mut bench)?;
    }
    bench.execute("rm -rf out spools ez uf silicon")?;
    ensure!(bench.missed == 0, "{} targets are missed", bench.missed);
    Ok(())
}

impl Bench<'_> {
    /// Runs a shell command as root. `$RTRACE` is the path of the built binary.
    fn execute(&self, line: &str) -> Result<Ran> {
        let command = self.project.as_root("env").args(["-u", "SUDO_UID"]).args(MPI_AS_ROOT);
        let command = command.arg(format!("RTRACE={}", self.rtrace.display())).args(["sh", "-c", line]).ignore_status();
        let start = Instant::now();
        let output = command.output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        ensure!(output.status.success(), "`{line}` failed: {stderr}");
        Ok(Ran { seconds: start.elapsed().as_secs_f64(), stdout, stderr })
    }

    /// Runs `rtrace run`, and fails if its summary has lost events or a note.
    fn trace(&self, job: &str) -> Result<Ran> {
        self.trace_under("", job)
    }

    /// Like `trace`, with a command such as `UNPRIVILEGED` before rtrace's.
    fn trace_under(&self, before: &str, job: &str) -> Result<Ran> {
        self.execute("rm -rf out")?;
        let ran = self.execute(&format!("ulimit -n 1024; {before} \"$RTRACE\" run -o out {job}"))?;
        ensure!(ran.stderr.contains(" 0 lost") && !ran.stderr.contains("note:"), "{}", ran.stderr);
        Ok(ran)
    }

    /// Counts a missed target, and returns the verdict to print.
    fn judge(&mut self, is_met: bool, target: &str) -> String {
        self.missed += u32::from(!is_met);
        format!("target {target}: {}", if is_met { "met" } else { "MISSED" })
    }
}
