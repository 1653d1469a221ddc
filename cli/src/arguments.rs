//! The command line.

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use rtrace_daemon::{DebugFiles, Metric, Pattern, Selection, UsdtRule};
use std::{ffi::OsString, path::PathBuf};

/// The value of an option that may have one, where it has none.
pub const DEFAULT: &str = "default";

/// Traces unmodified MPI programs through eBPF, and writes OTF2 archives
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Launch a command and trace it; the archive is DIR/traces.otf2
    Run(Box<Run>),
    /// Show what can be traced in a program or a running process
    List(List),
    /// Switch off the recording that is being made in DIR
    Pause(Switch),
    /// Switch it on again
    Resume(Switch),
    /// Make the archive from a spool that was kept or left behind
    Recover(Recover),
    /// Say what works on this machine, and the fix for what does not
    Doctor,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Run {
    /// Where the archive goes [default: rtrace-N, with the first free N]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub choice: Choice,
    /// Record a USDT probe as a marker, PROVIDER:NAME, or two as a region, PROVIDER:BEGIN,PROVIDER:END
    #[arg(long, value_name = "PROBES")]
    pub usdt: Vec<UsdtRule>,
    /// Leave out functions and annotated regions that are nested deeper than this
    #[arg(long, value_name = "N")]
    pub max_depth: Option<u32>,
    /// Start with the recording off, until `rtrace resume` or an annotation switches it on
    #[arg(long)]
    pub paused: bool,
    /// Stop tracing short, hot functions once their probes take more than this share of the time, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub budget: Option<f64>,
    /// Keep totals only, and predict the size of a full trace
    #[arg(long, conflicts_with_all = ["sched", "max_depth"])]
    pub profile: bool,
    /// Show when each thread was blocked or preempted, and its migrations
    #[arg(long)]
    pub sched: bool,
    /// Put metrics on Enter and Leave [default: cpu-time,page-faults,context-switches,cycles,instructions]
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = DEFAULT, value_parser = metrics)]
    pub metrics: Vec<Metrics>,
    /// Read options from a TOML file, whose keys are their long names
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Keep each fruitless Test or Iprobe, instead of folding them
    #[arg(long)]
    pub keep_polls: bool,
    /// The size of each processor's event buffer, such as 64M [default: 16M, or 8M above 8 processors]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    pub buffer_size: Option<u32>,
    #[command(flatten)]
    pub archive: ArchiveOptions,
    /// The job, such as: mpirun -n 4 ./app
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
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

#[derive(Clone)]
pub struct Metrics(pub Vec<Metric>);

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
pub struct Switch {
    /// The folder that `rtrace run` is recording to
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Recover {
    /// The folder that `rtrace run` recorded to
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub archive: ArchiveOptions,
}

#[derive(Args, Clone, Copy)]
pub struct ArchiveOptions {
    /// Keep launchers, helpers and MPI's own threads in an MPI job's archive
    #[arg(long)]
    pub all_processes: bool,
    /// Keep the raw recording beside the archive
    #[arg(long)]
    pub keep_spool: bool,
    /// Replace what rtrace wrote to DIR before
    #[arg(long)]
    pub force: bool,
}

impl Choice {
    pub fn into_selection(self) -> anyhow::Result<Selection> {
        let debug_files = DebugFiles::open(&self.debug_file)?;
        Ok(Selection { include: self.include, exclude: self.exclude, debug_files, ..Selection::default() })
    }
}

fn metrics(list: &str) -> Result<Metrics, String> {
    let names = list.split(',').map(str::trim).filter(|_| list != DEFAULT);
    names
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map(Metrics)
        .map_err(|known| format!("{known}; `--` goes before the command"))
}

/// Without its sign, 0.05 could be meant as 5%.
fn share(text: &str) -> Result<f64, String> {
    let (number, least) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 0.01));
    match number.trim().parse::<f64>() {
        Ok(percent) if (least..=100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("it must be from 0.01% to 100%, such as 5%".into()),
    }
}

/// The kernel wants a power of two, so this takes the nearest: "64M" then means 64 MiB.
fn buffer_size(text: &str) -> Result<u32, String> {
    let bytes = text.parse::<ByteSize>().map_err(|_| "it must be a size, such as 64M")?.as_u64();
    match (bytes as f64).log2().round() {
        exponent @ 12.0..=30.0 => Ok(1 << exponent as u32),
        _ => Err("it must be between 4K and 1G".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage() {
        assert_eq!(["5%", "5", "0.5 %"].map(share), [0.05, 0.05, 0.005].map(Ok));
        assert!(["0.05", "0%", "101%", "NaN%", "some"].iter().all(|text| share(text).is_err()));
    }

    #[test]
    fn buffer_sizes_become_powers_of_two() {
        assert_eq!(
            ["4K", "4096", "64M", "64MiB", "1G"].map(buffer_size),
            [12, 12, 26, 26, 30].map(|power| Ok(1 << power))
        );
        assert!(["0", "1K", "4G", "lots"].iter().all(|text| buffer_size(text).is_err()));
    }
}
