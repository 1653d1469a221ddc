//! Proves that a return probe is safe on a function. A return probe replaces the return address while the function
//! runs.
//!
//! It is safe if the function is closed: everything that it can call is known, and none of that unwinds, switches
//! stacks, reads a return address or recurses. Recursion matters because the kernel allows a thread only 64 pending
//! return probes.

use super::{
    body::{Body, CodeContext},
    linking::{destination, linked_callee},
};
use crate::{
    arch::{Instruction, is_call, stays_in_its_frame},
    elf::{Image, Rule},
};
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
        let stays =
            |next: &Instruction| Rule::at(&body.rules, next.ip()).is_some_and(|rule| stays_in_its_frame(next, rule));
        body.code.iter().all(stays).then_some(())?;
        let mut deepest = 0;
        for call in body.code.iter().filter(|next| is_call(next)).chain(body.tail_calls.iter().map(|(jump, _)| jump)) {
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
