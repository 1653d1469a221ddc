//! Development tasks, run as `cargo xtask TASK`. Each installs the system packages that it needs and that are missing.

mod arch;
mod bench;
mod cross;
mod dist;
mod guest;
mod packages;
mod project;
mod vm;

use anyhow::{Context, Result};
use arch::Arch;
use clap::Parser;
use project::{MPI_AS_ROOT, Project};
use xshell::cmd;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what `cargo build --release` needs
    Setup,
    /// Build rtrace, and trace a small MPI program
    Demo,
    /// Run the quick tests, which need neither root nor MPI
    Check {
        /// Run only the tests whose names contain one of these
        names: Vec<String>,
    },
    /// Run all tests, with real probes and real MPI
    Test {
        /// Also test conda-forge's MPIs, R 4.5 and newer Pythons; needs micromamba
        #[arg(long)]
        conda: bool,
        /// The number of random programs for each library
        #[arg(long, default_value_t = 20)]
        seeds: u32,
        /// How often rtrace is killed at a random moment
        #[arg(long, default_value_t = 20)]
        kills: u32,
        /// Run only the tests whose names contain one of these
        names: Vec<String>,
    },
    /// Run rustfmt, clippy, ruff, and Prettier, ESLint and TypeScript, with warnings denied, and clippy for aarch64
    Lint,
    /// Make a tarball and a .deb in target/dist; needs micromamba
    Dist {
        /// The processor [default: this machine's]
        #[arg(long)]
        arch: Option<Arch>,
    },
    /// Run tests on one of Debian's kernels, in QEMU
    Vm(vm::Options),
    /// Measure rtrace beside empty probes, EZTrace, bpftrace and uftrace
    Bench {
        /// Run only these parts
        #[arg(value_parser = bench::PARTS.map(|(name, _)| name))]
        parts: Vec<String>,
    },
}

fn main() -> Result<()> {
    let (task, mut project) = (Task::parse(), Project::open()?);
    match task {
        Task::Setup => packages::install(&project, &[packages::BUILD]),
        Task::Demo => demo(&project),
        Task::Test { conda, seeds, kills, names } => test(&project, conda, [seeds, kills], &names),
        Task::Check { names } => check(&project, &names),
        Task::Lint => lint(&mut project),
        Task::Dist { arch } => dist::run(&mut project, arch.unwrap_or(Arch::HOST)),
        Task::Vm(options) => vm::run(&mut project, &options),
        Task::Bench { parts } => bench::run(&project, &parts),
    }
}

fn demo(project: &Project) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO])?;
    let shell = &project.shell;
    let rtrace = project.build()?;
    let folder = project.target.join("demo");
    shell.create_dir(&folder)?;
    cmd!(shell, "mpicc.openmpi tests/programs/ring.c -o {folder}/ring").run()?;
    let launcher = ["mpirun.openmpi", "--oversubscribe", "--mca", "btl", "self,vader", "-n", "4"];
    let mut traced = project.as_root("env");
    traced = traced.args(MPI_AS_ROOT).arg(rtrace).args(["run", "--force", "-o"]).arg(&folder).arg("--").args(launcher);
    Ok(traced.arg(folder.join("ring")).run()?)
}

fn check(project: &Project, names: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::CHECK])?;
    quick_tests(project, names)
}

/// The tests of every crate, including the merge's replay tests. Cargo runs the end-to-end tests only when they are named.
fn quick_tests(project: &Project, names: &[String]) -> Result<()> {
    let cargo = &project.cargo;
    Ok(cmd!(project.shell, "{cargo} test --release --locked --workspace -- {names...}").run()?)
}

fn test(project: &Project, conda: bool, [seeds, kills]: [u32; 2], names: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD])?;
    // Installing is mostly waiting for the network and the disk, so the build runs at the same time.
    let build = std::thread::spawn(|| Project::open()?.build());
    let installed = packages::install(project, &[packages::DEMO, packages::TEST])
        .and_then(|()| packages::install_wheels(project))
        .and_then(|()| packages::unpack_starpu(project));
    build.join().ok().context("the build has crashed")?.and(installed)?;
    let mut runner: Vec<String> = project.sudo.iter().map(ToString::to_string).collect();
    runner.extend(["env".into(), format!("RTRACE_TEST_SEEDS={seeds}"), format!("RTRACE_TEST_KILLS={kills}")]);
    // sudo's own PATH may have no Rust compiler.
    runner.push(format!("RTRACE_TEST_RUSTC={}/bin/rustc", cmd!(project.shell, "rustc --print sysroot").read()?));
    if conda {
        runner.push(format!("RTRACE_TEST_CONDA={}", packages::install_conda(project)?.display()));
    }
    quick_tests(project, names)?;
    let (shell, cargo) = (&project.shell, &project.cargo);
    // These need Python and R, so cargo runs them only when they are named.
    cmd!(shell, "{cargo} test --release --locked --workspace --test live -- {names...}").run()?;
    // The end-to-end tests are built as the user, and only run as root.
    let runner = format!("target.'cfg(unix)'.runner = {runner:?}");
    Ok(cmd!(shell, "{cargo} test --release --locked --workspace --test e2e --config {runner} -- {names...}").run()?)
}

fn lint(project: &mut Project) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::LINT])?;
    let shell = &project.shell;
    let cargo = &project.cargo;
    let tools = project.target.join("python");
    cmd!(shell, "{cargo} fmt --all --check").run()?;
    // A macro declares the modules of the event sources, so `cargo fmt` does not find them.
    let sources = cmd!(shell, "find merge/src/sources recorder/src/sources -name '*.rs'").read()?;
    cmd!(shell, "rustfmt --check --edition 2024").args(sources.lines()).run()?;
    clippy(project)?;
    if !tools.join("bin/ruff").exists() {
        let pip = packages::pip(project)?;
        cmd!(shell, "{pip} install --quiet ruff~=0.12.0").run()?;
    }
    cmd!(shell, "{tools}/bin/ruff check --no-cache examples interpreters tests").run()?;
    lint_viewer(project)?;
    // This also compiles the probes and the preloaded library for that processor.
    cross::set_up(project, Arch::Aarch64)?;
    clippy(project)
}

fn clippy(project: &Project) -> Result<()> {
    let (shell, cargo) = (&project.shell, &project.cargo);
    let all = ["--workspace", "--all-targets", "--test", "live", "--test", "e2e"];
    Ok(cmd!(shell, "{cargo} clippy --locked {all...} -- --deny warnings").run()?)
}

fn lint_viewer(project: &Project) -> Result<()> {
    let (shell, modules) = (&project.shell, packages::install_node_modules(project)?);
    let _folder = shell.push_dir("analysis/src/viewer/page");
    cmd!(shell, "{modules}/.bin/prettier --check .").run()?;
    cmd!(shell, "{modules}/.bin/eslint --max-warnings 0 .").env("NODE_PATH", &modules).run()?;
    Ok(cmd!(shell, "{modules}/.bin/tsc --project jsconfig.json").run()?)
}
