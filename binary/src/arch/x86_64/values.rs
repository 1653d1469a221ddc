//! How instructions move values between registers and memory.

use super::instructions::{is_call, writes};
use crate::{
    arch::values::{Cell, Contents, Held, Value, ValueLocation},
    elf::Base,
};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

/// The general-purpose registers, in the order of their DWARF numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
const MOVES: [Mnemonic; 9] = {
    use Mnemonic::*;
    [Mov, Movdqa, Movdqu, Movaps, Movups, Vmovdqa, Vmovdqu, Vmovaps, Vmovups]
};

/// Vector registers get numbers too, though not DWARF's.
fn number_of(register: Register) -> usize {
    let whole = register.full_register();
    REGISTERS.iter().position(|&known| known == whole).unwrap_or(REGISTERS.len() + whole as usize)
}

fn general(register: Register) -> Option<usize> {
    register.is_gpr().then(|| number_of(register))
}

fn operand(instruction: &Instruction, nth: u32, top: Option<(Base, u32)>) -> Option<ValueLocation> {
    match instruction.op_kind(nth) {
        OpKind::Register => general(instruction.op_register(nth))
            .filter(|_| instruction.op_register(nth).size() >= 4)
            .map(ValueLocation::Register),
        OpKind::Memory
            if instruction.memory_index() == Register::None && !matches!(instruction.memory_size().size(), 1 | 2) =>
        {
            let offset = instruction.memory_displacement64().cast_signed();
            ValueLocation::in_memory(general(instruction.memory_base())?, offset, top)
        }
        _ => instruction.try_immediate(nth).ok().map(ValueLocation::Constant),
    }
}

/// Each destination with its source, if the instruction only copies values of at least 32 bits.
pub fn copies(instruction: &Instruction, top: Option<(Base, u32)>) -> [Option<(ValueLocation, ValueLocation)>; 1] {
    let operand = |nth| (nth < instruction.op_count()).then(|| operand(instruction, nth, top))?;
    [match instruction.mnemonic() {
        Mnemonic::Push => ValueLocation::in_memory(number_of(Register::RSP), -8, top).zip(operand(0)),
        Mnemonic::Mov | Mnemonic::Movsxd => operand(0).zip(operand(1)),
        Mnemonic::Xor if operand(0) == operand(1) => operand(0).zip(Some(ValueLocation::Constant(0))),
        _ => None,
    }]
}

/// Whether the instruction may overwrite the location. Taking a slot's address counts, since any code may then change
/// it.
pub fn clobbers(instruction: &Instruction, top: Option<(Base, u32)>, place: ValueLocation) -> bool {
    match place {
        ValueLocation::Constant(_) => false,
        ValueLocation::Register(number) => {
            is_call(instruction) && !place.outlives_calls() || writes(instruction, REGISTERS[number])
        }
        ValueLocation::Field(base, _) if clobbers(instruction, top, ValueLocation::Register(base)) => true,
        ValueLocation::Stack(_) | ValueLocation::Field(..) => {
            let covers = |used: &iced_x86::UsedMemory| {
                let start = general(used.base())
                    .and_then(|base| ValueLocation::in_memory(base, used.displacement().cast_signed(), top));
                !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
                    && start.is_some_and(|start| start.covers(used.memory_size().size() as i64, place))
            };
            instruction.mnemonic() == Mnemonic::Lea && operand(instruction, 1, top) == Some(place)
                || InstructionInfoFactory::new().info(instruction).used_memory().iter().any(covers)
        }
    }
}

/// The register with this DWARF number.
pub fn held_in(number: usize) -> Held {
    Held::Register(REGISTERS[number].number() as u8)
}

/// Where a value that is `held` after an instruction is before it.
pub fn source_of(instruction: &Instruction, held: Held) -> Held {
    let Held::Register(number) = held else { return held };
    let is_it = |register: Register| register.is_gpr() && register.full_register().number() == usize::from(number);
    let mut factory = InstructionInfoFactory::new();
    let mut used = factory.info(instruction).used_registers().iter();
    if !used.any(|used| is_it(used.register()) && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
        return held;
    }
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    match (instruction.mnemonic(), instruction.try_immediate(1)) {
        _ if !is_it(to) || to.size() < 4 => Held::Unknown,
        (Mnemonic::Xor, _) if to == from => Held::Constant(0),
        (Mnemonic::Mov, Ok(value)) => Held::Constant(value),
        (Mnemonic::Mov | Mnemonic::Movsxd, _) if instruction.op1_kind() == OpKind::Register && from.is_gpr() => {
            Held::Register(from.full_register().number() as u8)
        }
        _ => Held::Unknown,
    }
}

