//! Finds where a function's argument can still be read while the function is running: in a copy that the callee or its
//! caller has kept. `rtrace attach` needs this for a thread that is already blocked inside an MPI call.

use super::{
    body::{Body, CodeContext, falls_through},
    decode::{ARGUMENT_REGISTERS, instructions_from, linked_callee},
    instructions::is_padding,
};
use crate::elf::{Base, Image, Rule};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use std::collections::BTreeSet;

/// The general-purpose registers, in the order of their DWARF numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
/// The DWARF numbers of the callee-saved registers.
const CALLEE_SAVED: [usize; 6] = [3, 6, 12, 13, 14, 15];

/// Where a value can be found. Registers have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueLocation {
    Constant(u64),
    Register(usize),
    /// An offset from the top of the frame, which is just above the return address.
    Stack(i64),
    /// An offset in the object that a register points to, such as a request.
    Field(usize, i64),
}

impl ValueLocation {
    /// Where the argument at `position` is when a function starts.
    pub fn of_argument(position: u8) -> Self {
        let on_stack = Self::Stack(8 * (i64::from(position) - ARGUMENT_REGISTERS.len() as i64));
        ARGUMENT_REGISTERS.get(usize::from(position)).and_then(|&passed| register(passed)).unwrap_or(on_stack)
    }

    /// The same location as a callee sees it, if the caller's frame has `depth` bytes.
    pub fn passed_on(self, depth: i64) -> Option<Self> {
        match self {
            Self::Register(_) => Some(self),
            Self::Stack(offset) => Some(Self::Stack(offset + depth)),
            Self::Constant(_) | Self::Field(..) => None,
        }
    }

    pub fn outlives_calls(&self) -> bool {
        !matches!(self, Self::Register(number) | Self::Field(number, _) if !CALLEE_SAVED.contains(number))
    }
}

fn register(register: Register) -> Option<ValueLocation> {
    REGISTERS.iter().position(|&known| known == register.full_register()).map(ValueLocation::Register)
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

/// The name of the function that the call before a return address reaches through the PLT or the GOT.
pub fn called_before<'a>(image: &Image<'a>, return_address: u64) -> Option<&'a str> {
    let call = |length| instructions_from(image, return_address.checked_sub(length)?).next();
    [5, 6]
        .into_iter()
        .filter_map(call)
        .filter(|call| is_call(call) && call.next_ip() == return_address)
        .find_map(|call| linked_callee(image, &call))
}

/// The function that contains `address`, and the index of the instruction there.
fn locate(image: &Image<'_>, address: u64) -> Option<(Body, usize)> {
    let body = Body::of(image, image.function_around(address)?.start, 0, &CodeContext::default()).ok()?;
    let at = body.code.partition_point(|instruction| instruction.ip() <= address).checked_sub(1)?;
    Some((body, at))
}

impl Body {
    fn on_stack(&self, instruction: &Instruction, base: Register, displacement: u64) -> Option<i64> {
        let (known, top) = Rule::at(&self.rules, instruction.ip())?.top?;
        (base == if known == Base::StackPointer { Register::RSP } else { Register::RBP })
            .then(|| displacement.cast_signed() - i64::from(top))
    }

    fn in_memory(&self, instruction: &Instruction, base: Register, displacement: u64) -> Option<ValueLocation> {
        let field = || match register(base).filter(|_| base != Register::RSP)? {
            ValueLocation::Register(number) => Some(ValueLocation::Field(number, displacement.cast_signed())),
            _ => None,
        };
        self.on_stack(instruction, base, displacement).map(ValueLocation::Stack).or_else(field)
    }

    fn operand(&self, instruction: &Instruction, nth: u32) -> Option<ValueLocation> {
        match instruction.op_kind(nth) {
            OpKind::Register => {
                register(instruction.op_register(nth)).filter(|_| instruction.op_register(nth).size() >= 4)
            }
            OpKind::Memory
                if instruction.memory_index() == Register::None
                    && !matches!(instruction.memory_size().size(), 1 | 2) =>
            {
                self.in_memory(instruction, instruction.memory_base(), instruction.memory_displacement64())
            }
            _ => instruction.try_immediate(nth).ok().map(ValueLocation::Constant),
        }
    }

