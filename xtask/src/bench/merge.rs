//! What it takes to merge the spools of a large job.

use super::{Bench, by_turns};
use anyhow::{Result, ensure};
use xshell::cmd;

impl Bench<'_> {
    pub(super) fn merge(&mut self) -> Result<()> {
        let shell = &self.project.shell;
        let cargo = &self.project.cargo;
        let folder = shell.create_dir("cluster")?;
        let examples = self.project.target.join("release/examples");
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.toml");
        cmd!(
            shell,
            "{cargo} build --quiet --release --locked --manifest-path {manifest} --workspace --example cluster"
        )
        .quiet()
        .run()?;
        cmd!(shell, "{examples}/cluster {folder}").quiet().run()?;
        let [seconds, memory, events] = by_turns(|| {
            self.execute("rm -rf cluster/traces*")?;
            let ran = self.execute("ulimit -n 1024; env time --format %M \"$RTRACE\" merge --keep-spool cluster")?;
            ensure!(ran.stderr.contains("4,096 ranks on 64 hosts") && !ran.stderr.contains("note:"), "{}", ran.stderr);
            Ok([ran.seconds, ran.megabytes()?, ran.events()? / 1e6])
        })?;
        let verdict = self.judge(seconds.median() < 60.0 && memory.median() < 2000.0, "60, under 2 GB");
        println!(
            "\nMerging {:.1} million events of 4,096 ranks on 64 hosts with skewed clocks, with 1,024 descriptors",
            events.median()
        );
        println!("  {seconds:.1} s, in {memory} MB; {verdict}");
        self.execute("rm -rf cluster").map(drop)
    }
}
