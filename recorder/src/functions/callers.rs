//! What it takes to name the caller of an MPI call: where the calling files lie, and how to get past Fortran's bindings.

use super::{Functions, code::Code};
use crate::{helper::Control, journal::now, namer::News};
use rtrace_binary::{
    arch::return_addresses,
    elf::{Base, Image, Rule},
};

use nix::unistd::Pid;
use rtrace_probes::layout::{Binding, BindingFrame};
use rtrace_spool::Metadata;
use std::ops::Range;

/// A key has the module's id above the address.
const MODULE_SHIFT: u32 = 40;

impl Functions<'_> {
    /// The process has just mapped the file, moved by each of the `biases`.
    pub(super) fn note_caller(&mut self, pid: Pid, code: &Code, biases: &[u64], control: &mut Control) {
        let (module, linked) = (code.module, code.binary.with(|image| image.code()));
        for &bias in biases {
            let (start, end) = (linked.start.wrapping_add(bias), linked.end.wrapping_add(bias));
            let (pid_number, time) = (pid.as_raw().cast_unsigned(), now());
            self.register.journal.state(&Metadata::Mapped { pid: pid_number, time, module, start, end, bias });
            self.register.namer.tell(News::Mapped { module, range: start..end, bias });
            if code.traits.is_binding {
                let first_key = u64::from(module) << MODULE_SHIFT;
                if self.bindings.insert(module) {
                    let frames = code.binary.with(binding_frames);
                    control.set_binding_frames(frames.into_iter().map(|(address, frame)| (first_key + address, frame)));
                }
                let bindings = &mut self.process(pid).bindings;
                bindings.retain(|known| known.start != start);
                bindings.push(Binding { start, end, to_key: first_key.wrapping_sub(bias) });
                control.set_bindings(pid, bindings);
            }
        }
    }
}

/// By return address. Where the binding shares its file with other code, only its named functions are known.
pub fn binding_frames(image: &Image<'_>) -> Vec<(u64, BindingFrame)> {
    let is_alone = image.is_shared_library() && !image.definitions().any(|symbol| symbol.name == "PMPI_Send");
    let is_binding = |name: &str| {
        name.starts_with("pmpi") || name.ends_with("_cdesc") || name.starts_with("ompi_") && name.ends_with("_f")
    };
    let functions: Vec<Range<u64>> = match is_alone {
        true => image.function_ranges().collect(),
        false => image
            .functions()
            .filter(|symbol| is_binding(symbol.name))
            .filter_map(|symbol| image.function_around(symbol.address))
            .collect(),
    };
    let frames = functions.into_iter().flat_map(|function| {
        let rules = image.rules(function.start).unwrap_or_default();
        return_addresses(image, function).filter_map(move |address| {
            let rule = Rule::at(&rules, address - 1)?;
            let (base, bytes) = rule.top?;
            let (from_frame_pointer, saved) = ((base == Base::FramePointer).into(), rule.saved_frame_pointer);
            Some((address, BindingFrame { bytes, from_frame_pointer, saved_frame_pointer: saved.unwrap_or(0) }))
        })
    });
    frames.collect()
}