    /// The destination and the source, if the instruction only copies a value of at least 32 bits.
    fn copy(&self, instruction: &Instruction) -> Option<(ValueLocation, ValueLocation)> {
        if instruction.mnemonic() == Mnemonic::Push {
            let slot = self.on_stack(instruction, Register::RSP, (-8i64).cast_unsigned())?;
            return Some((ValueLocation::Stack(slot), self.operand(instruction, 0)?));
        }
        let operands =
            (instruction.op_count() == 2).then(|| self.operand(instruction, 0).zip(self.operand(instruction, 1)))??;
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movsxd => Some(operands),
            Mnemonic::Xor if operands.0 == operands.1 => Some((operands.0, ValueLocation::Constant(0))),
            _ => None,
        }
    }

    /// Whether the instruction may overwrite the location. Taking a slot's address counts, since any code may then
    /// change it.
    fn clobbers(&self, instruction: &Instruction, place: ValueLocation) -> bool {
        let mut info = InstructionInfoFactory::new();
        let info = info.info(instruction);
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        match place {
            ValueLocation::Constant(_) => false,
            ValueLocation::Register(_) => {
                is_call(instruction) && !place.outlives_calls()
                    || info
                        .used_registers()
                        .iter()
                        .any(|used| writes(used.access()) && register(used.register()) == Some(place))
            }
            ValueLocation::Field(base, _) if self.clobbers(instruction, ValueLocation::Register(base)) => true,
            ValueLocation::Stack(offset) | ValueLocation::Field(_, offset) => {
                let covers = |used: &iced_x86::UsedMemory| {
                    let start = match (self.in_memory(instruction, used.base(), used.displacement()), place) {
                        (Some(ValueLocation::Stack(start)), ValueLocation::Stack(_)) => Some(start),
                        (Some(ValueLocation::Field(one, start)), ValueLocation::Field(other, _)) if one == other => {
                            Some(start)
                        }
                        _ => None,
                    };
                    start.is_some_and(|start| start < offset + 4 && offset < start + used.memory_size().size() as i64)
                };
                instruction.mnemonic() == Mnemonic::Lea && self.operand(instruction, 1) == Some(place)
                    || info.used_memory().iter().any(|used| writes(used.access()) && covers(used))
            }
        }
    }
}

/// The locations that have a value on every path from the function's start to `address`, if it starts out in `first`.
pub fn copies_in_callee(
    image: &Image<'_>,
    address: u64,
    first: BTreeSet<ValueLocation>,
) -> Option<BTreeSet<ValueLocation>> {
    let (body, goal) = locate(image, address)?;
    let entry = body.index(body.entry)?;
    // These instructions are reached only through a jump table, so no location is known to have the value there.
    let is_table_target = |&at: &usize| {
        let (here, before) = (&body.code[at], &body.code[at - 1]);
        body.has_tables
            && !is_padding(here)
            && (!falls_through(before) || is_padding(before))
            && !body.branches.contains_key(&here.ip())
    };
    let mut pending: Vec<_> = (1..body.code.len()).filter(is_table_target).map(|at| (at, BTreeSet::new())).collect();
    pending.push((entry, first));
    let mut known: Vec<Option<BTreeSet<ValueLocation>>> = vec![None; body.code.len()];
    while let Some((at, arriving)) = pending.pop() {
        let mut places = known[at].as_ref().map_or(arriving.clone(), |before| before & &arriving);
        if known[at].replace(places.clone()).as_ref() == Some(&places) {
            continue;
        }
        let instruction = &body.code[at];
        let copy = body.copy(instruction).filter(|(_, from)| places.contains(from));
        places.retain(|&place| !body.clobbers(instruction, place));
        places.extend(copy.map(|(to, _)| to));
        let next = [
            falls_through(instruction).then(|| instruction.next_ip()),
            (!is_call(instruction)).then(|| instruction.near_branch_target()),
        ];
        pending.extend(next.into_iter().flatten().filter_map(|next| Some((body.index(next)?, places.clone()))));
    }
    known[goal].take()
}

/// Traces an argument's register backwards from the call at `address`, to a constant or to a location that the call
/// preserves.
pub fn argument_in_caller(image: &Image<'_>, address: u64, position: u8) -> Option<ValueLocation> {
    let (body, call) = locate(image, address)?;
    let mut place = register(*ARGUMENT_REGISTERS.get(usize::from(position))?)?;
    for at in (0..call).rev() {
        let instruction = &body.code[at];
        (!body.branches.contains_key(&instruction.next_ip()) && falls_through(instruction)).then_some(())?;
        if body.clobbers(instruction, place) {
            place = body.copy(instruction).filter(|&(to, _)| to == place)?.1;
            // Another thread may have changed the program's own object in the meantime.
            (!matches!(place, ValueLocation::Field(..))).then_some(())?;
            if place.outlives_calls() && !body.code[at + 1..call].iter().any(|later| body.clobbers(later, place)) {
                return Some(place);
            }
        }
    }
    None
}
