//! A test's fixture: a temporary folder in which it builds programs, runs them and traces them.

use crate::{
    Archive, Mpi, Running,
    mpi::{ENVIRONMENT, intel},
    slowdown,
};
use regex::{Captures, Regex};
use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// The path of the release binary, in the same target folder as the running test.
pub fn rtrace() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(3).unwrap().join("release/rtrace");
    assert!(path.exists(), "{} is not built; run the tests with `cargo xtask test`", path.display());
    path
}

/// The path of a file in `programs`, quoted for the shell.
pub fn program(name: &str) -> String {
    format!("'{}/programs/{name}'", env!("CARGO_MANIFEST_DIR"))
}

/// The folder of `rtrace.h` and the other annotation files, quoted for the shell.
pub fn annotations() -> String {
    format!("'{}/../annotate'", env!("CARGO_MANIFEST_DIR"))
}

pub fn rustc() -> String {
    format!("'{}' --edition 2024", std::env::var("RTRACE_TEST_RUSTC").unwrap_or("rustc".into()))
}

/// How a command ended. The methods that return `Self` are assertions, and can be chained.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal killed the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in: {}", self.stderr);
        self
    }

    /// Asserts exit status 0, and a summary without notes or lost events.
    #[track_caller]
    pub fn is_clean(self) -> Self {
        self.has_no_note().exits(0)
    }

    #[track_caller]
    pub fn has_no_note(self) -> Self {
        assert!(!self.stderr.contains("note:"), "{}", self.stderr);
        self.says(" 0 lost")
    }

    /// Asserts exit status 0, and parses stdout as JSON.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }

    /// The number that the job printed after `label`.
    #[track_caller]
    pub fn figure(&self, label: &str) -> u64 {
        self.stdout.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).expect(label)
    }
}

pub struct Scene {
    folder: TempDir,
    /// The scene's own `TMPDIR`. Open MPI's launchers remove each other's files if they share one.
    temporary: TempDir,
    /// The options that `trace` always passes.
    options: &'static str,
    /// rtrace runs without capabilities, and so without eBPF.
    is_unprivileged: bool,
}

impl Default for Scene {
    fn default() -> Self {
        assert!(
            nix::unistd::Uid::effective().is_root(),
            "these tests load probes, and need root; use `cargo xtask test`"
        );
        let [folder, temporary] = [0o755, 0o1777].map(|mode| {
            let folder = TempDir::new().unwrap();
            fs::set_permissions(folder.path(), Permissions::from_mode(mode)).unwrap();
            folder
        });
        Self { folder, temporary, options: "", is_unprivileged: false }
    }
}

impl Scene {
    pub fn fast() -> Self {
        Self { options: "--fast", ..Self::default() }
    }

    pub fn uprobes() -> Self {
        Self { options: "--probes uprobes", ..Self::default() }
    }

    /// A scene that traces with uprobes alone, and one that has all probes in the process.
    pub fn both() -> impl Iterator<Item = Self> {
        [Self::uprobes, Self::fast].into_iter().map(|make| make()).inspect(|scene| println!("with {:?}", scene.options))
    }

    pub fn unprivileged() -> Self {
        Self { is_unprivileged: true, ..Self::default() }
    }

    /// Those two, and the default, in which probes move into the process while it runs.
    pub fn with_ebpf() -> impl Iterator<Item = Self> {
        Self::both().chain(std::iter::once_with(Self::default).inspect(|_| println!("by default")))
    }

    /// Every way to probe a function.
    pub fn tiers() -> impl Iterator<Item = Self> {
        Self::with_ebpf().chain(std::iter::once_with(Self::unprivileged).inspect(|_| println!("without privilege")))
    }

    /// The scenes in which probes are patches, or become patches.
    pub fn patched() -> impl Iterator<Item = Self> {
        Self::tiers().filter(Self::is_fast)
    }

    pub fn has_ebpf(&self) -> bool {
        !self.is_unprivileged
    }

    /// The command `rtrace run`, with the scene's options.
    pub fn rtrace_run(&self) -> String {
        let before = if self.is_unprivileged { "setpriv --bounding-set=-all --inh-caps=-all " } else { "" };
        format!("{before}rtrace run {}", self.options)
    }

    /// Both kinds of scene, for each MPI library.
    pub fn all() -> impl Iterator<Item = (Self, Mpi)> {
        Mpi::all().flat_map(|mpi| Self::both().map(move |scene| (scene, mpi)))
    }

