//! `--io` and `--locks`: the system calls on files, pipes, sockets and contended mutexes. With eBPF the probes are
//! tracepoints, which the helper attaches when it loads them. Without it they are hooks in the C library.

use super::source::Source;
use crate::{
    context::SessionContext,
    options::Options,
    sites::{FileScan, SiteSet, Sites},
    spool::SpoolWriter,
};
use anyhow::Result;
use rtrace_binary::{
    code::{Held, ProbePoint, SystemCall, system_calls},
    elf::Base,
};
use rtrace_daemon::protocol::{Opened, Opening};
use rtrace_probes::layout::{Begins, Ends, Followed, IN_REGISTER, IO_CALL_NUMBERS, NO_REGISTER, SystemCallSite};

/// Before glibc 2.34, the threads' library has system calls of its own.
const C_LIBRARIES: [&str; 2] = ["libc.so.6", "libpthread.so.0"];

#[derive(Default)]
pub struct SystemCalls {
    /// The numbers of the calls that need hooks.
    hooked: Vec<u64>,
    has_found_library: bool,
}

impl Source for SystemCalls {
    fn is_enabled(&self, options: &Options) -> bool {
        options.followed() != 0
    }

    fn configure_probes(&self, options: &Options, opening: &mut Opening) {
        opening.followed = options.followed();
    }

    fn begin(&mut self, context: SessionContext<'_>, probes: Option<&Opened>) {
        let is_followed = |&number: &u64| {
            let bits = if number == libc::SYS_futex as u64 { Followed::MUTEXES } else { !Followed::MUTEXES };
            probes.is_none() && context.options.followed() & bits != 0
        };
        let numbers = IO_CALL_NUMBERS.to_str().unwrap_or_default().split(' ');
        self.hooked = numbers.filter_map(|number| number.parse().ok()).filter(is_followed).collect();
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        let mut sites = Sites::default();
        file.binary.with(|image| {
            let mut names = image.dynamic_strings(object::elf::DT_SONAME);
            if !self.hooked.is_empty() && names.any(|name| C_LIBRARIES.contains(&name)) {
                system_calls(image, |number| self.hooked.contains(&number))
                    .iter()
                    .for_each(|call| add(&mut sites, call));
            }
        });
        self.has_found_library |= !sites.cookies.is_empty();
        file.add_sites(SiteSet { sites, is_requested: true });
        Ok(())
    }

    fn end(&mut self, spool: &SpoolWriter) {
        if !self.hooked.is_empty() && !self.has_found_library {
            spool.warn("no system call is recorded: a program that does not load the C library needs root or the daemon for that".into());
        }
    }
}

fn add(sites: &mut Sites, call: &SystemCall) {
    let point = |address| ProbePoint { address, base: Base::StackPointer, words: 0, is_stepped: false };
    let number = match call.number {
        Held::Constant(number) => number as u16,
        Held::Register(register) => IN_REGISTER as u16 + u16::from(register),
        Held::Unknown => return,
    };
    let first_register = if let Held::Register(register) = call.first_argument { register } else { NO_REGISTER as u8 };
    let site = SystemCallSite { number, first_register, distance: (call.after - call.before) as u8 };
    sites.begin(point(call.before), Begins::SYSTEM_CALL, zerocopy::transmute!(site));
    sites.end(point(call.after), Ends::SYSTEM_CALL);
}
