//! What a call-stack sample costs, and whether the profiles of real programs agree with perf's.

use super::{Bench, Ran, by_turns, mpi::OPEN_MPI};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::collections::BTreeMap;

const SECONDS: f64 = 4.0;
const HIGH_RATE: f64 = 2000.0;
const DEFAULT_RATE: f64 = 100.0;

/// Each application: its name, its command's name for perf, how its input is made, and its arguments.
const APPLICATIONS: [(&str, &str, &str, &str); 3] = [
    (
        "LAMMPS",
        "lmp",
        "sed 's/^run.*/run 12000/' /usr/share/lammps/examples/melt/in.melt > in.long",
        "-in in.long -log none",
    ),
    ("GROMACS", "gmx_mpi", "sh water.sh", "-quiet mdrun -s water.tpr -ntomp 1 -nobackup -notunepme"),
    ("Quantum ESPRESSO", "pw.x", "true", "-in silicon.in"),
];

impl Bench<'_> {
    /// The job and its profiler share one processor, so the time that the job loses includes all of the profiler's.
    pub(super) fn cost_of_a_sample(&mut self) -> Result<()> {
        let lost =
            |prefix: &str| self.execute(&format!("rm -rf out; taskset -c 0 {prefix} ./busy {SECONDS}"))?.figure();
        let rtrace = |rate: f64| lost(&format!("\"$RTRACE\" run -o out --sample-rate {rate}"));
        let perf =
            |rate: f64| lost(&format!("perf record -q -N -B -o perf.data -e cpu-clock -F {rate} --call-graph dwarf"));
        let [ours, perfs, ours_by_default, perfs_by_default] = by_turns(|| {
            let plain = lost("")?;
            let each = |lost: f64, rate: f64| 1e6 * (lost - plain) / (rate * SECONDS);
            Ok([
                each(rtrace(HIGH_RATE)?, HIGH_RATE),
                each(perf(HIGH_RATE)?, HIGH_RATE),
                each(rtrace(DEFAULT_RATE)?, DEFAULT_RATE),
                each(perf(DEFAULT_RATE)?, DEFAULT_RATE),
            ])
        })?;
        println!("\nA sample of ten frames, µs that the job loses to it; perf's figure has no unwinding");
        let verdict = self.judge(ours.median() <= perfs.median(), "at most perf's");
        println!("  at {HIGH_RATE} Hz: rtrace {ours:.1}, perf {perfs:.1}; {verdict}");
        let percent = ours_by_default.median() * DEFAULT_RATE / 1e4;
        println!(
            "  at {DEFAULT_RATE} Hz: rtrace {ours_by_default:.1}, perf {perfs_by_default:.1}; {percent:.2}% of the time; {}",
            self.judge(percent < 1.0, "1%")
        );
        Ok(())
    }

    /// perf watches the same run, so the two profiles differ only by their sampling.
    pub(super) fn profiles(&mut self) -> Result<()> {
        for (name, command, prepare, arguments) in APPLICATIONS {
            let job = format!("env OMP_NUM_THREADS=1 {OPEN_MPI} {command} {arguments}");
            self.execute(&format!("rm -rf out; {prepare}"))?;
            self.trace(&format!("--keep-spool --sample-rate 0 {job}"))?;
            let spool_bytes = |bench: &Self| bench.execute("stat -c %s out/rtrace.spool")?.figure();
            let unsampled_bytes = spool_bytes(self)?;
            self.execute(&format!("rm -rf out; perf record -q -N -B -o perf.data -e cpu-clock -F 997 \"$RTRACE\" run -o out --keep-spool {job}"))?;
            let report: Value = serde_json::from_str(&self.execute("\"$RTRACE\" report out --json")?.stdout)?;
            let samples = &report["samples"];
            let perf = format!(
                "perf report -i perf.data -q --stdio --comm {command} --sort sym --percentage relative -t '|' -F overhead,sym"
            );
            println!(
                "\n{name} on 2 ranks, {} samples; share of the running time by rtrace and by perf",
                samples["count"]
            );
            let (mut worst, hottest) = (0.0f64, hottest(&self.execute(&perf)?));
            ensure!(hottest.len() == 5, "perf has named too few functions");
            for (function, theirs) in hottest {
                let same = list(&samples["functions"])
                    .filter(|own| plain_name(own["name"].as_str().unwrap_or_default()) == function);
                let ours = 100.0 * same.filter_map(|own| own["running_share"].as_f64()).sum::<f64>();
                println!("  {ours:4.1}% {theirs:4.1}% {function}");
                worst = worst.max((ours - theirs).abs());
            }
            println!("  they differ by {worst:.1} points at most; {}", self.judge(worst <= 3.0, "3"));
            let seconds = |library: &Value| library["seconds"].as_f64().unwrap_or(0.0);
            let is_known = |library: &&Value| {
                library["path"].as_str().is_some_and(|path| path.starts_with('/') || path == "[vdso]")
            };
            let busy = number(&report["seconds"])? * number(&report["ranks"])?;
            let named = 100.0 * list(&samples["libraries"]).filter(is_known).map(seconds).sum::<f64>() / busy;
            println!(
                "  {named:.1}% of the ranks' time has a function or library; {}",
                self.judge(named >= 95.0, "95%")
            );
            let megabytes = (spool_bytes(self)? - unsampled_bytes) / 1e6 / (busy / 60.0);
            println!(
                "  the samples take {megabytes:.2} MB of spool a rank and minute; {}",
                self.judge(megabytes < 1.0, "1 MB")
            );
        }
        Ok(())
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn number(value: &Value) -> Result<f64> {
    value.as_f64().context("the report lacks a figure")
}

/// Removes what the two tools write differently: C++'s parameters, and the decoration of Fortran's names.
fn plain_name(name: &str) -> String {
    name.split('(').next().unwrap_or(name).replace("_MOD_", "::").trim_matches('_').into()
}

/// The five hottest of perf's named functions in user space, with their percentages.
fn hottest(report: &Ran) -> Vec<(String, f64)> {
    let rows = report.stdout.lines().filter_map(|line| {
        let (share, name) = line.split_once('|')?;
        let name = name.trim().strip_prefix("[.] ").filter(|name| !name.starts_with("0x"))?;
        Some((plain_name(name), share.trim().trim_end_matches('%').parse().ok()?))
    });
    // perf gives a row to each of several functions of one name.
    let mut shares = BTreeMap::new();
    rows.for_each(|(name, share): (String, f64)| *shares.entry(name).or_default() += share);
    let mut rows: Vec<(String, f64)> = shares.into_iter().collect();
    rows.sort_by(|one, other| other.1.total_cmp(&one.1));
    rows.truncate(5);
    rows
}
