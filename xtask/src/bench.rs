//! The benchmark. Rivals run by turns in one run, so that their ratios hold even where the machine's speed drifts.

use crate::{
    packages,
    project::{MPI_AS_ROOT, Project},
};
use anyhow::{Context, Result, ensure};
use std::{fmt, path::PathBuf, time::Instant};
use xshell::cmd;

const ROUNDS: usize = 5;
const CALLS: u32 = 2_000_000;
const OPEN_MPI: &str = "mpirun.openmpi --oversubscribe --mca btl self,vader -n 2";
const MPICH: &str = "mpirun.mpich -genv UCX_TLS self,sm -n 2";

/// Measurements, in ascending order.
struct Sample(Vec<f64>);

impl Sample {
    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = out.precision().unwrap_or(0);
        write!(out, "{:.digits$} ({:.digits$} to {:.digits$})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

fn by_turns<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[Sample; N]> {
    let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|rival| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[rival]).collect();
        values.sort_by(f64::total_cmp);
        Sample(values)
    }))
}

struct Ran {
    seconds: f64,
    stdout: String,
    stderr: String,
}

impl Ran {
    /// The mean of the numbers that the ranks printed.
    fn figure(&self) -> Result<f64> {
        let figures: Vec<f64> = self.stdout.lines().filter_map(|line| line.parse().ok()).collect();
        ensure!(!figures.is_empty(), "no figure in: {}", self.stdout);
        Ok(figures.iter().sum::<f64>() / figures.len() as f64)
    }
}

struct Bench<'a> {
    project: &'a Project,
    rtrace: PathBuf,
    missed: u32,
}

pub fn run(project: &Project) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO, packages::BENCH])?;
    let mut bench = Bench { project, rtrace: project.build()?, missed: 0 };
    let (shell, folder) = (&project.shell, tempfile::tempdir_in(&project.target)?);
    let programs = shell.current_dir().join("tests/programs");
    shell.change_dir(folder.path());
    cmd!(shell, "gcc -O2 {programs}/empty_probes.c -o empty_probes").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 {programs}/flood.c -o flood").quiet().run()?;
    cmd!(shell, "mpicc.openmpi -O2 {programs}/ring.c -o ring.openmpi").quiet().run()?;
    cmd!(shell, "mpicc.mpich -O2 {programs}/ring.c -o ring.mpich").quiet().run()?;

    println!("Medians of {ROUNDS} rounds, with their range.");
    bench.cost_of_a_call()?;
    bench.start_and_stop()?;
    bench.assembly()?;
    bench.execute("rm -rf out ez")?;
    ensure!(bench.missed == 0, "{} targets are missed", bench.missed);
    Ok(())
}

impl Bench<'_> {
    /// Runs a line of words as root, with `rtrace` standing for the build.
    fn execute(&self, line: &str) -> Result<Ran> {
        let words = line.split(' ').map(|word| if word == "rtrace" { self.rtrace.clone() } else { word.into() });
        let command =
            self.project.as_root("env").args(["-u", "SUDO_UID"]).args(MPI_AS_ROOT).args(words).ignore_status();
        let start = Instant::now();
        let output = command.output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        ensure!(output.status.success(), "`{line}` failed: {stderr}");
        Ok(Ran { seconds: start.elapsed().as_secs_f64(), stdout, stderr })
    }

    fn trace(&self, job: &str) -> Result<Ran> {
        self.execute("rm -rf out")?;
        let ran = self.execute(&format!("rtrace run -o out {job}"))?;
        ensure!(ran.stderr.contains(" 0 lost") && !ran.stderr.contains("note:"), "{}", ran.stderr);
        Ok(ran)
    }

    fn judge(&mut self, is_met: bool, target: &str) -> String {
        self.missed += u32::from(!is_met);
        format!("target {target}: {}", if is_met { "met" } else { "MISSED" })
    }

    fn cost_of_a_call(&mut self) -> Result<()> {
        let work = format!("./flood null {CALLS}");
        let [plain, empty, traced, eztrace] = by_turns(|| {
            self.execute("rm -rf ez")?;
            Ok([
                self.execute(&format!("{OPEN_MPI} {work}"))?.figure()?,
                // Alone on the machine, which makes it the harder floor to be compared with.
                self.execute(&format!("./empty_probes {CALLS}"))?.figure()?,
                self.trace(&format!("{OPEN_MPI} {work}"))?.figure()?,
                self.execute(&format!("{OPEN_MPI} eztrace -t openmpi -o ez {work}"))?.figure()?,
            ])
        })?;
        let ratio = traced.median() / empty.median();
        println!("\nMPI_Send to MPI_PROC_NULL, 2 ranks of {CALLS} calls, ns a call");
        println!(
            "  untraced              {plain}\n  a pair of empty probes {empty}\n  EZTrace               {eztrace}"
        );
        println!(
            "  rtrace, nothing lost  {traced}, {ratio:.2} times the empty probes; {}",
            self.judge(ratio <= 1.3, "1.3")
        );
        Ok(())
    }

    fn start_and_stop(&mut self) -> Result<()> {
        println!("\nStart and stop of a 2-rank job, with the archive written, seconds");
        for (name, job) in
            [("Open MPI", format!("{OPEN_MPI} ./ring.openmpi")), ("MPICH", format!("{MPICH} ./ring.mpich"))]
        {
            let [plain, traced] = by_turns(|| Ok([self.execute(&job)?.seconds, self.trace(&job)?.seconds]))?;
            let added = traced.median() - plain.median();
            println!(
                "  {name:8}  untraced {plain:.2}, traced {traced:.2}, {added:.2} added; {}",
                self.judge(added < 0.4, "0.4")
            );
        }
        Ok(())
    }

    fn assembly(&mut self) -> Result<()> {
        println!("\nAssembly of a ping-pong with ignored statuses");
        for millions in [2_u32, 20] {
            // Each call of each rank gives three events.
            self.trace(&format!("--keep-spool {OPEN_MPI} ./flood pairs {}", (millions * 1_000_000).div_ceil(6)))?;
            let [rate, memory] = by_turns(|| {
                self.execute("rm -rf out/traces out/traces.def out/traces.otf2")?;
                let ran = self.execute("time --format %M rtrace recover --keep-spool out")?;
                let kilobytes: f64 = ran.stderr.lines().last().context("no peak memory")?.parse()?;
                Ok([f64::from(millions) / ran.seconds, kilobytes / 1000.0])
            })?;
            let verdict = self.judge(rate.median() >= 5.0 && memory.median() < 256.0, "5 million, under 256 MB");
            println!("  {millions:2} million events: {rate:.1} million a second, in {memory} MB; {verdict}");
        }
        Ok(())
    }
}
