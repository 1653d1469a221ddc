//! What a call costs in each language, and a task in StarPU.

use super::{Bench, by_turns};
use anyhow::{Context, Result};

const R: &str = "Rscript -e 'f <- function() NULL; g <- compiler::cmpfun(function(n) for (i in 1:n) f()); g(9); \
                 cat(system.time(g(2e6))[[3]] * 1e9 / 2e6, fill = TRUE)'";
const PYTHON: &str =
    "/usr/bin/python3 -c 'import timeit; print(timeit.timeit(lambda: None, number=2000000) * 1e9 / 2e6)'";
const STARPU: &str = "env STARPU_HOME=. STARPU_SILENT=1 STARPU_NCPU=1 ./graph 50000";

impl Bench<'_> {
    pub(super) fn languages(&mut self) -> Result<()> {
        println!("\nA call of an empty function, ns");
        let all = [
            ("R", "--lang r", R),
            ("Python", "--lang python", PYTHON),
            ("Java, chosen", "--lang java -f Leaf.chosen", "java Leaf chosen 500000"),
            ("Java, not chosen", "--lang java", "java Leaf other 500000000"),
        ];
        for (title, options, work) in all {
            let [plain, traced] = by_turns(|| {
                let traced = self.execute(&format!("\"$RTRACE\" run -o out --force {options} {work}"))?;
                traced.stderr.find(" 0 lost").context("events were lost")?;
                Ok([self.execute(work)?.figure()?, traced.figure()?])
            })?;
            println!("  {title}: untraced {plain:.1}, traced {traced:.1}");
            if work == R {
                let ratio = traced.median() / plain.median();
                println!("    {ratio:.1} times the untraced call; {}", self.judge(ratio <= 6.0, "6"));
            }
        }
        let [plain, traced] = by_turns(|| Ok([self.execute(STARPU)?.figure()?, self.trace(STARPU)?.figure()?]))?;
        println!("  a StarPU task with one access: untraced {plain}, traced {traced}");
        Ok(())
    }
}
