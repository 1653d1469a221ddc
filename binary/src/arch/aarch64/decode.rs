//! Decodes runs of instructions. An address takes two instructions or more to form, so the decoder remembers what the
//! earlier ones have left in each register.

use super::{
    encoding::{Operation, Register, STACK_POINTER, Word, Written, only},
    instructions::{falls_through, is_call, is_landing_pad},
};
use crate::{arch::values::Reference, elf::Image};
use std::ops::Range;

pub(super) const INSTRUCTION_BYTES: u64 = 4;
pub const SYSTEM_CALL: &[u8] = &[0x01, 0, 0, 0xd4];
/// How many instructions before the first are decoded, for what they leave in the registers.
const CONTEXT: u64 = 8;
/// Arm promises no progress for a longer atomic sequence.
const MAX_SEQUENCE: u8 = 32;
/// A call may change the registers below this one.
const FIRST_CALLEE_SAVED: Register = 19;

/// The names are those of `iced-x86`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    Next,
    UnconditionalBranch,
    ConditionalBranch,
    IndirectBranch,
    Call,
    IndirectCall,
    Return,
    Exception,
}

/// What is known of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Known {
    Nothing,
    Address(u64),
    /// It was loaded from this address.
    Slot(u64),
    /// It was loaded from this offset of some object.
    Field(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    ip: u64,
    pub(super) word: Word,
    pub(super) operation: Operation,
    written: Written,
    /// The address that the instruction forms or accesses, or the register that it jumps to.
    pub(super) operand: Known,
    /// It is part of an atomic sequence, or stands for an instruction that the linker has moved.
    pub(super) must_stay: bool,
}

impl Instruction {
    fn at(ip: u64, bytes: &[u8; 4]) -> Option<Self> {
        let word = Word(u32::from_le_bytes(*bytes));
        let (operation, written) = word.decode(ip).filter(|_| ip.is_multiple_of(INSTRUCTION_BYTES))?;
        Some(Self { ip, word, operation, written, operand: Known::Nothing, must_stay: false })
    }

    pub fn ip(&self) -> u64 {
        self.ip
    }

    pub fn next_ip(&self) -> u64 {
        self.ip.wrapping_add(INSTRUCTION_BYTES)
    }

    pub fn flow_control(&self) -> FlowControl {
        match self.operation {
            Operation::Jump(_) => FlowControl::UnconditionalBranch,
            Operation::JumpIf(..) => FlowControl::ConditionalBranch,
            Operation::JumpTo(_) => FlowControl::IndirectBranch,
            Operation::Call(_) => FlowControl::Call,
            Operation::CallTo(_) => FlowControl::IndirectCall,
            Operation::Return(_) => FlowControl::Return,
            Operation::Trap => FlowControl::Exception,
            _ => FlowControl::Next,
        }
    }

    /// 0 unless the instruction contains its target.
    pub fn near_branch_target(&self) -> u64 {
        match self.operation {
            Operation::Jump(target) | Operation::JumpIf(target, _) | Operation::Call(target) => target,
            _ => 0,
        }
    }

    pub(super) fn writes(&self, register: Register) -> bool {
        self.written & only(register) != 0
    }

    /// For erratum 843419 of the Cortex-A53, the linker replaces some loads and stores with a jump to a copy, which is
    /// followed by a jump back.
    fn moved_by_linker(&self, image: &Image<'_>) -> Option<Self> {
        let Operation::Jump(target) = self.operation else { return None };
        let [copy, back, ..] = image.bytes_from(target)?.as_chunks().0 else { return None };
        let (copy, back) = (Self::at(self.ip, copy)?, Self::at(target.wrapping_add(INSTRUCTION_BYTES), back)?);
        let is_it = back.operation == Operation::Jump(self.next_ip())
            && matches!(copy.operation, Operation::Load(_) | Operation::Store(_))
            && image.function_around(target).is_none()
            && image.function_around(self.ip).is_some();
        is_it.then_some(Self { must_stay: true, ..copy })
    }
}

struct Context {
    registers: [Known; STACK_POINTER],
    /// How many more instructions may belong to an atomic sequence.
    sequence: u8,
}

impl Context {
    fn get(&self, register: Register) -> Known {
        self.registers.get(register).copied().unwrap_or(Known::Nothing)
    }

    fn address(&self, base: Register, offset: Option<i64>) -> Known {
        match (self.get(base), offset) {
            (Known::Address(address), Some(offset)) => Known::Address(address.wrapping_add_signed(offset)),
            _ => Known::Nothing,
        }
    }

