//! Decodes one instruction, by the encoding groups of Arm's reference manual. An instruction that no analysis looks into
//! is known only by its group, which is enough to tell which general registers it may write.

/// DWARF's number, or `ZERO`.
pub type Register = usize;

pub const FRAME_POINTER: Register = 29;
pub const LINK: Register = 30;
pub const STACK_POINTER: Register = 31;
pub const ZERO: Register = 32;
const FIRST_VECTOR: Register = 64;

/// The numbers of hints.
pub const NOP: u32 = 0;
pub const XPACLRI: u32 = 7;
pub const PACIASP: u32 = 25;
pub const PACIBSP: u32 = 27;
pub const BTI: [u32; 4] = [32, 34, 36, 38];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Jump(u64),
    /// With the condition's code, if it is one on the flags.
    JumpIf(u64, Option<u8>),
    Call(u64),
    JumpTo(Register),
    CallTo(Register),
    Return(Register),
    /// `adrp`.
    Page {
        to: Register,
        address: u64,
    },
    /// `adr`.
    Address {
        to: Register,
        address: u64,
    },
    /// A 64-bit sum with a constant. Moves to and from the stack pointer are such sums.
    Add {
        to: Register,
        from: Register,
        value: i64,
    },
    /// A sum of two registers.
    Sum {
        to: Register,
    },
    /// A copy of at least the lower 32 bits.
    Move {
        to: Register,
        from: Register,
    },
    Constant {
        to: Register,
        value: u64,
    },
    Load(Access),
    Store(Access),
    /// A load from an address near the instruction.
    LoadLiteral(u64),
    /// These two enclose an atomic sequence, which fails if anything else runs in between.
    LoadExclusive,
    StoreExclusive,
    /// Any other use of memory.
    OtherAccess,
    Hint(u32),
    SystemCall,
    /// A barrier, or an access to a system register.
    System,
    Trap,
    /// Any other instruction that only computes.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub first: Register,
    pub second: Option<Register>,
    /// For each register.
    pub bytes: usize,
    pub base: Register,
    /// `None` if a register has it.
    pub offset: Option<i64>,
    /// What the instruction adds to the base register.
    pub step: i64,
}

