//! How instructions move values between registers and memory.

use super::{
    decode::{Instruction, Known, reference_in},
    encoding::{Access, FRAME_POINTER, Operation, Register, STACK_POINTER, ZERO},
    instructions::is_call,
};
use crate::{
    arch::values::{Cell, Contents, Held, Value, ValueLocation},
    elf::Base,
};

fn general(register: Register) -> Option<ValueLocation> {
    match register {
        ZERO => Some(ValueLocation::Constant(0)),
        _ => (register < ZERO).then_some(ValueLocation::Register(register)),
    }
}

/// Each destination with its source, if the instruction only copies values of at least 32 bits.
pub fn copies(instruction: &Instruction, top: Option<(Base, u32)>) -> [Option<(ValueLocation, ValueLocation)>; 2] {
    let parts = |access: Access| {
        let is_plain = access.bytes >= 4 && instruction.operand == Known::Nothing;
        let place = |offset| ValueLocation::in_memory(access.base, offset, top).filter(|_| is_plain);
        access.parts().map(|part| part.and_then(|(register, offset)| general(register).zip(place(offset))))
    };
    match instruction.operation {
        Operation::Move { to, from } => [general(to).zip(general(from)), None],
        Operation::Constant { to, value } => [general(to).zip(Some(ValueLocation::Constant(value))), None],
        Operation::Load(access) => parts(access),
        Operation::Store(access) if access.step == 0 || access.base == STACK_POINTER => {
            parts(access).map(|part| part.map(|(from, to)| (to, from)))
        }
        _ => [None; 2],
    }
}

/// Whether the instruction may overwrite the location. Taking a slot's address counts, since any code may then change
/// it.
pub fn clobbers(instruction: &Instruction, top: Option<(Base, u32)>, place: ValueLocation) -> bool {
    match (place, instruction.operation) {
        (ValueLocation::Constant(_), _) => false,
        (ValueLocation::Register(number), _) => {
            is_call(instruction) && !place.outlives_calls() || instruction.writes(number)
        }
        (ValueLocation::Field(base, _), _) if clobbers(instruction, top, ValueLocation::Register(base)) => true,
        (_, Operation::Add { to, from, value }) if to != STACK_POINTER && to != FRAME_POINTER => {
            ValueLocation::in_memory(from, value, top) == Some(place)
        }
        (_, Operation::Store(access)) => access.parts().into_iter().flatten().any(|(_, offset)| {
            ValueLocation::in_memory(access.base, offset, top)
                .is_some_and(|start| start.covers(access.bytes as i64, place))
        }),
        _ => false,
    }
}

/// The register with this DWARF number.
pub fn held_in(number: usize) -> Held {
    Held::Register(number as u8)
}

/// Where a value that is `held` after an instruction is before it.
pub fn source_of(instruction: &Instruction, held: Held) -> Held {
    match (held, instruction.operation) {
        (Held::Register(number), _) if !instruction.writes(number.into()) => held,
        (Held::Register(_), Operation::Constant { value, .. }) => Held::Constant(value),
        (Held::Register(_), Operation::Move { from, .. }) => held_in(from),
        (Held::Register(_), _) => Held::Unknown,
        _ => held,
    }
}

/// `None` if the instruction leaves the register alone. Otherwise the constant that it puts there, if it does.
pub fn constant_put_in(instruction: &Instruction, number: usize) -> Option<Option<u64>> {
    let constant = if let Operation::Constant { value, .. } = instruction.operation { Some(value) } else { None };
    instruction.writes(number).then_some(constant)
}

/// A register's value after the instruction, as a register's value before it plus a constant.
pub fn sum_in(instruction: &Instruction, number: usize) -> Option<(usize, i64)> {
    match instruction.operation {
        _ if !instruction.writes(number) => Some((number, 0)),
        Operation::Add { from, value, .. } => Some((from, value)),
        Operation::Move { from, .. } => Some((from, 0)),
        _ => None,
    }
}

/// A struct is copied with a vector register, or with a pair of general ones.
fn loaded_values(instruction: &Instruction, access: Access, known: &Contents) -> [Option<(Register, Value)>; 2] {
    let base = known.get(&Cell::Register(access.base)).copied();
    access.parts().map(|part| {
        let (to, offset) = part.filter(|_| instruction.operand == Known::Nothing)?;
        let bytes = if access.bytes == 8 && access.second.is_some() && to == access.first { 16 } else { access.bytes };
        let value = match access.base {
            STACK_POINTER => known.get(&Cell::Stack(offset.cast_unsigned())).copied(),
            _ => Value::loaded(bytes, base, offset.try_into().ok()?),
        };
        Some((to, value?))
    })
}

/// Applies an instruction to what is known. If it stores through the answer pointer, returns the stored value.
pub fn follow_values(instruction: &Instruction, known: &mut Contents) -> Option<Value> {
    let value_in = |known: &Contents, register| known.get(&Cell::Register(register)).copied();
    let results = match instruction.operation {
        Operation::Move { to, from } => [value_in(known, from).map(|value| (to, value)), None],
        // A load has no room for an offset that is not a multiple of its size.
        Operation::Add { to, from: ..FRAME_POINTER, value } if instruction.operand == Known::Nothing => {
            [value.try_into().ok().map(|offset| (to, Value::Inside(offset))), None]
        }
        Operation::Load(access) => loaded_values(instruction, access, known),
        Operation::Store(access) if access.base == STACK_POINTER => {
            for (from, offset) in access.parts().into_iter().flatten() {
                let (cell, value) = (Cell::Stack(offset.cast_unsigned()), value_in(known, from));
                known.remove(&cell);
                known.extend(value.filter(|_| access.step == 0).map(|value| (cell, value)));
            }
            [None; 2]
        }
        Operation::Store(access) if access.offset == Some(0) && value_in(known, access.base) == Some(Value::Answer) => {
            return value_in(known, access.first);
        }
        _ => [None; 2],
    };
    let is_loaded = |register| matches!(instruction.operation, Operation::Load(it) if it.first == register || it.second == Some(register));
    known.retain(
        |&cell, _| !matches!(cell, Cell::Register(register) if instruction.writes(register) || is_loaded(register)),
    );
    known.extend(results.into_iter().flatten().map(|(to, value)| (Cell::Register(to), value)));
    None
}

/// The constants in an instruction that may be addresses.
pub fn addresses_in(instruction: &Instruction) -> [Option<u64>; 1] {
    [reference_in(instruction).map(|it| it.address)]
}

/// For a load through a pointer that is not into the stack, the offset of each field.
pub fn loaded_fields(instruction: &Instruction) -> [Option<i64>; 2] {
    match instruction.operation {
        Operation::Load(access)
            if access.base < FRAME_POINTER && access.bytes >= 4 && instruction.operand == Known::Nothing =>
        {
            access.parts().map(|part| part.filter(|&(to, _)| to < ZERO).map(|(_, offset)| offset))
        }
        _ => [None; 2],
    }
}
