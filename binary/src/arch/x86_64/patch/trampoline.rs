//! Encodes a trampoline, and reads one back. `probes/preload/arch/x86_64_hooks.h` has the handler's side.

use super::{
    super::instructions::{falls_through, is_call},
    window::{JUMP, Window},
};
use crate::{
    abi::RETURN_ADDRESS_BYTES,
    arch::hooks::{Hook, Trampolines, read_hooks},
    elf::Image,
};
use iced_x86::{ConditionCode, Decoder, DecoderOptions, Instruction};

/// The bytes below the stack pointer that a function may use. The handler's `ret` pops them again.
const RED_ZONE_BYTES: u32 = 128;
/// `lea rsp, [rsp - 128]`, which leaves the flags alone.
const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
const CALL_THROUGH_POINTER: [u8; 2] = [0xff, 0x15];
/// A `nop` that takes four bytes of operand.
const LONG_NOP: [u8; 3] = [0x0f, 0x1f, 0x80];
const RETURN_UNLESS_ZERO: [u8; 3] = [0x74, 0x01, 0xc3];
/// `lea rsp, [rsp + 8]`.
const DROP_RETURN_ADDRESS: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x08];
const PUSH_RAX: u8 = 0x50;
const LOAD_ADDRESS_INTO_RAX: [u8; 3] = [0x48, 0x8d, 0x05];
/// `mov [rsp + 8], rax` and `pop rax`.
const STORE_AND_POP_RAX: [u8; 6] = [0x48, 0x89, 0x44, 0x24, 0x08, 0x58];
/// The opcode of indirect calls and jumps.
const INDIRECT: u8 = 0xff;

/// The operand with which an instruction that ends at `end` refers to `target`. `None` if that is too far away.
pub(super) fn distance(end: u64, target: u64) -> Option<[u8; 4]> {
    i32::try_from(target.wrapping_sub(end).cast_signed()).ok().map(i32::to_le_bytes)
}

/// The window that belongs to the trampoline whose code starts at `address`.
pub(super) fn read_window(address: u64, read: &impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Window> {
    let (code, hooks) = read_hooks(address, read)?;
    Some(Window { hooks, is_in_place: true, is_changed: false, ..Window::new(code, None) })
}

impl Trampolines {
    fn refer(&mut self, opcode: &[u8], target: u64) -> Option<()> {
        self.bytes.extend(opcode);
        self.bytes.extend(distance(self.end().wrapping_add(4), target)?);
        Some(())
    }

    /// Adds the trampoline for a window with these instructions. Returns its start, and then where each further
    /// instruction's hooks or copy start. `None` if the trampoline is too far from something that it refers to.
    pub(super) fn add(&mut self, image: &Image<'_>, window: &Window, code: &[Instruction]) -> Option<Vec<u64>> {
        let (records, start, mut starts) = (self.describe(&window.code, &window.hooks), window.code.start, vec![]);
        let mut goes_on = true;
        for instruction in code {
            starts.push(self.end());
            if window.ends_in_call && instruction.ip() == start {
                self.row(start, RETURN_ADDRESS_BYTES);
                self.bytes.extend(DROP_RETURN_ADDRESS);
            }
            self.row(instruction.ip(), 0);
            for (hook, record) in records.iter().filter(|(hook, _)| hook.address == instruction.ip()) {
                self.add_hook(hook, *record)?;
            }
            if is_call(instruction) {
                self.push_return_address(instruction)?;
            }
            self.add_copy(image, instruction)?;
            goes_on = falls_through(instruction) && !is_call(instruction);
            // Only padding can follow.
            if !goes_on {
                break;
            }
        }
        if goes_on {
            self.row(window.code.end, 0);
            self.refer(&[JUMP], window.code.end)?;
        }
        self.align();
        Some(starts)
    }

    fn add_hook(&mut self, hook: &Hook, record: u64) -> Option<()> {
        self.bytes.extend(SKIP_RED_ZONE);
        self.row(hook.address, RED_ZONE_BYTES);
        self.refer(&CALL_THROUGH_POINTER, self.handler)?;
        self.row(hook.address, 0);
        let back = self.end().wrapping_sub(record) as u32;
        self.bytes.extend(LONG_NOP.into_iter().chain(back.to_le_bytes()));
        self.bytes.extend(RETURN_UNLESS_ZERO.iter().filter(|_| hook.may_return));
        Some(())
    }

    /// The call that led to the trampoline has put the same address on the shadow stack, and has told the processor's
    /// predictor of returns.
    fn push_return_address(&mut self, call: &Instruction) -> Option<()> {
        for words in 1..=2 {
            self.bytes.push(PUSH_RAX);
            self.row(call.ip(), words * RETURN_ADDRESS_BYTES);
        }
        self.refer(&LOAD_ADDRESS_INTO_RAX, call.next_ip())?;
        self.bytes.extend(STORE_AND_POP_RAX);
        self.row(call.ip(), RETURN_ADDRESS_BYTES);
        Some(())
    }

    /// A call becomes a jump.
    fn add_copy(&mut self, image: &Image<'_>, instruction: &Instruction) -> Option<()> {
        if instruction.is_jmp_short_or_near() || instruction.is_call_near() {
            return self.refer(&[JUMP], instruction.near_branch_target());
        }
        if instruction.is_jcc_short_or_near() {
            let condition = instruction.condition_code() as u8 - ConditionCode::o as u8;
            return self.refer(&[0x0f, 0x80 | condition], instruction.near_branch_target());
        }
        let (at, bytes) = (self.bytes.len(), image.bytes_from(instruction.ip())?.get(..instruction.len())?);
        self.bytes.extend(bytes);
        if is_call(instruction) {
            // The byte after the opcode has a 2 in its middle bits for a call, and a 4 for a jump.
            *self.bytes.get_mut(at + bytes.iter().position(|&byte| byte == INDIRECT)? + 1)? ^= (2 ^ 4) << 3;
        }
        if instruction.is_ip_rel_memory_operand() {
            let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
            let again = decoder.decode();
            let operand = at + decoder.get_constant_offsets(&again).displacement_offset();
            let distance = distance(self.end(), instruction.ip_rel_memory_address())?;
            self.bytes.get_mut(operand..operand + distance.len())?.copy_from_slice(&distance);
        }
        Some(())
    }
}