impl Access {
    /// Each register, with its offset from the base.
    pub fn parts(&self) -> [Option<(Register, i64)>; 2] {
        [self.offset.map(|at| (self.first, at)), self.second.zip(self.offset.map(|at| at + self.bytes as i64))]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u32);

/// A set of general registers and the stack pointer.
pub type Written = u32;

pub fn only(register: Register) -> Written {
    1u32.checked_shl(register as u32).unwrap_or(0)
}

impl Word {
    /// Whether the bits of the `mask` are those of the `pattern`.
    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn bit(self, nth: u32) -> bool {
        self.bits(nth, 1) != 0
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)).cast_signed() >> (32 - count)).into()
    }

    /// A register field in which 31 means the stack pointer.
    fn or_stack(self, lowest: u32) -> Register {
        self.bits(lowest, 5) as Register
    }

    /// A register field in which 31 means zero.
    fn or_zero(self, lowest: u32) -> Register {
        Some(self.or_stack(lowest)).filter(|&number| number != STACK_POINTER).unwrap_or(ZERO)
    }

    /// `None` if the word is no instruction.
    pub fn decode(self, ip: u64) -> Option<(Operation, Written)> {
        Some(match self.bits(25, 4) {
            0b0000 if self.0 >> 16 == 0 => (Operation::Trap, 0),
            0b0000 if self.bit(31) => (Operation::OtherAccess, only(self.or_zero(0))),
            0b0000 | 0b0001 | 0b0011 => return None,
            0b0010 => self.scalable_vector(),
            0b1000 | 0b1001 => self.with_constant(ip),
            0b1010 | 0b1011 => self.control(ip)?,
            0b0101 | 0b1101 => self.with_registers(),
            0b0111 | 0b1111 => self.vector(),
            _ => self.memory(ip),
        })
    }

    fn scalable_vector(self) -> (Operation, Written) {
        match self.bits(24, 8) {
            0x80.. => (Operation::OtherAccess, 0),
            // `addvl` and `addpl`.
            _ if self.is(0xffa0_f000, 0x0420_5000) => (Operation::Other, only(self.or_stack(0))),
            0x04 | 0x05 | 0x25 => (Operation::Other, only(self.or_zero(0))),
            _ => (Operation::Other, 0),
        }
    }

    fn vector(self) -> (Operation, Written) {
        let is_conversion = self.is(0x5f00_0000, 0x1e00_0000) && (!self.bit(21) || self.bits(10, 6) == 0);
        let takes_element = self.is(0xbfe0_ec00, 0x0e00_2c00);
        let is_to_general = is_conversion && !matches!(self.bits(16, 3), 2 | 3 | 7) || takes_element;
        (Operation::Other, if is_to_general { only(self.or_zero(0)) } else { 0 })
    }

    fn with_constant(self, ip: u64) -> (Operation, Written) {
        let (kind, is_wide) = (self.bits(23, 3), self.bit(31));
        let may_be_stack = matches!((kind, self.bits(29, 2)), (2 | 3, 0 | 2) | (4, 0..=2));
        let to = if may_be_stack { self.or_stack(0) } else { self.or_zero(0) };
        let distance = self.signed(5, 19) << 2 | i64::from(self.bits(29, 2));
        let operation = match kind {
            0 | 1 if is_wide => Operation::Page { to, address: (ip & !0xfff).wrapping_add_signed(distance << 12) },
            0 | 1 => Operation::Address { to, address: ip.wrapping_add_signed(distance) },
            2 if is_wide && to != ZERO => {
                let value = i64::from(self.bits(10, 12)) << (12 * self.bits(22, 1));
                Operation::Add { to, from: self.or_stack(5), value: if self.bit(30) { -value } else { value } }
            }
            // `movn` and `movz`.
            5 if !self.bit(29) => {
                let value = u64::from(self.bits(5, 16)) << (16 * self.bits(21, 2));
                let value = if self.bit(30) { value } else { !value };
                Operation::Constant { to, value: if is_wide { value } else { value & 0xffff_ffff } }
            }
            // `sxtw`, and two ways to clear the upper half.
            _ if [0x9340_7c00, 0xd340_7c00, 0x9240_7c00].contains(&(self.0 & 0xffff_fc00)) => {
                Operation::Move { to, from: self.or_zero(5) }
            }
            _ => Operation::Other,
        };
        (operation, only(to))
    }

    fn with_registers(self) -> (Operation, Written) {
        let is_extended = self.is(0x3fe0_0000, 0x0b20_0000);
        let to = if is_extended { self.or_stack(0) } else { self.or_zero(0) };
        let operation = match self.or_zero(16) {
            // `ccmp` has flags where others have their destination.
            _ if self.is(0x1fe0_0000, 0x1a40_0000) => return (Operation::Other, 0),
            ZERO if self.is(0x7fe0_ffe0, 0x2a00_03e0) => Operation::Constant { to, value: 0 },
            from if self.is(0x7fe0_ffe0, 0x2a00_03e0) => Operation::Move { to, from },
            _ if self.is(0x7f00_0000, 0x0b00_0000) => Operation::Sum { to },
            _ => Operation::Other,
        };
        (operation, only(to))
    }

    fn control(self, ip: u64) -> Option<(Operation, Written)> {
        let target = |lowest, count| ip.wrapping_add_signed(4 * self.signed(lowest, count));
        let (hint, register) = (self.bits(5, 7), self.or_zero(5));
        Some(match self {
            _ if self.is(0xfc00_0000, 0x1400_0000) => (Operation::Jump(target(0, 26)), 0),
            _ if self.is(0xfc00_0000, 0x9400_0000) => (Operation::Call(target(0, 26)), only(LINK)),
            _ if self.is(0x7e00_0000, 0x3400_0000) => (Operation::JumpIf(target(5, 19), None), 0),
            _ if self.is(0x7e00_0000, 0x3600_0000) => (Operation::JumpIf(target(5, 14), None), 0),
            _ if self.is(0xff00_0000, 0x5400_0000) => {
                (Operation::JumpIf(target(5, 19), Some(self.bits(0, 4) as u8)), 0)
            }
            _ if self.is(0xffe0_001f, 0xd400_0001) => (Operation::SystemCall, only(0)),
            _ if self.is(0xff00_0000, 0xd400_0000) => (Operation::Trap, 0),
            _ if self.is(0xffff_f01f, 0xd503_201f) => match hint {
                XPACLRI | 24..=31 => (Operation::Hint(hint), only(LINK)),
                8..=14 | 40 => (Operation::Hint(hint), only(16) | only(17)),
                _ => (Operation::Hint(hint), 0),
            },
            // Reading the thread pointer.
            _ if self.is(0xffff_ffe0, 0xd53b_d040) => (Operation::Other, only(self.or_zero(0))),
            _ if self.is(0xff80_0000, 0xd500_0000) => (Operation::System, only(self.or_zero(0))),
            _ if self.is(0xfeff_0000, 0xd61f_0000) => (Operation::JumpTo(register), 0),
            _ if self.is(0xfeff_0000, 0xd63f_0000) => (Operation::CallTo(register), only(LINK)),
            _ if self.is(0xffff_0000, 0xd65f_0000) => (Operation::Return(register.min(LINK)), 0),
            _ => return None,
        })
    }

    fn memory(self, ip: u64) -> (Operation, Written) {
        let (first, base, size, is_vector) = (self.data_register(0), self.or_stack(5), self.bits(30, 2), self.bit(26));
        let (second, status) = (self.data_register(10), self.or_zero(16));
        let plain = Access { first, second: None, bytes: 1 << size, base, offset: Some(0), step: 0 };
        // The two lowest bits of a mode say whether the offset is used before the access, after it, or both.
        let indexed = |mode: u32, offset: i64| match mode {
            1 => Access { step: offset, ..plain },
            3 => Access { offset: Some(offset), step: offset, ..plain },
            _ => Access { offset: Some(offset), ..plain },
        };
        let (access, is_load) = match self.bits(28, 2) {
            0 if is_vector => return (Operation::OtherAccess, if self.bit(23) { only(base) } else { 0 }),
            // `ldar` and `stlr`.
            0 if self.bit(23) && !self.bit(21) => (plain, self.bit(22)),
            // `cas` and `casp`.
            0 if self.bit(23) || self.bit(21) && size < 2 => {
                return (Operation::OtherAccess, only(status) | only(status | 1) & !only(STACK_POINTER));
            }
            0 if self.bit(22) => return (Operation::LoadExclusive, only(first) | only(second)),
            0 => return (Operation::StoreExclusive, only(status)),
            1 if !self.bit(24) => {
                return (Operation::LoadLiteral(ip.wrapping_add_signed(4 * self.signed(5, 19))), only(first));
            }
            1 => return (Operation::OtherAccess, only(first) | only(status) | only(self.or_zero(5))),
            2 => {
                let bytes = 4 << if is_vector { size } else { size >> 1 };
                let access = indexed(self.bits(23, 2), self.signed(15, 7) * bytes as i64);
                (Access { second: Some(second), bytes, ..access }, self.bit(22))
            }
            _ => {
                let bytes = if is_vector && self.bit(23) { 16 } else { plain.bytes };
                let access = match self.bits(10, 2) {
                    _ if self.bit(24) => indexed(0, i64::from(self.bits(10, 12)) * bytes as i64),
                    mode if !self.bit(21) => indexed(mode, self.signed(12, 9)),
                    2 => Access { offset: None, ..plain },
                    0 => return (Operation::OtherAccess, only(first)),
                    _ => return (Operation::OtherAccess, only(first) | only(base)),
                };
                if !is_vector && size == 3 && self.bits(22, 2) == 2 {
                    // A prefetch.
                    return (Operation::Other, 0);
                }
                (Access { bytes, ..access }, self.bit(22) || !is_vector && self.bit(23))
            }
        };
        let stepped = if access.step == 0 { 0 } else { only(base) };
        match is_load {
            true => (Operation::Load(access), stepped | only(first) | access.second.map_or(0, only)),
            false => (Operation::Store(access), stepped),
        }
    }

    fn data_register(self, lowest: u32) -> Register {
        if self.bit(26) { FIRST_VECTOR + self.or_stack(lowest) } else { self.or_zero(lowest) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Operation::*, *};

    fn decode(word: u32) -> (Operation, Vec<Register>) {
        let (operation, written) = Word(word).decode(0x10_0010).unwrap();
        (operation, (0..ZERO).filter(|&register| written & only(register) != 0).collect())
    }

    /// The words are from the GNU assembler.
    #[test]
    fn instructions_have_their_operands() {
        let pair = Access { first: 29, second: Some(30), bytes: 8, base: STACK_POINTER, offset: Some(-96), step: -96 };
        let single = Access { first: 0, second: None, bytes: 4, base: 22, offset: Some(80), step: 0 };
        let all = [
            ("stp x29, x30, [sp, -96]!", 0xa9ba_7bfd, Store(pair), vec![31]),
            (
                "ldp x29, x30, [sp], 96",
                0xa8c6_7bfd,
                Load(Access { offset: Some(0), step: 96, ..pair }),
                vec![29, 30, 31],
            ),
            ("ldr w0, [x22, 80]", 0xb940_52c0, Load(single), vec![0]),
            ("ldr q0, [x22, 80]", 0x3dc0_16c0, Load(Access { first: 64, bytes: 16, ..single }), vec![]),
            ("ldar w0, [x22]", 0x88df_fec0, Load(Access { offset: Some(0), ..single }), vec![0]),
            ("ldaxr w0, [x1]", 0x885f_fc20, LoadExclusive, vec![0]),
            ("stlxr w2, w0, [x1]", 0x8802_fc20, StoreExclusive, vec![2]),
            ("sub sp, sp, 0x1000", 0xd140_07ff, Add { to: 31, from: 31, value: -0x1000 }, vec![31]),
            ("add sp, sp, x4", 0x8b24_63ff, Sum { to: 31 }, vec![31]),
            ("cmp x1, 3", 0xf100_0c3f, Other, vec![]),
            ("ccmp x20, x7, 4, ne", 0xfa47_1284, Other, vec![]),
            ("mov w19, w0", 0x2a00_03f3, Move { to: 19, from: 0 }, vec![19]),
            ("mov w0, -1", 0x1280_0000, Constant { to: 0, value: 0xffff_ffff }, vec![0]),
            ("fcvtzs w3, d0", 0x1e78_0003, Other, vec![3]),
            ("scvtf d3, w0", 0x1e62_0003, Other, vec![]),
            ("addvl sp, sp, -2", 0x043f_57df, Other, vec![31]),
            ("adrp x7, .-0x1000", 0xf0ff_ffe7, Page { to: 7, address: 0xf_f000 }, vec![7]),
            ("b.ls .-8", 0x54ff_ffc9, JumpIf(0x10_0008, Some(9)), vec![]),
            ("tbnz w0, 1, .+8", 0x3708_0040, JumpIf(0x10_0018, None), vec![]),
            ("bl .+4", 0x9400_0001, Call(0x10_0014), vec![30]),
            ("retaa", 0xd65f_0bff, Return(LINK), vec![]),
            ("paciasp", 0xd503_233f, Hint(PACIASP), vec![30]),
        ];
        for (text, word, operation, written) in all {
            assert_eq!(decode(word), (operation, written), "{text}");
        }
    }

    #[test]
    fn no_word_causes_a_panic_and_only_a_known_kind_moves_the_stack() {
        for word in (0..=u32::MAX).step_by(4099).map(Word) {
            let moves = word.decode(0).filter(|(_, written)| written & only(STACK_POINTER) != 0);
            assert!(!matches!(moves, Some((Constant { .. } | Page { .. } | LoadLiteral(_) | System, _))), "{word:x?}");
        }
    }
}