/// `None` if the instruction does not name the register as its first operand. Otherwise the constant that it puts there,
/// if it does.
pub fn constant_put_in(instruction: &Instruction, number: usize) -> Option<Option<u64>> {
    (instruction.op0_kind() == OpKind::Register && general(instruction.op0_register()) == Some(number))
        .then(|| instruction.try_immediate(1).ok().filter(|_| instruction.mnemonic() == Mnemonic::Mov))
}

/// A register's value after the instruction, as a register's value before it plus a constant.
pub fn sum_in(instruction: &Instruction, number: usize) -> Option<(usize, i64)> {
    match instruction.mnemonic() {
        _ if !writes(instruction, REGISTERS[number]) => Some((number, 0)),
        Mnemonic::Lea if instruction.memory_index() == Register::None => {
            Some((general(instruction.memory_base())?, instruction.memory_displacement64().cast_signed()))
        }
        Mnemonic::Mov => Some((general(instruction.op1_register())?, 0)),
        _ => None,
    }
}

fn cell(instruction: &Instruction, operand: u32) -> Option<Cell> {
    match instruction.op_kind(operand) {
        OpKind::Register => Some(Cell::Register(number_of(instruction.op_register(operand)))),
        OpKind::Memory if instruction.memory_base() == Register::RSP => {
            Some(Cell::Stack(instruction.memory_displacement64()))
        }
        _ => None,
    }
}

fn base(instruction: &Instruction, known: &Contents) -> Option<Value> {
    known.get(&Cell::Register(number_of(instruction.memory_base()))).copied()
}

fn moved_value(instruction: &Instruction, known: &Contents) -> Option<Value> {
    if let Some(cell) = cell(instruction, 1) {
        return known.get(&cell).copied();
    }
    if instruction.op1_kind() != OpKind::Memory || instruction.memory_index() != Register::None {
        return None;
    }
    let offset =
        instruction.memory_displacement64().try_into().ok().filter(|_| !instruction.is_ip_rel_memory_operand())?;
    Value::loaded(instruction.memory_size().size(), base(instruction, known), offset)
}

/// Applies an instruction to what is known. If it stores through the answer pointer, returns the stored value.
pub fn follow_values(instruction: &Instruction, known: &mut Contents) -> Option<Value> {
    let is_move = MOVES.contains(&instruction.mnemonic());
    let value = is_move.then(|| moved_value(instruction, known)).flatten();
    let mut info = InstructionInfoFactory::new();
    let written = info.info(instruction).used_registers().iter();
    for used in written.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
        known.remove(&Cell::Register(number_of(used.register())));
    }
    match (is_move.then(|| cell(instruction, 0))?, value) {
        (Some(cell), Some(value)) => _ = known.insert(cell, value),
        (Some(cell), None) => _ = known.remove(&cell),
        (None, _) => {
            return value.filter(|_| {
                base(instruction, known) == Some(Value::Answer) && instruction.memory_displacement64() == 0
            });
        }
    }
    None
}

/// The constants in an instruction that may be addresses.
pub fn addresses_in(instruction: &Instruction) -> [Option<u64>; 2] {
    let immediate = instruction.op_count().checked_sub(1).and_then(|last| instruction.try_immediate(last).ok());
    [Some(instruction.memory_displacement64()), immediate]
}

/// For a load through a pointer that is not into the stack, the offset of each field.
pub fn loaded_fields(instruction: &Instruction) -> [Option<i64>; 1] {
    let is_load = instruction.mnemonic() == Mnemonic::Mov
        && instruction.op1_kind() == OpKind::Memory
        && !matches!(instruction.memory_base(), Register::RSP | Register::RBP | Register::RIP | Register::None);
    [is_load.then(|| instruction.memory_displacement64().cast_signed())]
}
