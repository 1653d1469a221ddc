//! Finds the MPI call that a thread is in, and the call's arguments, by unwinding the thread's stack.

use super::{comms::Mpi, files::LoadedFile};
use crate::{
    arch::{INSTRUCTION_POINTER as IP, STACK_POINTER as SP, return_address_slot},
    process::{Memory, is_preloaded_library},
    select::Origin,
};
use rtrace_binary::{
    code::{ValueLocation, argument_in_caller, called_before, caller_rule, copies_in_callee},
    elf::Image,
};
use rtrace_daemon::protocol::Registers;
use rtrace_probes::calls::{Arg, Signature, call_name, is_trivial};
use rtrace_spool::Blocked;
use std::{collections::BTreeSet, path::Path};

const MAX_FRAMES: usize = 1024;
/// How many functions deep an argument is followed into the MPI library.
const MAX_DEPTH: usize = 3;

struct Frame<'a> {
    file: Option<&'a LoadedFile>,
    registers: Registers,
    /// The frame has made no call, so its instruction pointer is the next instruction and not a return address.
    is_innermost: bool,
}

impl Frame<'_> {
    /// A link-time address inside the frame's current instruction.
    fn address(&self, bias: u64) -> u64 {
        self.registers[IP].wrapping_sub(bias).wrapping_sub((!self.is_innermost).into())
    }

    fn with<T>(&self, work: impl FnOnce(&Image<'_>, u64) -> Option<T>) -> Option<T> {
        self.file.and_then(|file| file.parsed.binary.with(|image| work(image, self.address(file.bias))))
    }

    /// The name of the frame's function, if that is an MPI call.
    fn own_call(&self) -> Option<String> {
        self.file?.parsed.mpi.as_ref()?;
        self.with(|image, address| {
            let start = image.function_around(address)?.start;
            image
                .definitions()
                .filter(|symbol| symbol.address == start)
                .find_map(|symbol| call_name(symbol.name))
                .map(Into::into)
        })
    }

    /// The MPI call that this frame has made. The callee may since have jumped to a function without a symbol.
    fn made_call(&self) -> Option<String> {
        self.with(|image, address| {
            call_name(called_before(image, address + 1).filter(|_| !self.is_innermost)?).map(Into::into)
        })
    }
}

/// The thread's frames, innermost first.
fn unwind<'a>(registers: Registers, loaded: &'a [LoadedFile], memory: &Memory) -> Vec<Frame<'a>> {
    let frame = |registers: Registers, is_innermost| Frame {
        file: loaded.iter().find(|file| file.mapping.range.contains(&registers[IP])),
        registers,
        is_innermost,
    };
    let caller = |inner: &Frame<'a>| {
        let step = |image: &Image<'_>, address| {
            let caller =
                caller_rule(image, address)?.caller(&inner.registers.map(Some), &mut |at| memory.read(at, 0))?;
            Some(caller.map(Option::unwrap_or_default))
        };
        let in_vdso = || memory.vdso().and_then(|(start, bytes)| step(&Image::parse(&bytes)?, inner.address(start)));
        let registers = if inner.file.is_some() { inner.with(step) } else { in_vdso() }?;
        (registers[SP] > inner.registers[SP] || inner.is_innermost).then(|| frame(registers, false))
    };
    std::iter::successors(Some(frame(registers, true)), caller).take(MAX_FRAMES).collect()
}

struct Stack<'a> {
    frames: Vec<Frame<'a>>,
    memory: &'a Memory,
}

impl Stack<'_> {
    fn read(&self, place: ValueLocation, at: usize) -> Option<u64> {
        let registers = &self.frames[at].registers;
        let address = match place {
            ValueLocation::Constant(value) => return Some(value),
            ValueLocation::Register(number) => return registers.get(number).copied(),
            ValueLocation::Stack(offset) => self.frames.get(at + 1)?.registers[SP].checked_add_signed(offset)?,
            ValueLocation::Field(base, offset) => registers.get(base)?.checked_add_signed(offset)?,
        };
        // Fall back on four bytes, because an int may be at the very end of its mapping.
        self.memory.read(address, 0).or_else(|| self.memory.read::<u32>(address, 0).map(u64::from))
    }

    /// An argument of the function in frame `outer`, read from the copy that frame `inner` has. `inner` is `outer`
    /// itself, or a callee that was passed the argument.
    fn kept_by_callee(&self, outer: usize, inner: usize, position: u8) -> Option<u64> {
        let mut places = BTreeSet::from([ValueLocation::of_argument(position)]);
        for at in (inner..=outer).rev() {
            if at != outer {
                let depth = (self.frames[at + 2].registers[SP] - self.frames[at + 1].registers[SP]).cast_signed();
                places = places.into_iter().filter_map(|place| place.passed_on(depth)).collect();
            }
            places = self.frames[at].with(|image, address| copies_in_callee(image, address, places))?;
        }
        // A copy in the caller's frame does not prove that the callee was passed the argument.
        places.retain(|place| inner == outer || !matches!(place, ValueLocation::Stack(0..)));
        self.read(places.into_iter().find(|place| self.frames[inner].is_innermost || place.outlives_calls())?, inner)
    }

    /// An argument of the call that frame `at` has made, read from that frame's own copy.
    fn kept_by_caller(&self, at: usize, position: u8) -> Option<u64> {
        self.read(self.frames[at].with(|image, address| argument_in_caller(image, address, position))?, at)
    }
}

