//! The command line.

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use globset::Glob;
use std::{ffi::OsString, path::PathBuf};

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
    Run(Run),
    /// Make the archive from a spool that was kept or left behind
    Recover(Recover),
    /// Say what works on this machine, and the fix for what does not
    Doctor,
}

#[derive(Args)]
pub struct Run {
    /// Where the archive goes [default: rtrace-N, with the first free N]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Also trace the trivial MPI queries that match, such as 'MPI_Wtime' or 'MPI_*'
    #[arg(short = 'f', long = "function", value_name = "GLOB")]
    pub functions: Vec<Glob>,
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
    fn buffer_sizes_become_powers_of_two() {
        assert_eq!(
            ["4K", "4096", "64M", "64MiB", "1G"].map(buffer_size),
            [12, 12, 26, 26, 30].map(|power| Ok(1 << power))
        );
        assert!(["0", "1K", "4G", "lots"].iter().all(|text| buffer_size(text).is_err()));
    }
}
