//! Finds where a library's objects keep a value, by analysing the query function that returns it, such as
//! `MPI_Comm_rank`.

use super::decode::{ARGUMENT_REGISTERS, destination, instructions_from, instructions_in};
use crate::elf::Image;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

const MAX_STEPS: usize = 20_000;
const MAX_CALL_DEPTH: u8 = 3;
const MOVES: [Mnemonic; 9] = {
    use Mnemonic::*;
    [Mov, Movdqa, Movdqu, Movaps, Movups, Vmovdqa, Vmovdqu, Vmovaps, Vmovups]
};

/// What the analysis knows about the contents of a register or a stack slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Value {
    /// The pointer through which the query stores its answer.
    Answer,
    /// A pointer that was loaded from this offset of some object.
    Pointer(u16),
    Int {
        via: u16,
        offset: u16,
    },
    /// The first 16 bytes of a struct at this offset.
    Block(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cell {
    Register(Register),
    Stack(u64),
}

/// One path through the function. Conditions are not evaluated: both sides of each branch are followed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Path {
    at: u64,
    depth: u8,
    known: BTreeMap<Cell, Value>,
}

impl Path {
    fn cell(instruction: &Instruction, operand: u32) -> Option<Cell> {
        match instruction.op_kind(operand) {
            OpKind::Register => Some(Cell::Register(instruction.op_register(operand).full_register())),
            OpKind::Memory if instruction.memory_base() == Register::RSP => {
                Some(Cell::Stack(instruction.memory_displacement64()))
            }
            _ => None,
        }
    }

    fn base(&self, instruction: &Instruction) -> Option<Value> {
        self.known.get(&Cell::Register(instruction.memory_base())).copied()
    }

    fn source(&self, instruction: &Instruction) -> Option<Value> {
        if let Some(cell) = Self::cell(instruction, 1) {
            return self.known.get(&cell).copied();
        }
        if instruction.op1_kind() != OpKind::Memory || instruction.memory_index() != Register::None {
            return None;
        }
        let offset =
            instruction.memory_displacement64().try_into().ok().filter(|_| !instruction.is_ip_rel_memory_operand())?;
        match (instruction.memory_size().size(), self.base(instruction)) {
            (16, _) => Some(Value::Block(offset)),
            (8, _) => Some(Value::Pointer(offset)),
            (4, Some(Value::Pointer(via))) => Some(Value::Int { via, offset }),
            (4, _) => Some(Value::Int { via: 0, offset }),
            _ => None,
        }
    }

    /// Applies an instruction. If it stores through the answer pointer, returns the stored value.
    fn step(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Option<Value> {
        let is_move = MOVES.contains(&instruction.mnemonic());
        let value = is_move.then(|| self.source(instruction)).flatten();
        let written = info.info(instruction).used_registers().iter();
        for used in written.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
            self.known.remove(&Cell::Register(used.register().full_register()));
        }
        match (is_move.then(|| Self::cell(instruction, 0))?, value) {
            (Some(cell), Some(value)) => _ = self.known.insert(cell, value),
            (Some(cell), None) => _ = self.known.remove(&cell),
            (None, _) => {
                return value.filter(|_| {
                    self.base(instruction) == Some(Value::Answer) && instruction.memory_displacement64() == 0
                });
            }
        }
        None
    }

    /// Forgets the registers that a call clobbers. If the answer pointer is among its arguments, returns the path into
    /// the callee.
    fn call(&mut self, target: Option<u64>) -> Option<Self> {
        let cells = ARGUMENT_REGISTERS.into_iter().chain([Register::RAX]).map(Cell::Register);
        let known: BTreeMap<_, _> = cells.filter_map(|cell| self.known.remove_entry(&cell)).collect();
        let answers = known.values().any(|&value| value == Value::Answer);
        Some(Self { at: target.filter(|_| answers && self.depth < MAX_CALL_DEPTH)?, depth: self.depth + 1, known })
    }
}

/// Locates an int in an object: at `offset`, after following the pointer at offset `via` unless `via` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Field {
    pub via: u16,
    pub offset: u16,
}