/// The MPI call that a thread is in.
pub struct OpenCall<'a> {
    pub name: String,
    stack: Stack<'a>,
    /// The index of the call's outermost frame.
    at: usize,
    signature: Option<Signature>,
}

impl<'a> OpenCall<'a> {
    /// `None` if the thread is not inside an MPI call that rtrace records.
    pub fn find(registers: Registers, loaded: &'a [LoadedFile], memory: &'a Memory) -> Option<Self> {
        let frames = unwind(registers, loaded, memory);
        let call_in = |at: usize| Some((at, frames[at].own_call().or_else(|| frames[at + 1].made_call())?));
        let (at, name) = (0..frames.len() - 1).rev().find_map(call_in).filter(|(_, name)| !is_trivial(name))?;
        Some(Self { signature: Self::signature_of(&name), name, stack: Stack { frames, memory }, at })
    }

    /// The probes read no arguments of two calls, which begin as those of `MPI_Mprobe` do.
    pub fn signature_of(name: &str) -> Option<Signature> {
        Signature::of(if matches!(name, "MPI_Probe" | "MPI_Iprobe") { "MPI_Mprobe" } else { name })
    }

    /// `None` unless the machine code proves that a copy of the argument still exists.
    pub fn argument(&self, arg: Arg) -> Option<u64> {
        let (stack, position) = (&self.stack, |arg| self.signature.as_ref()?.position(arg));
        let is_tracer = |at: usize| stack.frames[at].file.is_some_and(|file| is_preloaded_library(&file.mapping.path));
        // The preloaded library passes all arguments on.
        let own = (0..=self.at).rev().find(|&at| !is_tracer(at))?;
        let kept = |arg| {
            let inside = stack.frames[own].own_call().and_then(|_| stack.kept_by_callee(own, own, position(arg)?));
            inside.or_else(|| stack.kept_by_caller(self.at + 1, position(arg)?))
        };
        // A tail call between two frames may have changed the arguments. Trust a callee only if it has the same
        // communicator.
        let is_valid = |&inner: &usize| {
            let passed_on = position(Arg::Comm).and_then(|comm| stack.kept_by_callee(own, inner, comm));
            passed_on.zip(kept(Arg::Comm)).is_some_and(|(one, other)| one as u32 == other as u32)
        };
        let mut callees = (own.saturating_sub(MAX_DEPTH)..own).rev().filter(is_valid);
        kept(arg).or_else(|| callees.find_map(|inner| stack.kept_by_callee(own, inner, position(arg)?)))
    }

    /// For the spool.
    pub fn describe(&self, tid: i32, mpi: &Mpi) -> Blocked {
        let (frames, constants) = (&self.stack.frames, mpi.abi.map(|abi| abi.constants()));
        let int = |arg| constants.and_then(|_| self.argument(arg)).map(|word| word as i32);
        let peer = |arg| int(arg).filter(|&peer| constants.is_some_and(|constants| peer != constants.proc_null));
        let is_own = |path: &Path| Origin::of(path) < Origin::Runtime && !is_preloaded_library(path);
        let is_program = |frame: &&Frame<'_>| frame.file.is_none_or(|file| is_own(&file.parsed.binary.path));
        let (caller, receives) = (&frames[self.at + 1], self.signature.as_ref().is_some_and(|it| it.has(Arg::RecvTag)));
        Blocked {
            tid: tid.cast_unsigned(),
            place: return_address_slot(caller.registers[SP]),
            return_address: caller.registers[IP],
            caller: frames[self.at + 1..].iter().find(is_program).unwrap_or(caller).registers[IP],
            source: peer(Arg::Source),
            destination: peer(Arg::Dest),
            tag: int(if receives { Arg::RecvTag } else { Arg::SendTag }),
            comm: constants.and_then(|constants| Some(constants.handle(self.argument(Arg::Comm)?))),
            call: self.name.clone(),
        }
    }
}
