//! MPI calls. This finds their probe sites for eBPF; `fast` redirects the same calls in the process.

use super::source::Source;
use crate::{
    context::SessionContext,
    mpi::{
        Call, Calls,
        layouts::{self, OPEN_MPI_WAIT},
    },
    sites::{CallEntry, CallScan, CallSites, call_site, call_stem},
};
use anyhow::Result;
use rtrace_binary::code::entry_place;
use rtrace_daemon::protocol::{Opened, Setting};
use rtrace_probes::{calls::hazards_of, layout};
use rtrace_spool::Metadata;
use tracing::info;

#[derive(Default)]
pub struct Mpi {
    calls: Calls,
    /// How many library layouts the probes have been given.
    libraries: u16,
}

impl Source for Mpi {
    fn begin(&mut self, context: SessionContext<'_>, _: Option<&Opened>) {
        let kinds = &context.options.selection.message_kinds;
        if !kinds.is_empty() {
            context.spool.write_metadata(&Metadata::MessageKinds { kinds: kinds.clone() });
        }
    }

    fn call_probes(&mut self, scan: &mut CallScan<'_, '_, '_>) -> Result<Option<CallSites>> {
        let &mut CallScan { image, path, settings, spool, .. } = scan;
        if let Some((offset_in_page, depth)) = layouts::ucx_receive(image) {
            settings.set(Setting::UcxReceive { offset_in_page, depth });
        }
        if !scan.defines_mpi_calls {
            return Ok(None);
        }
        let (library, (layout, calls)) = (self.libraries, self.calls.add(image, path, scan.matcher, spool));
        settings.set_library(library, layout);
        self.libraries += 1;
        let mut functions = vec![];
        let flags = if layouts::has_frame_records(image, calls.iter().map(|call| call.address)) {
            layout::Site::FRAME_RECORDS
        } else {
            0
        };
        for Call { address, name, id, plan } in calls {
            let Some(call) = id else { continue };
            settings.set_plan(call, plan);
            let place = entry_place(image, address, plan.arguments.into());
            match place.and_then(|place| call_site(image, place, call, library | flags)) {
                Some(entry) => {
                    functions.push(CallEntry { stem: call_stem(name), address, entry, hazards: hazards_of(name) })
                }
                None => spool.warn(format!("{name} in {} is not traced: its code cannot be read", path.display())),
            }
        }
        info!("found {} MPI functions in {}", functions.len(), path.display());
        if functions.is_empty() {
            return Ok(None);
        }
        let wait = image.definitions().find(|symbol| symbol.name == OPEN_MPI_WAIT).and_then(|symbol| {
            call_site(image, entry_place(image, symbol.address, 1)?, 0, library | layout::Site::WAIT)
        });
        let (file, is_linked_in) = (scan.file.try_clone()?, !image.is_shared_library());
        Ok(Some(CallSites { wait, file, path: path.into(), library, is_linked_in, functions }))
    }
}
