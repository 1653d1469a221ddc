//! A folder in which a test builds programs and runs them.

use crate::{
    Archive, Mpi, Running,
    mpi::{ENVIRONMENT, intel},
};
use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// The release build that lies beside the running test.
pub fn rtrace() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(3).unwrap().join("release/rtrace");
    assert!(path.exists(), "{} is not built; run the tests with `cargo xtask test`", path.display());
    path
}

pub fn program(name: &str) -> String {
    format!("'{}/programs/{name}'", env!("CARGO_MANIFEST_DIR"))
}

/// The folder of `rtrace.h` and its kin.
pub fn annotations() -> String {
    format!("'{}/../annotate'", env!("CARGO_MANIFEST_DIR"))
}

pub fn rustc() -> String {
    format!("'{}' --edition 2024", std::env::var("RTRACE_TEST_RUSTC").unwrap_or("rustc".into()))
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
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

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in: {}", self.stderr);
        self
    }

    /// The summary has nothing to warn of.
    #[track_caller]
    pub fn is_clean(self) -> Self {
        self.has_no_note().exits(0)
    }

    #[track_caller]
    pub fn has_no_note(self) -> Self {
        assert!(!self.stderr.contains("note:"), "{}", self.stderr);
        self.says(" 0 lost")
    }

    /// What a command that has succeeded has printed.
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
    /// Open MPI's launchers remove each other's files if they share this.
    temporary: TempDir,
    /// What `trace` always passes.
    options: &'static str,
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
        Self { folder, temporary, options: "" }
    }
}

impl Scene {
    pub fn fast() -> Self {
        Self { options: "--fast", ..Self::default() }
    }

    /// One with uprobes, and one with the in-process probes.
    pub fn both() -> impl Iterator<Item = Self> {
        [Self::default, Self::fast].into_iter().map(|make| make()).inspect(|scene| println!("with {:?}", scene.options))
    }

    /// Both for each library.
    pub fn all() -> impl Iterator<Item = (Self, Mpi)> {
        Mpi::all().flat_map(|mpi| Self::both().map(move |scene| (scene, mpi)))
    }

    pub fn is_fast(&self) -> bool {
        !self.options.is_empty()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A line of shell, which finds `rtrace` on its path.
    pub fn command(&self, line: &str) -> Command {
        // Intel's `mpirun` takes `mpiexec.hydra` from the path, where Debian has MPICH's.
        let (own, intel) = (rtrace().parent().map(Path::to_owned).unwrap(), intel());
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
        let (compiler, link) = (mpi.tool(compiler), mpi.compiler_flags().unwrap_or_default());
        self.run(&format!("{compiler} -O1 -w -pthread {link} {} -o app {flags}", program(source))).exits(0);
        self
    }

    /// Builds `./app` from a file of `programs`, without MPI.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str, flags: &str) -> &Self {
        self.run(&format!("{compiler} -g -pthread -I {} {} -o app {flags}", annotations(), program(source))).exits(0);
        self
    }

    /// Runs a command with and without rtrace, and returns the traced outcome if the two are the same.
    #[track_caller]
    pub fn trace_unchanged(&self, options: &str, command: &str) -> Outcome {
        let (plain, traced) = (self.run(command), self.trace(&format!("{options} -- {command}")));
        assert_eq!((&traced.stdout, traced.code), (&plain.stdout, plain.code), "{}", traced.stderr);
        traced
    }

    /// Runs `rtrace run`, with its archive going to where `archive` looks.
    pub fn trace(&self, arguments: &str) -> Outcome {
        self.run(&format!("rtrace run -o out --force {} {arguments}", self.options))
    }

    pub fn trace_ranks(&self, mpi: Mpi, ranks: usize, command: &str) -> Outcome {
        self.trace(&format!("-- {} {command}", mpi.launcher(ranks)))
    }

    /// Starts a job, and waits until it says that it is ready.
    pub fn start_job(&self, command: &str) -> Running {
        _ = fs::remove_file(self.path("stop"));
        let job = self.start(&format!("exec {command}"));
        job.await_output("ready");
        job
    }

    /// Has such a job end, and checks that it was none the worse.
    #[track_caller]
    pub fn stop_job(&self, mut job: Running) {
        fs::write(self.path("stop"), "").unwrap();
        assert_eq!(job.finish().exits(0).stdout, "ready\nall was right\n");
    }

    pub fn attach(&self, job: &Running, options: &str) -> Outcome {
        self.run(&format!("rtrace attach -o out --force -p {} {options}", job.pid()))
    }

    /// The archive, which has passed all checks.
    pub fn archive(&self) -> Archive {
        Archive::read(&self.path("out/traces.otf2"))
    }

    /// The archive's property `OTF2::MPI_COMMUNICATION_COMPLETE`.
    pub fn claims_all_communication(&self) -> bool {
        let anchor = self.run("otf2-print -I out/traces.otf2").exits(0).stdout;
        let (_, rest) = anchor.split_once("OTF2::MPI_COMMUNICATION_COMPLETE").unwrap();
        rest.split_whitespace().find_map(|word| word.parse().ok()).unwrap()
    }

    /// Compares the archive with what each rank wrote down. Threads' records have no order among each other.
    #[track_caller]
    pub fn meets_expectations(&self, ranks: usize, is_ordered: bool) -> Archive {
        let archive = self.archive();
        for rank in 0..ranks {
            let (expected, found) = (self.read(&format!("expected.{rank}")), archive.transcript(rank as u64));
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
