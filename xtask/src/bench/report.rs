//! What a report costs, compared with only reading the archive, and how fast the viewer draws.

use super::mpi::LAUNCHER;
use super::{Bench, by_turns};
use anyhow::{Context, Result, ensure};
use xshell::cmd;

/// Each call of the ping-pong is three events, on each of four ranks.
const CALLS_FOR_20_MILLION: u32 = 1_666_668;

impl Bench<'_> {
    fn record_ping_pong(&self, calls: u32) -> Result<f64> {
        self.trace(&format!("--fast --buffer-size 64M {LAUNCHER} -n 4 ./flood pairs {calls}"))?.events()
    }

    pub(super) fn report(&mut self) -> Result<()> {
        const REPORT: &str = "env time --format %M \"$RTRACE\" report out";
        self.record_ping_pong(CALLS_FOR_20_MILLION)?;
        let [small] = by_turns(|| Ok([self.execute(REPORT)?.megabytes()?]))?;
        let paged = self.execute(&format!("{REPORT} --html page.html"))?;
        let page = self.execute("wc -c < page.html")?.figure()? / 1e6;
        let verdict = self.judge(page < 20.0 && paged.megabytes()? < 500.0, "20 MB, under 500 MB");
        println!("\nA report on 20 million events of a ping-pong takes {small} MB");
        println!("  with a page of {page:.1} MB: {:.2} s, in {:.0} MB; {verdict}", paged.seconds, paged.megabytes()?);

        let events = self.record_ping_pong(10 * CALLS_FOR_20_MILLION)?;
        let [reading, report, memory, ratio] = by_turns(|| {
            let reading = self.execute("otf2-print --silent out/traces.otf2")?.seconds;
            let report = self.execute(REPORT)?;
            Ok([reading, report.seconds, report.megabytes()?, report.seconds / reading])
        })?;
        println!("\nA report on {:.0} million events of a ping-pong, seconds", events / 1e6);
        println!("  otf2-print --silent {reading:.1}, rtrace report {report:.1}");
        println!("  {ratio:.2} times; {}", self.judge(ratio.median() <= 1.0, "1"));
        let growth = memory.median() / small.median();
        let verdict = self.judge(memory.median() < 500.0 && growth <= 1.5, "500 MB, 1.5 times");
        println!("  {memory} MB, {growth:.2} times that for 20 million; {verdict}");
        self.viewer("out")
    }

    pub(super) fn many_ranks(&mut self) -> Result<()> {
        let (shell, cargo) = (&self.project.shell, &self.project.cargo);
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.toml");
        cmd!(shell, "{cargo} build --quiet --release --locked --manifest-path {manifest} --workspace --example halo")
            .quiet()
            .run()?;
        let halo = self.project.target.join("release/examples/halo");
        for (ranks, steps) in [(1000, 1000), (10_000, 100)] {
            self.execute(&format!("rm -rf halo; '{}' {ranks} {steps} halo", halo.display()))?;
            let [seconds, memory] = by_turns(|| {
                let ran = self.execute("ulimit -n 1024; env time --format %M \"$RTRACE\" report halo")?;
                let cause = format!("longer on rank {} than", ranks / 3);
                ensure!(
                    ran.stdout.lines().any(|line| line.contains("refine") && line.contains(&cause)),
                    "{}",
                    ran.stdout
                );
                Ok([ran.seconds, ran.megabytes()?])
            })?;
            println!("\nA report on {ranks} made-up ranks and {steps} steps, with 1,024 descriptors");
            println!("  {seconds:.1} s, in {memory} MB");
        }
        self.execute("rm -rf halo").map(drop)
    }

    fn viewer(&mut self, archive: &str) -> Result<()> {
        let serve = format!(
            "rm -f address; \"$RTRACE\" view {archive} > address & server=$!; trap 'kill $server' EXIT; \
             until [ -s address ]; do kill -0 $server || exit; sleep 0.05; done"
        );
        let indexing = self.execute(&serve)?.seconds;
        let size = self.execute(&format!("wc -c < {archive}/traces.index"))?.figure()? / 1e9;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/use_viewer.py");
        let [start, first, zoom] = by_turns(|| {
            let start = self.execute(&serve)?.seconds;
            let timed =
                self.execute(&format!("{serve}; HOME=$PWD /usr/bin/python3 '{script}' timing $(cat address)"))?;
            let timed: serde_json::Value = serde_json::from_str(&timed.stdout)?;
            let zooms = timed["zooms"].as_array().into_iter().flatten().filter_map(serde_json::Value::as_f64);
            Ok([
                1e3 * start,
                timed["first"].as_f64().context("no picture")?,
                zooms.reduce(f64::max).context("no zoom")?,
            ])
        })?;
        println!(
            "\nThe viewer on that archive, in Chromium, after {indexing:.0} s for an index of {size:.1} GB; milliseconds"
        );
        println!(
            "  the server starts in {start}, and the first picture takes {first}; {}",
            self.judge(start.median() + first.median() < 2000.0, "2000")
        );
        println!(
            "  the slowest zoom on the way down to single events takes {zoom}; {}",
            self.judge(zoom.median() < 200.0, "200")
        );
        Ok(())
    }
}
