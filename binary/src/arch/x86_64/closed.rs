//! Proves that a return probe is safe on a function. A return probe replaces the return address while the function
//! runs.
//!
//! It is safe if the function is closed: everything that it can call is known, and none of that unwinds, switches
//! stacks, reads a return address or recurses. Recursion matters because the kernel allows a thread only 64 pending
//! return probes.

use super::{
    body::{AT_TOP, Body, CodeContext},
    decode::{destination, linked_callee},
    instructions::loads_stack_pointer,
};
use crate::elf::{Base, Image, Rule};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

const MAX_DEPTH: u8 = 16;
/// Functions of the C library that never call back into the program, and are not thread cancellation points.
const HARMLESS: &str = "memcpy memmove memset memcmp memchr bcmp strlen strcmp strncmp strchr strcpy clock_gettime \
                        gettimeofday __errno_location __stack_chk_fail __tls_get_addr";
/// Each of these also has forms that end in `f` and `l`.
const MATH_FUNCTIONS: &str = "sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p pow sin cos tan sincos asin acos \
                              atan atan2 sinh cosh tanh erf erfc floor ceil round trunc rint fmod fmin fmax fma";

/// Decides which functions of a file are closed, and caches the answers.
pub struct ReturnProbeSafety<'a, 'file> {
    image: &'a Image<'file>,
    neighbours: &'a CodeContext,
    /// The longest chain of calls from each function; `None` if it is not closed, or its analysis is in progress.
    depths: FxHashMap<u64, Option<u8>>,
}

impl<'a, 'file> ReturnProbeSafety<'a, 'file> {
    pub fn new(image: &'a Image<'file>, neighbours: &'a CodeContext) -> Self {
        Self { image, neighbours, depths: FxHashMap::default() }
    }

    pub fn is_closed(&mut self, function: u64) -> bool {
        self.depth(function, 0).is_some()
    }

    fn depth(&mut self, function: u64, callers: u8) -> Option<u8> {
        if let Some(&known) = self.depths.get(&function) {
            return known;
        }
        self.depths.insert(function, None);
        let body = Body::of(self.image, function, 0, self.neighbours).ok().filter(|_| callers < MAX_DEPTH)?;
        body.code.iter().all(|instruction| stays_in_its_frame(instruction, &body.rules)).then_some(())?;
        let is_call =
            |next: &&Instruction| matches!(next.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        let mut deepest = 0;
        for call in body.code.iter().filter(is_call).chain(body.tail_calls.iter().map(|(jump, _)| jump)) {
            match linked_callee(self.image, call) {
                Some(name) => is_harmless(name).then_some(())?,
                None => deepest = deepest.max(self.depth(destination(self.image, call)?, callers + 1)?),
            }
        }
        let depth = Some(deepest + 1).filter(|&depth| depth <= MAX_DEPTH);
        self.depths.insert(function, depth);
        depth
    }
}

fn is_harmless(name: &str) -> bool {
    let is_form_of = |plain| matches!(name.strip_prefix(plain), Some("" | "f" | "l"));
    HARMLESS.split_whitespace().any(|known| known == name) || MATH_FUNCTIONS.split_whitespace().any(is_form_of)
}

/// Whether the instruction neither reads a return address nor moves to another stack or frame.
fn stays_in_its_frame(instruction: &Instruction, rules: &[Rule]) -> bool {
    let Some((base, top)) = Rule::at(rules, instruction.ip()).and_then(|rule| rule.top) else { return false };
    let register = if base == Base::StackPointer { Register::RSP } else { Register::RBP };
    let is_at_top = Some((base, top)) == AT_TOP;
    let below_top = i64::from(top).wrapping_sub(instruction.memory_displacement64().cast_signed());
    let reads_frame = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_base() == register
        // The saved frame pointer leads to the caller's return address.
        && (below_top == 8 || below_top == 16 && base == Base::FramePointer);
    let copies_frame_pointer = base == Base::FramePointer
        && instruction.op0_register() != Register::RSP
        && (1..instruction.op_count()).any(|operand| instruction.op_register(operand) == Register::RBP);
    match instruction.mnemonic() {
        Mnemonic::Ret => is_at_top,
        Mnemonic::Pop if is_at_top => false,
        _ => !reads_frame && !copies_frame_pointer && !loads_stack_pointer(instruction),
    }
}
