//! Walks R's contexts while they begin and end.
//!
//! A context that has ended stays intact on the stack, and may seem to be called by whatever has replaced its caller.

use crate::{memory::Reader, stack::MAX_DEPTH};

const NEXT: u64 = 0;
const KIND: u64 = 8;
const PROMARGS: u64 = 0xe0;
const CALLFUN: u64 = 0xe8;
const SYSPARENT: u64 = 0xf0;
const CALL: u64 = 0xf8;
const CLOENV: u64 = 0x100;
const TOP_LEVEL: u32 = 0;
/// R's `CTXT_FUNCTION`, a bit in the kind of a context.
const FUNCTION: u32 = 4;
const MAX_KIND: u32 = 0xff;
/// The variables of R lie no further apart than this.
const MAX_DATA_BYTES: u64 = 16 << 20;

/// The context of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context {
    pub call: u64,
    pub function: u64,
    pub arguments: u64,
    /// The environment in which the call was made.
    parent: u64,
    environment: u64,
}

/// The calls, innermost first. `variable` is the address of `R_GlobalContext`, and `global` the global environment.
pub fn read_calls(reader: &mut Reader<'_>, variable: u64, global: u64) -> Option<Vec<Context>> {
    let mut calls = walk(reader, variable)?;
    // Each call has a new environment, so a call that was made in the next one's environment is certainly its callee.
    let is_certain = |&nth: &usize| match calls.get(nth + 1) {
        Some(caller) => calls[nth].parent == caller.environment && caller.environment != global,
        None => calls[nth].parent == global,
    };
    if (0..calls.len()).all(|nth| is_certain(&nth)) {
        return Some(calls);
    }
    // Promises and methods are called from elsewhere. They are believed if a second walk finds them again.
    reader.forget();
    let again = walk(reader, variable)?;
    let confirmed = calls.iter().rev().zip(again.iter().rev()).take_while(|(first, second)| first == second).count();
    let doubtful = (0..calls.len() - confirmed).rfind(|nth| !is_certain(nth));
    calls.drain(..doubtful.map_or(0, |nth| nth + 1));
    (!calls.is_empty()).then_some(calls)
}

fn walk(reader: &mut Reader<'_>, variable: u64) -> Option<Vec<Context>> {
    let mut calls = Vec::with_capacity(32);
    let mut address = reader.word(variable, 0)?;
    if address == 0 {
        return Some(calls);
    }
    for _ in 0..MAX_DEPTH {
        let context = reader.fields(address, CLOENV + 8)?;
        let kind = context.int(KIND).filter(|&kind| kind <= MAX_KIND)?;
        let parent = context.word(SYSPARENT)?;
        if kind & FUNCTION != 0 {
            calls.push(Context {
                call: context.word(CALL)?,
                function: context.word(CALLFUN)?,
                arguments: context.word(PROMARGS)?,
                parent,
                environment: context.word(CLOENV)?,
            });
        }
        let next = context.word(NEXT)?;
        if next == 0 {
            // The last context is the variable `R_Toplevel`, whose parent is set. Zeros on the stack are not.
            return (kind == TOP_LEVEL && parent != 0 && address.abs_diff(variable) < MAX_DATA_BYTES).then_some(calls);
        }
        address = next;
    }
    None
}
