//! Encodes a trampoline. `probes/preload/arch/aarch64_hooks.h` has the handler's side.

use super::{
    decode::{INSTRUCTION_BYTES, Instruction},
    encoding::{LINK, Operation, Register},
    instructions::{can_be_probed, falls_through, is_call},
};
use crate::arch::hooks::{Hook, Trampolines};

pub(super) const BRANCH: u32 = 0x1400_0000;
pub(super) const CALL: u32 = 0x9400_0000;
const BRANCH_TO_REGISTER: u32 = 0xd61f_0000;
const PAGE: u32 = 0x9000_0000;
const ADD: u32 = 0x9100_0000;
/// `stp x16, x30, [sp, -16]!` and `ldp x16, x30, [sp], 16`.
const SAVE: u32 = 0xa9bf_7bf0;
const RESTORE: u32 = 0xa8c1_7bf0;
const SAVED_BYTES: u32 = 16;
const LOAD_LITERAL_INTO_X16: u32 = 0x5800_0010;
const CALL_X16: u32 = 0xd63f_0200;
/// `mov wzr, 0`, which has no effect and room for 16 bits.
const NO_EFFECT: u32 = 0x5280_001f;
const BRANCH_IF_X16_IS_ZERO: u32 = 0xb400_0010;
const STRIP_SIGNATURE: u32 = 0xd503_20ff;
const RETURN: u32 = 0xd65f_03c0;

/// A signed number in a field of this many bits. `None` if it does not fit.
fn field(value: i64, bits: u32) -> Option<u32> {
    matches!(value >> (bits - 1), 0 | -1).then_some(value as u32 & ((1 << bits) - 1))
}

fn distance(from: u64, to: u64, bits: u32) -> Option<u32> {
    field(to.wrapping_sub(from).cast_signed() / INSTRUCTION_BYTES as i64, bits)
}

/// `kind` is `BRANCH` or `CALL`. `None` if the target is too far away.
pub(super) fn branch(kind: u32, from: u64, to: u64) -> Option<u32> {
    Some(kind | distance(from, to, 26)?)
}

pub(super) fn can_be_copied(instruction: &Instruction) -> bool {
    match instruction.operation {
        Operation::CallTo(LINK) | Operation::LoadLiteral(_) | Operation::LoadExclusive => false,
        Operation::SystemCall | Operation::Trap => false,
        Operation::CallTo(_) => can_be_probed(instruction),
        _ => !instruction.must_stay,
    }
}

impl Trampolines {
    fn emit(&mut self, word: u32) {
        self.bytes.extend(word.to_le_bytes());
    }

    fn branch_to(&mut self, target: u64) -> Option<()> {
        branch(BRANCH, self.end(), target).map(|word| self.emit(word))
    }

    fn take_page(&mut self, to: Register, address: u64) -> Option<()> {
        let pages = field((address & !0xfff).wrapping_sub(self.end() & !0xfff).cast_signed() >> 12, 21)?;
        self.emit(PAGE | (pages & 3) << 29 | (pages >> 2) << 5 | to as u32 & 31);
        Some(())
    }

    /// Adds the trampoline for an instruction, and returns its start. `hooks` are sorted by address, and those beyond the
    /// instruction run after it. `None` if the trampoline is too far from something that it refers to.
    pub(super) fn add(&mut self, instruction: &Instruction, hooks: &[Hook]) -> Option<u64> {
        let (ip, next) = (instruction.ip(), instruction.next_ip());
        let records = self.describe(&(hooks.first()?.address.min(ip)..next), hooks);
        let (start, (before, after)) = (self.end(), records.split_at(hooks.partition_point(|hook| hook.address <= ip)));
        before.iter().try_for_each(|(hook, record)| self.add_hook(hook, *record, ip))?;
        self.row(ip, 0);
        self.add_copy(instruction)?;
        if falls_through(instruction) && !is_call(instruction) {
            after.iter().try_for_each(|(hook, record)| self.add_hook(hook, *record, next))?;
            self.row(next, 0);
            self.branch_to(next)?;
        }
        self.align();
        Some(start)
    }

    /// The registers are as before the instruction at `original`.
    fn add_hook(&mut self, hook: &Hook, record: u64, original: u64) -> Option<()> {
        self.row(original, 0);
        self.emit(SAVE);
        self.row(original, SAVED_BYTES);
        self.emit(LOAD_LITERAL_INTO_X16 | distance(self.end(), self.handler, 19)? << 5);
        self.emit(CALL_X16);
        self.emit(NO_EFFECT | u32::from(u16::try_from(self.end().wrapping_sub(record)).ok()?) << 5);
        if hook.may_return {
            self.emit(BRANCH_IF_X16_IS_ZERO | 4 << 5);
            self.emit(RESTORE);
            self.row(original, 0);
            [STRIP_SIGNATURE, RETURN].into_iter().for_each(|word| self.emit(word));
            self.row(original, SAVED_BYTES);
        }
        self.emit(RESTORE);
        Some(())
    }

    /// A call becomes a branch, since the call that led here has set the return address.
    fn add_copy(&mut self, instruction: &Instruction) -> Option<()> {
        let word = instruction.word;
        match instruction.operation {
            Operation::Jump(target) | Operation::Call(target) => self.branch_to(target)?,
            Operation::CallTo(register) => self.emit(BRANCH_TO_REGISTER | (register as u32 & 31) << 5),
            Operation::JumpIf(target, _) => {
                let bits = if word.is(0x7e00_0000, 0x3600_0000) { 14 } else { 19 };
                // If the condition holds, the copy skips one branch and takes the next.
                self.emit(word.0 & !(((1 << bits) - 1) << 5) | 2 << 5);
                self.emit(BRANCH | 2);
                self.branch_to(target)?;
            }
            Operation::Page { to, address } => self.take_page(to, address)?,
            Operation::Address { to: to @ ..=LINK, address } => {
                self.take_page(to, address)?;
                self.emit(ADD | (address as u32 & 0xfff) << 10 | (to as u32) << 5 | to as u32);
            }
            _ => self.emit(word.0),
        }
        Some(())
    }
}
