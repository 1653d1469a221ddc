//! The command line.

use crate::values::{
    DEFAULT, Metrics, Ranks, buffer_size, duration, extent, metrics, metrics_help, ranks, share, spool_size,
};
use bytesize::ByteSize;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use rtrace_daemon::Limits;
use rtrace_recorder::{Extent, Language, MessageKinds, Pattern, UsdtRule};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

/// Traces unmodified MPI programs through eBPF, and writes OTF2 archives
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    /// Log what rtrace does to stderr; -vv logs more, and RTRACE_LOG takes a filter such as rtrace_recorder=debug
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    pub verbose: u8,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Launch a command and trace it; the archive is DIR/traces.otf2
    Run(Box<Run>),
    /// Trace processes that are already running, and show which MPI calls they are stuck in
    Attach(Box<Attach>),
    /// Say what a running job is doing, and why it hangs; this needs no privilege and changes nothing
    Inspect(Inspect),
    /// Show live what each rank of a running job spends its time on
    Top(Top),
    /// Trace one rank under any launcher, as in: srun rtrace exec -o DIR -- ./app
    Exec(Box<Exec>),
    /// Merge the spools (raw recordings) of a job's hosts into one archive
    Merge(Recover),
    /// Explain why a job is slow, from any OTF2 archive
    Report(Report),
    /// Browse an archive of any size in a web browser, down to single events
    View(View),
    /// Say what got slower or faster between runs, or what stops scaling
    Diff(Diff),
    /// Convert an archive for Perfetto or StarVZ, or to Parquet tables
    Export(Export),
    /// Show what can be traced in a program or a running process
    List(List),
    /// Write an archive of what is being recorded to DIR, while the job and the recording go on
    Snapshot(Snapshot),
    /// Pause the recording that is being written to DIR; the job goes on
    Pause(Switch),
    /// Resume a paused recording
    Resume(Switch),
    /// Make the archive from a spool (raw recording) that was kept, or left behind by a crash
    Recover(Recover),
    /// Run the service that lets users without root trace their own jobs
    Daemon(Daemon),
    /// Check what works on this machine, and say how to fix what does not
    Doctor,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// The privileged helper of one recording, which `daemon` starts
    #[command(hide = true, name = rtrace_daemon::HELPER_COMMAND)]
    Helper(Daemon),
    /// What the launcher starts in place of each rank, for `run` and `attach --job`
    #[command(hide = true)]
    Hook {
        launch_spec: String,
        #[arg(long, allow_hyphen_values = true)]
        file: Option<OsString>,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

impl Command {
    /// Whether the command starts a recording on the user's behalf.
    pub fn records(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Exec(_) | Self::Attach(_))
    }

    /// The file of `--config`, and the name of the subcommand.
    pub fn config(&self) -> Option<(&Path, &'static str)> {
        let (tracing, name) = match self {
            Self::Run(run) => (&run.tracing, "run"),
            Self::Exec(exec) => (&exec.run.tracing, "exec"),
            Self::Attach(attach) => (&attach.tracing, "attach"),
            _ => return None,
        };
        Some((tracing.config.as_deref()?, name))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ProbeKind {
    /// A preloaded library for MPI, and uprobes that become patches where they are hot
    Auto,
    /// Uprobes alone, which change nothing inside the job's processes, and cost far more
    Uprobes,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Run {
    #[command(flatten)]
    pub tracing: Tracing,
    /// Patch all probes into the job's code when it is loaded, without waiting to see which are hot
    #[arg(long)]
    pub fast: bool,
    /// Which kinds of probe to use
    #[arg(long, value_name = "KIND", default_value = "auto")]
    pub probes: ProbeKind,
    /// Say why the job hangs, once no rank has made progress for this long, such as 60 or 5min; the job goes on
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub on_hang: Option<Duration>,
    /// Go on recording until the job's last descendant has ended, and not only its first process
    #[arg(long)]
    pub wait_all: bool,
    /// The job, such as: mpirun -n 4 ./app
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(args_override_self = true, mut_arg("output", |output| output.help("The folder for the spools and the archive; give the same on all hosts")))]
pub struct Exec {
    /// Write no archive; keep each host's spool (raw recording) for `rtrace merge`
    #[arg(long = "no-assemble")]
    pub no_merge: bool,
    /// Record to this folder, on the host's own disk, and move the spool to DIR at the end
    #[arg(long, value_name = "FOLDER")]
    pub spool_dir: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Attach {
    /// A process to trace, with all its descendants; for an MPI job, its launcher
    #[arg(short, long, required_unless_present_any = ["job", "config"], value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// A Slurm job to trace, on all its hosts
    #[arg(long, value_name = "ID", conflicts_with = "pid")]
    pub job: Option<String>,
    /// Stop after this time, such as 5s or 2min [default: at Ctrl-C, or when the job ends]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Load rtrace's library into the job, so that MPI calls and hot functions cost as little as under `run`
    #[arg(long)]
    pub fast: bool,
    #[command(flatten)]
    pub tracing: Tracing,
}

/// A running job.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// A process, with all its descendants; for an MPI job, its launcher
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// A Slurm job, on all its hosts
    #[arg(long, value_name = "ID")]
    pub job: Option<String>,
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub target: Target,
    /// Print the whole diagnosis as JSON, in place of the text
    #[arg(long)]
    pub json: bool,
    /// Print every stack and every wait, however many screens that takes
    #[arg(long, conflicts_with = "json")]
    pub all: bool,
}

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub target: Target,
    /// Stop after this time, such as 5s or 2min [default: at q or Ctrl-C, or when the job ends]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct Daemon {
    /// The most recordings that one user may have at a time
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub max_recordings: usize,
    /// The most probes that one recording may have, counted once for each process that has them
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub max_probes: usize,
    /// The most memory for the event buffers of one recording
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    pub max_buffers: ByteSize,
}

impl Daemon {
    pub fn limits(&self) -> Limits {
        Limits { recordings: self.max_recordings, probes: self.max_probes, buffer_bytes: self.max_buffers.as_u64() }
    }
}

#[derive(Args)]
pub struct Tracing {
    /// The folder for the archive [default: rtrace-N, with the first free N]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub choice: Choice,
    /// Trace the functions of r, python or java; -f and -x then choose among those, unless they name a library
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "profile")]
    pub lang: Vec<Language>,
    /// Name messages by their tag or by a byte in them, such as 'REQUEST:tag=5' or 'FISH:byte9=0'; 'hdph' names HdpH's
    #[arg(long, value_name = "RULE")]
    pub message_kind: Vec<MessageKinds>,
    /// Record a USDT probe as a marker, PROVIDER:NAME, or two as a region, PROVIDER:BEGIN,PROVIDER:END
    #[arg(long, value_name = "PROBES")]
    pub usdt: Vec<UsdtRule>,
    /// Leave out functions and annotated regions that are nested deeper than this
    #[arg(long, value_name = "N")]
    pub max_depth: Option<u32>,
    /// Start with the recording paused, until `rtrace resume` or an annotation resumes it
    #[arg(long)]
    pub paused: bool,
    /// Stop tracing short, hot functions once their probes take more than this share of the time, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub budget: Option<f64>,
    /// Record only each function's total calls and time, and predict the size of a full trace
    #[arg(long, conflicts_with_all = ["sched", "io", "locks", "max_depth"])]
    pub profile: bool,
    /// Sample each thread's call stack this many times a second; 0 turns the samples off
    #[arg(long, value_name = "HZ", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=10_000))]
    pub sample_rate: u32,
    /// Show when each thread was blocked or preempted, and its migrations
    #[arg(long)]
    pub sched: bool,
    /// Record each read, write, open and the like, and the messages over pipes and sockets
    #[arg(long)]
    pub io: bool,
    /// Record each wait for a contended pthread mutex, and not only samples of them
    #[arg(long)]
    pub locks: bool,
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = DEFAULT, value_parser = metrics)]
    #[arg(help = metrics_help())]
    pub metrics: Vec<Metrics>,
    /// Read options from a TOML file, whose keys are the options' long names
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Record each unsuccessful MPI_Test or MPI_Iprobe, instead of one region for a run of them
    #[arg(long)]
    pub keep_polls: bool,
    /// The size of each processor's event buffer, such as 64M [default: 16M, or 8M above 8 processors]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    pub buffer_size: Option<u32>,
    /// Keep only the end of the recording, such as 60s or 500M, and totals for all of it
    #[arg(long, value_name = "TIME|SIZE", value_parser = extent, conflicts_with = "profile")]
    pub last: Option<Extent>,
    /// Stop recording when the spool (raw recording) reaches this size, such as 2G; the job goes on
    #[arg(long, value_name = "SIZE", value_parser = spool_size)]
    pub max_size: Option<u64>,
    #[command(flatten)]
    pub archive: ArchiveOptions,
}

