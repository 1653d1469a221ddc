//! What a report costs, compared with only reading the archive.

use super::mpi::LAUNCHER;
use super::{Bench, by_turns};
use anyhow::Result;

impl Bench<'_> {
    pub(super) fn report(&mut self) -> Result<()> {
        let events = self.trace(&format!("--fast {LAUNCHER} -n 4 ./flood pairs 1666668"))?.events()?;
        let [reading, report, memory, ratio] = by_turns(|| {
            let reading = self.execute("otf2-print --silent out/traces.otf2")?.seconds;
            let report = self.execute("env time --format %M \"$RTRACE\" report out")?;
            Ok([reading, report.seconds, report.megabytes()?, report.seconds / reading])
        })?;
        let paged = self.execute("env time --format %M \"$RTRACE\" report out --html page.html")?;
        let page = self.execute("wc -c < page.html")?.figure()? / 1e6;
        println!("\nA report on {:.0} million events of a ping-pong, seconds", events / 1e6);
        println!("  otf2-print --silent {reading:.2}, rtrace report {report:.2}");
        println!(
            "  {ratio:.2} times, in {memory} MB; {}",
            self.judge(ratio.median() <= 2.0 && memory.median() < 1000.0, "2, under 1 GB")
        );
        let verdict = self.judge(page < 20.0 && paged.megabytes()? < 1000.0, "20 MB, under 1 GB");
        println!("  with a page of {page:.1} MB: {:.2} s, in {:.0} MB; {verdict}", paged.seconds, paged.megabytes()?);
        Ok(())
    }
}
