//! What is needed to name the call site of an MPI call: where the calling files are mapped, and how to unwind through
//! the Fortran bindings.

use crate::{clock::now, context::SessionContext, symbolizer::Message};
use nix::unistd::Pid;
use rtrace_binary::{
    code::return_addresses,
    elf::{Base, Binary, Image, Rule},
};
use rtrace_probes::layout::BindingFrame;
use rtrace_spool::Metadata;
use std::ops::Range;

/// Tells the spool and the symbolizer that the process has mapped a file that calls MPI. Returns the run-time
/// addresses of the file's code.
pub fn announce_caller(context: SessionContext<'_>, pid: Pid, binary: &Binary, module: u32, bias: u64) -> Range<u64> {
    let linked = binary.with(|image| image.code());
    let (start, end) = (linked.start.wrapping_add(bias), linked.end.wrapping_add(bias));
    let pid = pid.as_raw().cast_unsigned();
    context.spool.write_metadata(&Metadata::Mapped { pid, time: now(), module, start, end, bias });
    context.symbolizer.send(Message::Mapped { module, range: start..end, bias });
    start..end
}

/// The stack frame at each return address in a Fortran binding, so that the probes can unwind to the real caller. If
/// the binding shares its file with other code, this covers only the binding's functions that have symbols.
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
            let frame = BindingFrame {
                bytes,
                from_frame_pointer: (base == Base::FramePointer).into(),
                saved_frame_pointer: rule.saved_frame_pointer.unwrap_or(0),
                saved_return_address: rule.saved_return_address?,
            };
            Some((address, frame))
        })
    });
    frames.collect()
}
