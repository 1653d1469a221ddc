//! The benchmark. Rivals run by turns in one run, so that their ratios hold even where the machine's speed drifts.

mod fast;
mod functions;
mod languages;
mod merge;
mod mpi;
mod report;

use crate::{
    packages,
    project::{MPI_AS_ROOT, Project},
};
use anyhow::{Context, Result, ensure};
use std::{fmt, ops::RangeInclusive, path::PathBuf, time::Instant};
use xshell::cmd;

const ROUNDS: usize = 5;
/// A multiple of three, so that three rivals can take each place in the order equally often.
const BATCH_ROUNDS: usize = 153;
const MAX_BATCHES: usize = 5;

/// Measurements, in ascending order.
struct Sample(Vec<f64>);

impl Sample {
    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// Where the true median lies, with 95% confidence. It takes a few dozen measurements.
    fn confidence(&self) -> RangeInclusive<f64> {
        let (middle, reach) = (self.0.len() / 2, self.0.len().isqrt());
        self.0[middle - reach]..=self.0[middle + reach]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = out.precision().unwrap_or(0);
        write!(out, "{:.digits$} ({:.digits$} to {:.digits$})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

fn by_turns<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[Sample; N]> {
    Ok(samples_of(&(0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?))
}

/// For differences that are smaller than the machine's noise. It goes on while a median may lie on either side of its target.
fn until_clear<const N: usize>(
    targets: [Option<f64>; N],
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Sample; N]> {
    let is_clear =
        |(sample, target): (&Sample, Option<f64>)| target.is_none_or(|at| !sample.confidence().contains(&at));
    let mut rounds = vec![];
    for _ in 0..MAX_BATCHES {
        for _ in 0..BATCH_ROUNDS {
            rounds.push(round()?);
        }
        if samples_of(&rounds).iter().zip(targets).all(is_clear) {
            break;
        }
    }
    Ok(samples_of(&rounds))
}

fn samples_of<const N: usize>(rounds: &[[f64; N]]) -> [Sample; N] {
    std::array::from_fn(|rival| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[rival]).collect();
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

    /// As the summary counts them.
    fn events(&self) -> Result<f64> {
        let count = self.stderr.split_once(" events in").and_then(|(before, _)| before.rsplit(' ').next());
        Ok(count.context("there is no summary")?.replace(',', "").parse()?)
    }

    /// The mean of the numbers that the ranks printed.
    fn figure(&self) -> Result<f64> {
        let figures = self.figures();
        ensure!(!figures.is_empty(), "no figure in: {}", self.stdout);
        Ok(figures.iter().sum::<f64>() / figures.len() as f64)
    }
}

struct Bench<'a> {
    project: &'a Project,
    rtrace: PathBuf,
    missed: u32,
}

type Part<'a> = fn(&mut Bench<'a>) -> Result<()>;

/// Without `parts`, it runs all.
pub fn run(project: &Project, parts: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO, packages::BENCH])?;
    let mut bench = Bench { project, rtrace: project.build()?, missed: 0 };
    let (shell, folder) = (&project.shell, tempfile::tempdir_in(&project.target)?);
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
    cmd!(shell, "gcc -O0 {programs}/many.c -o many").quiet().run()?;

    cmd!(shell, "javac -d . {programs}/Leaf.java").quiet().run()?;
    let starpu = cmd!(shell, "pkg-config --cflags --libs starpu-1.3").read()?;
    cmd!(shell, "gcc -O2 {programs}/graph.c -o graph").args(starpu.split_whitespace()).quiet().run()?;
    println!("Medians of {ROUNDS} rounds, with their range.");
    let all: [(&str, Part<'_>); _] = [
        ("mpi", Bench::cost_of_a_call),
        ("fast", Bench::cost_in_the_process),
        ("hpcc", Bench::hpcc),
        ("lammps", Bench::lammps),
        ("wide", Bench::wide_nodes),
        ("start", Bench::start_and_stop),
        ("assembly", Bench::assembly),
        ("functions", Bench::cost_of_a_function),
        ("many", Bench::many_functions),
        ("budget", Bench::budget),
        ("languages", Bench::languages),
        ("report", Bench::report),
        ("merge", Bench::merge),
    ];
    for (_, part) in all.iter().filter(|(name, _)| parts.is_empty() || parts.iter().any(|part| part == name)) {
        part(&mut bench)?;
    }
    bench.execute("rm -rf out spools ez uf")?;
    ensure!(bench.missed == 0, "{} targets are missed", bench.missed);
    Ok(())
}

impl Bench<'_> {
    /// Runs a line of shell as root, with `$RTRACE` standing for the build.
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

    fn trace(&self, job: &str) -> Result<Ran> {
        self.execute("rm -rf out")?;
        let ran = self.execute(&format!("ulimit -n 1024; \"$RTRACE\" run -o out {job}"))?;
        ensure!(ran.stderr.contains(" 0 lost") && !ran.stderr.contains("note:"), "{}", ran.stderr);
        Ok(ran)
    }

    fn judge(&mut self, is_met: bool, target: &str) -> String {
        self.missed += u32::from(!is_met);
        format!("target {target}: {}", if is_met { "met" } else { "MISSED" })
    }
}