    /// Whether the job has the preloaded library.
    pub fn is_fast(&self) -> bool {
        !self.options.contains("uprobes")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A shell command that runs in the scene's folder, with `rtrace` on its PATH.
    pub fn command(&self, line: &str) -> Command {
        // Intel's `mpirun` looks for `mpiexec.hydra` on the PATH, and would otherwise find Debian's from MPICH.
        let own = rtrace().parent().map(Path::to_owned).unwrap();
        let intel = intel();
        let path = format!("{}:{}/path:{}", own.display(), intel.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell
            .args(["-c", line])
            .current_dir(self.folder.path())
            .envs(ENVIRONMENT)
            .env("PATH", path)
            .env("I_MPI_ROOT", intel)
            .env("TMPDIR", self.temporary.path())
            .env_remove("SUDO_UID");
        shell.env("RTRACE_SOCKET", self.path("socket")).env("XDG_CACHE_HOME", self.path(".cache"));
        shell
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// Builds `./app` from a file of `programs`.
    #[track_caller]
    pub fn build(&self, mpi: Mpi, source: &str, flags: &str) -> &Self {
        let compiler = match source.rsplit('.').next() {
            Some("cpp") => "mpicxx",
            Some("F90") => "mpif90",
            _ => "mpicc",
        };
        let compiler = mpi.tool(compiler);
        let link = mpi.compiler_flags().unwrap_or_default();
        self.run(&format!("{compiler} -O1 -w -pthread {link} {} -o app {flags}", program(source))).exits(0);
        self
    }

    /// Builds `./app` from a file of `programs`, without MPI.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str, flags: &str) -> &Self {
        self.run(&format!("{compiler} -g -pthread -I {} {} -o app {flags}", annotations(), program(source))).exits(0);
        self
    }

    /// Runs a command with and without rtrace, and asserts the same stdout and exit status. Returns the traced outcome.
    #[track_caller]
    pub fn trace_unchanged(&self, options: &str, command: &str) -> Outcome {
        let plain = self.run(command);
        let traced = self.trace(&format!("{options} -- {command}"));
        assert_eq!((&traced.stdout, traced.code), (&plain.stdout, plain.code), "{}", traced.stderr);
        traced
    }

    /// Runs `rtrace run` with the output folder `out`, which `archive` reads.
    pub fn trace(&self, arguments: &str) -> Outcome {
        self.run(&format!("{} -o out --force {arguments}", self.rtrace_run()))
    }

    pub fn trace_ranks(&self, mpi: Mpi, ranks: usize, command: &str) -> Outcome {
        self.trace(&format!("-- {} {command}", mpi.launcher(ranks)))
    }

    /// Starts a job, and waits until it prints "ready".
    pub fn start_job(&self, command: &str) -> Running {
        _ = fs::remove_file(self.path("stop"));
        let job = self.start(&format!("exec {command}"));
        job.await_output("ready");
        job
    }

    /// Tells a job from `start_job` to end, and asserts that its own checks all passed.
    #[track_caller]
    pub fn stop_job(&self, mut job: Running) {
        fs::write(self.path("stop"), "").unwrap();
        assert_eq!(job.finish().exits(0).stdout, "ready\nall was right\n");
    }

    /// A `--duration` grows with the slowdown.
    pub fn attach(&self, job: &Running, options: &str) -> Outcome {
        let longer = |found: &Captures| format!("--duration {}", found[1].parse::<u32>().unwrap() * slowdown());
        let options = Regex::new(r"--duration (\d+)").unwrap().replace(options, longer);
        self.run(&format!("rtrace attach -o out --force -p {} {options}", job.pid()))
    }

    /// Reads the archive in `out`, and asserts its invariants.
    pub fn archive(&self) -> Archive {
        Archive::read(&self.path("out/traces.otf2"))
    }

    /// The archive's property `OTF2::MPI_COMMUNICATION_COMPLETE`.
    pub fn claims_all_communication(&self) -> bool {
        let anchor = self.run("otf2-print -I out/traces.otf2").exits(0).stdout;
        let (_, rest) = anchor.split_once("OTF2::MPI_COMMUNICATION_COMPLETE").unwrap();
        rest.split_whitespace().find_map(|word| word.parse().ok()).unwrap()
    }

    /// Compares the archive with the records that each rank wrote to `expected.RANK`. Pass false for `is_ordered` if
    /// ranks have several threads, whose records have no common order.
    #[track_caller]
    pub fn meets_expectations(&self, ranks: usize, is_ordered: bool) -> Archive {
        let archive = self.archive();
        for rank in 0..ranks {
            let expected = self.read(&format!("expected.{rank}"));
            let found = archive.transcript(rank as u64);
            assert!(!expected.is_empty());
            for kind in ["create", "send", "recv", "collective", "access"] {
                let [expected, found] = [&expected, &found].map(|text| {
                    let mut lines: Vec<&str> = text.lines().filter(|line| line.starts_with(kind)).collect();
                    lines.sort_by_key(|&line| if is_ordered { "" } else { line });
                    lines
                });
                let differing = (0..expected.len().max(found.len())).find(|&at| expected.get(at) != found.get(at));
                assert_eq!(differing.map(|at| (at, expected.get(at), found.get(at))), None, "rank {rank}");
            }
        }
        archive
    }
}
