//! Measures what a probe hit costs on this machine, for the budget and the summary's estimate of the overhead.

use crate::{
    arch::empty_functions,
    bpf::{Program, Scope, close_in_background},
    protocol::{Cost, Site},
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;
use std::{fs::File, hint::black_box, time::Instant};

/// Places probes on two of the helper's own functions, and times calls to them.
pub fn measure(program: &Program) -> Result<Cost> {
    let functions: [extern "C" fn(); 2] = [empty_functions::emulated, empty_functions::stepped];
    let mappings = Process::myself()?.maps()?;
    let site = |function: &extern "C" fn()| {
        let address = *function as usize as u64;
        let mapping = mappings.iter().find(|mapping| (mapping.address.0..mapping.address.1).contains(&address))?;
        Some(Site::new(address - mapping.address.0 + mapping.offset, 0))
    };
    let sites = functions.iter().map(site).collect::<Option<Vec<_>>>().context("rtrace cannot find its own code")?;
    let link = program.attach(&File::open("/proc/self/exe")?, &sites, Scope::Process(Pid::this()), false)?;
    let [trap, stepped] = functions.map(nanoseconds_per_call);
    let step = stepped.saturating_sub(trap);
    close_in_background(vec![link]);
    Ok(Cost { trap, step })
}

fn nanoseconds_per_call(function: extern "C" fn()) -> u64 {
    const CALLS: u32 = 16;
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| black_box(function)());
        (start.elapsed() / CALLS).as_nanos() as u64
    };
    (0..5).map(round).min().unwrap_or_default()
}