    fn apply(&mut self, mut next: Instruction) -> Instruction {
        next.operand = match next.operation {
            Operation::Address { address, .. } | Operation::LoadLiteral(address) => Known::Address(address),
            Operation::Add { from, value, .. } => self.address(from, Some(value)),
            Operation::Load(access) | Operation::Store(access) => self.address(access.base, access.offset),
            Operation::JumpTo(register) | Operation::CallTo(register) => self.get(register),
            _ => Known::Nothing,
        };
        let result = match (next.operation, next.operand) {
            (Operation::Page { to, address }, _) => Some((to, Known::Address(address))),
            (Operation::Address { to, .. } | Operation::Add { to, .. }, known) => Some((to, known)),
            (Operation::Move { to, from }, _) => Some((to, self.get(from))),
            (Operation::Load(access), Known::Address(address)) => Some((access.first, Known::Slot(address))),
            (Operation::Load(access), _) => access.offset.map(|offset| (access.first, Known::Field(offset))),
            _ => None,
        };
        let ends_block = is_call(&next) || !falls_through(&next);
        for (register, known) in self.registers.iter_mut().enumerate() {
            match result {
                Some((to, result)) if to == register => *known = result,
                _ if next.writes(register) || ends_block && register < FIRST_CALLEE_SAVED => *known = Known::Nothing,
                _ => {}
            }
        }
        next.must_stay |= self.sequence > 0;
        self.sequence = match next.operation {
            Operation::LoadExclusive => MAX_SEQUENCE,
            Operation::StoreExclusive | Operation::Return(_) => 0,
            _ => self.sequence.saturating_sub(1),
        };
        next
    }
}

/// Decodes from `address` up to the first invalid instruction.
pub fn instructions_from(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    let decode = move |start: u64| {
        let words = image.bytes_from(start).unwrap_or_default().as_chunks().0.iter();
        (0..).zip(words).map(move |(nth, bytes)| Instruction::at(start.wrapping_add(nth * INSTRUCTION_BYTES), bytes))
    };
    let mut context = Context { registers: [Known::Nothing; _], sequence: 0 };
    let earlier = decode(address.wrapping_sub(CONTEXT * INSTRUCTION_BYTES)).take(CONTEXT as usize);
    earlier.flatten().for_each(|earlier| _ = context.apply(earlier));
    decode(address).map_while(move |next| next.map(|next| context.apply(next.moved_by_linker(image).unwrap_or(next))))
}

pub fn instructions_in(image: &Image<'_>, code: Range<u64>) -> impl Iterator<Item = Instruction> {
    instructions_from(image, code.start).take_while(move |next| next.ip < code.end)
}

/// `None` unless the range has only instructions. Constants may follow those, as Go has them.
pub fn decode_function(image: &Image<'_>, bytes: Range<u64>) -> Option<Vec<Instruction>> {
    let (mut code, mut end) = (vec![], bytes.end);
    for next in instructions_in(image, bytes) {
        if let Operation::LoadLiteral(address) = next.operation
            && address > next.ip
        {
            end = end.min(address);
        }
        code.push(next);
        if next.next_ip() >= end {
            return (next.next_ip() == end).then_some(code);
        }
    }
    None
}

/// The call before an address, if there is one.
pub fn calls_before(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    instructions_from(image, address.wrapping_sub(INSTRUCTION_BYTES)).take(1).filter(is_call)
}

/// Whether the instruction is a branch or a call that contains its target.
pub fn is_direct(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::Jump(_) | Operation::JumpIf(..) | Operation::Call(_))
}

/// The fixed address from which an indirect branch or call takes its target.
pub fn slot_of(branch: &Instruction) -> Option<u64> {
    if let Known::Slot(address) = branch.operand { Some(address) } else { None }
}

/// If the code at `address` does nothing but jump through a slot, as in the PLT, the address of that slot.
pub fn stub_slot(image: &Image<'_>, address: u64) -> Option<u64> {
    // The linker's stubs use only `x16` and `x17`, and some check the target's signature.
    let mut slot = None;
    for next in instructions_from(image, address).skip_while(is_landing_pad).take(5) {
        match (next.operation, next.operand) {
            (Operation::JumpTo(17), _) => return slot,
            (Operation::Load(access), Known::Address(address)) if access.first == 17 => slot = Some(address),
            (Operation::Page { to: 16, .. } | Operation::Add { to: 16, .. } | Operation::Hint(_), _) => {}
            _ => break,
        }
    }
    None
}

/// For a call through a table of function pointers, the offset in that table.
pub fn offset_in_table(call: &Instruction) -> Option<u32> {
    if let Known::Field(offset) = call.operand { offset.try_into().ok() } else { None }
}

pub fn reference_in(instruction: &Instruction) -> Option<Reference> {
    let Known::Address(address) = instruction.operand else { return None };
    let is_accessed =
        matches!(instruction.operation, Operation::Load(_) | Operation::Store(_) | Operation::LoadLiteral(_));
    Some(Reference { address, is_accessed })
}
