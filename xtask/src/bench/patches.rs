//! How many functions of real programs can be patched, and whether CPython still passes its own tests then.

use super::{Bench, Ran, UNPRIVILEGED};
use anyhow::{Context, Result, ensure};

const MODULES: &str = "test_json test_re test_dict test_exceptions test_generators test_struct test_class \
                       test_contextlib test_fork1 test_thread test_math test_weakset";

impl Bench<'_> {
    pub(super) fn patches(&mut self) -> Result<()> {
        println!("\nFunctions that can be patched, of all that have a symbol");
        let programs = [
            ("LAMMPS", "$(ldd $(command -v lmp) | grep -o '/[^ ]*liblammps[^ ]*')", "liblammps", "lmp -h".to_owned()),
            ("CPython", "/usr/bin/python3", "python3*", format!("/usr/bin/python3 -m test {MODULES}")),
        ];
        for (title, file, pattern, job) in programs {
            let listed = self.execute(&format!("\"$RTRACE\" list {file} -f '*@{pattern}'"))?.stdout;
            let count = |kind: &str| listed.lines().filter(|line| line.trim_start().starts_with(kind)).count() as f64;
            // Without eBPF, every function is either patched or named as skipped. The job must exit with 0.
            let line = format!("rm -rf out; {UNPRIVILEGED} \"$RTRACE\" run -o out --profile -f '*@{pattern}' {job}");
            let ran = self.execute(&line)?;
            let (probed, all) = (count("function"), count("function") + count("skipped"));
            let percent = 100.0 * (probed - unpatched(&ran)) / all;
            let calls = ran.stderr.split_once("a profile of ").and_then(|(_, rest)| rest.split(' ').next());
            ensure!(!ran.stderr.contains("are missing"), "{}", ran.stderr);
            println!("  {title}: {percent:.1}% of {all}; {}", self.judge(percent >= 90.0, "90%"));
            println!("    `{job}` passes, with {} calls", calls.context("there is no profile")?);
        }
        Ok(())
    }
}

/// The number of functions that the summary's notes name, or count.
fn unpatched(ran: &Ran) -> f64 {
    let lists = ran.stderr.lines().filter_map(|line| line.split_once("uprobes need root or the daemon: "));
    let count = |(_, list): (&str, &str)| match list.strip_suffix(" more").and_then(|rest| rest.rsplit(' ').next()) {
        Some(more) => 8.0 + more.parse().unwrap_or(0.0),
        None => list.split(", ").count() as f64,
    };
    lists.map(count).sum()
}
