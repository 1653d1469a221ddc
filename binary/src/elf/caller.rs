//! Unwinds one stack frame. A `CallerRule` owns its data, so it can be cached and applied without the file.

use crate::abi::{
    ADDRESS_MASK, FRAME_POINTER, INSTRUCTION_POINTER, LINK_REGISTER, REGISTER_COUNT, RETURN_ADDRESS, STACK_POINTER,
    is_callee_saved,
};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Register,
    RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

/// The values of the registers that are known, indexed by their DWARF numbers. The last is the instruction pointer.
pub type KnownRegisters = [Option<u64>; REGISTER_COUNT];

const SP: usize = STACK_POINTER.0 as usize;
const IP: usize = INSTRUCTION_POINTER.0 as usize;
const MAX_OPERATIONS: u32 = 100;

/// How an address is computed.
#[derive(Clone, Debug)]
enum Address {
    Register(Register, i64),
    /// The word that is stored at an offset from a register.
    Loaded(Register, i64),
    /// An offset from the top of the frame.
    Frame(i64),
    Expression(Box<[u8]>),
}

/// How to get the caller's registers at one instruction.
#[derive(Clone, Debug)]
pub struct CallerRule {
    /// The start of the function, or of its cold part; 0 if it is unknown.
    pub function: u64,
    /// The "caller" was interrupted by a signal, so its instruction pointer is not a return address.
    pub is_signal_frame: bool,
    /// The top of the frame, which is DWARF's CFA and the caller's stack pointer.
    top: Address,
    saved: Box<[(Register, Address)]>,
    /// The register that has the return address, if that is not on the stack.
    link: Option<Register>,
}

impl CallerRule {
    pub(super) fn new<'a>(
        row: &UnwindTableRow<usize>,
        function: u64,
        is_signal_frame: bool,
        usual_link: Option<Register>,
        bytes_of: impl Fn(&UnwindExpression<usize>) -> Option<&'a [u8]>,
    ) -> Option<Self> {
        let expression = |expression| Some(Address::Expression(bytes_of(expression)?.into()));
        let top = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Address::Register(register, offset),
            CfaRule::Expression(bytes) => expression(bytes)?,
        };
        let saved = row.registers().filter_map(|(register, rule)| match rule {
            &RegisterRule::Offset(offset) => Some((*register, Address::Frame(offset))),
            RegisterRule::Expression(bytes) => Some((*register, expression(bytes)?)),
            _ => None,
        });
        let saved = saved.filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT).collect();
        let link =
            if let RegisterRule::Register(link) = row.register(RETURN_ADDRESS) { Some(link) } else { usual_link };
        Some(Self { function, is_signal_frame, top, saved, link })
    }

    /// For code of no known function. The frame's `top` and each `saved` register are at offsets from the stack pointer.
    pub fn without_table(top: i64, saved: impl Iterator<Item = (usize, i64)>) -> Self {
        let saved = saved.filter(|&(number, _)| is_callee_saved(number) || number == usize::from(RETURN_ADDRESS.0));
        let saved = saved.map(|(number, offset)| (Register(number as u16), Address::Frame(offset - top))).collect();
        Self {
            function: 0,
            is_signal_frame: false,
            top: Address::Register(STACK_POINTER, top),
            saved,
            link: LINK_REGISTER,
        }
    }

    /// For the code that a signal handler returns to. `offset` leads from the stack pointer to the saved registers.
    pub(super) fn for_signal_return(function: u64, offset: i64) -> Self {
        let saved = (0..REGISTER_COUNT as u16)
            .map(|nth| (Register(nth), Address::Register(STACK_POINTER, offset + 8 * i64::from(nth))));
        let top = Address::Loaded(STACK_POINTER, offset + 8 * SP as i64);
        Self { function, is_signal_frame: true, top, saved: saved.collect(), link: None }
    }

    /// Whether this is the first frame of its thread, which has no caller.
    pub fn is_outermost(&self) -> bool {
        self.link.is_none() && self.saved.iter().all(|&(register, _)| register != RETURN_ADDRESS)
    }

    /// The register from which the frame's top is counted, and the distance. `None` if it takes an expression.
    pub fn base(&self) -> Option<(usize, i64)> {
        if let Address::Register(register, offset) = self.top { Some((register.0.into(), offset)) } else { None }
    }

    /// The register that has the return address, if the frame has not saved that.
    pub fn link(&self) -> Option<usize> {
        self.link
            .filter(|_| self.saved.iter().all(|&(register, _)| register != RETURN_ADDRESS))
            .map(|link| link.0.into())
    }

    /// The frame's stack pointer, if its frame pointer points to where it has saved its caller's.
    pub fn stack_pointer_for(&self, frame_pointer: u64) -> Option<u64> {
        let (_, saved) = self.saved.iter().find(|&&(register, _)| register == FRAME_POINTER)?;
        let (&Address::Frame(offset), &Address::Register(STACK_POINTER, bytes)) = (saved, &self.top) else {
            return None;
        };
        frame_pointer.checked_sub_signed(offset)?.checked_sub_signed(bytes)
    }

    /// `read` gets a word from the stack. The result has the stack pointer and the instruction pointer, and those
    /// callee-saved registers that could be found.
    pub fn caller(&self, own: &KnownRegisters, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<KnownRegisters> {
        let top = self.top.evaluate(own, None, read)?;
        let mut caller: KnownRegisters = std::array::from_fn(|number| own[number].filter(|_| is_callee_saved(number)));
        caller[usize::from(RETURN_ADDRESS.0)] = self.link.and_then(|link| *own.get(usize::from(link.0))?);
        for (register, address) in &self.saved {
            let address = address.evaluate(own, Some(top), read);
            // In an epilogue the tables still name the place of a register that has been popped.
            if address.is_none_or(|address| Some(address) >= own[SP]) {
                caller[usize::from(register.0)] = address.and_then(&mut *read);
            }
        }
        caller[SP] = Some(top);
        if caller[IP].is_none() {
            caller[IP] = Some(caller[usize::from(RETURN_ADDRESS.0)].take()? & ADDRESS_MASK);
        }
        Some(caller)
    }
}

impl Address {
    #[inline]
    fn evaluate(
        &self,
        registers: &KnownRegisters,
        top: Option<u64>,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        match *self {
            Self::Register(register, offset) => (*registers.get(usize::from(register.0))?)?.checked_add_signed(offset),
            Self::Loaded(register, offset) => {
                read((*registers.get(usize::from(register.0))?)?.checked_add_signed(offset)?)
            }
            Self::Frame(offset) => top?.checked_add_signed(offset),
            Self::Expression(ref bytes) => evaluate(bytes, registers, top, read),
        }
    }
}

/// Expressions describe the PLT, signal frames, and frames that realign the stack for vector instructions.
fn evaluate(
    bytes: &[u8],
    registers: &KnownRegisters,
    top: Option<u64>,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    let encoding = Encoding { address_size: size_of::<u64>() as u8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(bytes, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    top.into_iter().for_each(|top| evaluation.set_initial_value(top));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(address)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic((*registers.get(usize::from(register.0))?)?))
            }
            _ => return None,
        };
    }
    if let Location::Address { address } = evaluation.as_result().last()?.location { Some(address) } else { None }
}