#[derive(Args)]
pub struct Choice {
    /// Trace the functions that match, such as 'solve*', 'Grid::*' or 'dgemm@libblas'
    #[arg(short = 'f', long = "function", value_name = "GLOB")]
    pub include: Vec<Pattern>,
    /// Leave out the functions that match
    #[arg(short = 'x', long, value_name = "GLOB")]
    pub exclude: Vec<Pattern>,
    /// Take symbols and lines from this file, for the program or library that it was split from
    #[arg(long, value_name = "FILE")]
    pub debug_file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct List {
    /// A program or a library
    #[arg(required_unless_present = "pid")]
    pub program: Option<PathBuf>,
    /// A running process, with all that it has loaded
    #[arg(short, long, conflicts_with = "program")]
    pub pid: Option<i32>,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Report {
    /// A folder that rtrace has written, or any OTF2 anchor file
    pub archive: PathBuf,
    /// Print all figures as JSON, in place of the text
    #[arg(long)]
    pub json: bool,
    /// Also write the viewer with this archive as one HTML file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub part: Part,
}

/// The part of a run to look at.
#[derive(Args)]
pub struct Part {
    /// Leave out what happened before this time since the first event, such as 90s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub from: Option<Duration>,
    /// Leave out what happened after this time since the first event
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub to: Option<Duration>,
    /// Only these ranks, such as 0,8-15
    #[arg(long, value_name = "LIST", value_parser = ranks)]
    pub ranks: Option<Ranks>,
}

#[derive(Args)]
pub struct View {
    /// A folder that rtrace has written, or any OTF2 anchor file
    pub archive: PathBuf,
    /// The port on 127.0.0.1 to listen on; 0 takes any free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
}

#[derive(Args)]
pub struct Diff {
    /// Two or more folders that rtrace has written, or OTF2 anchor files; the last is compared with the first
    #[arg(required = true, num_args = 2.., value_name = "ARCHIVE")]
    pub archives: Vec<PathBuf>,
    /// Print all changes as JSON, in place of the text
    #[arg(long)]
    pub json: bool,
    /// Exit with 1 if the last run is slower than the first by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub fail_above: Option<f64>,
}

#[derive(Args)]
pub struct Export {
    /// A folder that rtrace has written, or any OTF2 anchor file
    pub archive: PathBuf,
    /// The format to write
    #[arg(long)]
    pub format: Format,
    /// The file to write for perfetto, or the folder for parquet and starvz
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
    #[command(flatten)]
    pub part: Part,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Perfetto,
    Parquet,
    Starvz,
}

#[derive(Args)]
pub struct Switch {
    /// The folder that rtrace is recording to
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Snapshot {
    /// The folder that rtrace is recording to
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The folder for the archive [default: DIR/snapshot-N, with the first free N]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub archive: ArchiveOptions,
}

#[derive(Args)]
pub struct Recover {
    /// The folder that rtrace recorded to
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub archive: ArchiveOptions,
}

#[derive(Args, Clone, Copy)]
pub struct ArchiveOptions {
    /// Keep launchers, other processes without a rank, and MPI's own threads in an MPI job's archive
    #[arg(long)]
    pub all_processes: bool,
    /// Keep the spool (raw recording) beside the archive
    #[arg(long)]
    pub keep_spool: bool,
    /// Replace what rtrace wrote to DIR before
    #[arg(long)]
    pub force: bool,
}