/// The int that `function(handle, &answer)` copies from an object. A direct field is preferred to one behind a pointer.
/// `None` if that leaves more than one.
pub fn field_returned_by(image: &Image<'_>, function: u64) -> Option<Field> {
    let ints = answers(image, function, 1, |_| true).into_iter().filter_map(|value| match value {
        Value::Int { via, offset } => Some(Field { via, offset }),
        _ => None,
    });
    let (direct, indirect): (Vec<_>, Vec<_>) = ints.partition(|field| field.via == 0);
    only(if direct.is_empty() { indirect } else { direct })
}

/// The offset, in some object, of the struct that a function copies to where its `argument` points.
pub fn struct_returned_by(image: &Image<'_>, function: u64, argument: usize) -> Option<u16> {
    let offset = |value| if let Value::Block(offset) = value { Some(offset) } else { None };
    only(
        answers(image, function, argument, |value| matches!(value, Value::Answer | Value::Block(_)))
            .into_iter()
            .filter_map(offset)
            .collect(),
    )
}

fn only<T>(mut all: Vec<T>) -> Option<T> {
    all.pop().filter(|_| all.is_empty())
}

/// Every value that a function may store where its `argument` points. Each kind of tracked value multiplies the number
/// of paths.
fn answers(image: &Image<'_>, function: u64, argument: usize, is_tracked: fn(&Value) -> bool) -> BTreeSet<Value> {
    let known = BTreeMap::from([(Cell::Register(ARGUMENT_REGISTERS[argument]), Value::Answer)]);
    let mut pending = vec![Path { at: function, depth: 0, known }];
    let (mut seen, mut found, mut info) = (FxHashSet::default(), BTreeSet::new(), InstructionInfoFactory::new());
    while let Some(mut path) = pending.pop().filter(|_| seen.len() < MAX_STEPS) {
        let Some(instruction) = instructions_from(image, path.at).next() else { continue };
        if !path.known.values().any(|&value| value == Value::Answer) || !seen.insert(path.clone()) {
            continue;
        }
        if let Some(value) = path.step(&instruction, &mut info) {
            found.insert(value);
            continue;
        }
        path.known.retain(|_, value| is_tracked(value));
        let flow = instruction.flow_control();
        let target = (flow != FlowControl::Next).then(|| destination(image, &instruction)).flatten();
        let falls_through = match flow {
            FlowControl::Call | FlowControl::IndirectCall => {
                pending.extend(path.call(target));
                // A call that does not return is the last instruction of its function.
                is_in_same_function(image, path.at, instruction.next_ip())
            }
            // A `switch`. Its cases start wherever the preceding instruction does not fall through.
            FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => {
                let ends = body(image, path.at).filter(|last| {
                    matches!(
                        last.flow_control(),
                        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
                    )
                });
                pending.extend(
                    ends.map(|last| Path { at: last.next_ip(), ..path.clone() })
                        .filter(|case| is_in_same_function(image, path.at, case.at)),
                );
                false
            }
            _ => {
                pending.extend(target.map(|at| Path { at, ..path.clone() }));
                matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
            }
        };
        pending.extend(falls_through.then(|| Path { at: instruction.next_ip(), ..path }));
    }
    found
}

fn is_in_same_function(image: &Image<'_>, one: u64, other: u64) -> bool {
    image.function_around(one).is_none_or(|part| part.contains(&other))
}

/// The instructions of the function that contains `address`.
fn body(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    instructions_in(image, image.function_around(address).unwrap_or_default())
}

/// The addresses of the writable data that a function refers to, followed by those that its callees refer to.
pub fn data_used_by(image: &Image<'_>, function: u64) -> Vec<u64> {
    let body = |address| body(image, address);
    let calls = body(function).filter(|next| next.is_call_near() || next.is_jmp_near());
    let callees: BTreeSet<u64> =
        calls.filter_map(|call| image.function_around(destination(image, &call)?)).map(|part| part.start).collect();
    let code = body(function).chain(callees.into_iter().filter(|&callee| callee != function).flat_map(body));
    let named = code.filter(|next| next.flow_control() == FlowControl::Next).flat_map(|next| {
        let immediate = next.op_count().checked_sub(1).and_then(|last| next.try_immediate(last).ok());
        [Some(next.memory_displacement64()), immediate]
    });
    let direct = named.flatten().filter(|&address| image.is_writable(address));
    direct
        .flat_map(|address| [Some(address), image.pointer_at(address)])
        .flatten()
        .filter(|&at| image.is_writable(at))
        .collect()
}
