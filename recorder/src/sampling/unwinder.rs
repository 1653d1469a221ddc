//! Walks a thread's stack by the unwind tables, so that it needs no frame pointers.

use super::{
    address_space::{AddressSpace, Code},
    modules::{Module, Modules},
    return_probes::{Replaced, SavedReturns},
    snapshot::Snapshot,
};
use crate::{
    arch::{
        FRAME_POINTER, INSTRUCTION_POINTER as IP, IS_FRAME_RECORD_AT_TOP, LINK_REGISTER, PROBE_PAGE_DEPTHS,
        STACK_POINTER as SP, base_for, caller_by_frame_pointer, frame_pointer_for, restore_after_hook,
        return_address_slot,
    },
    process::Memory,
};
use parking_lot::Mutex;
use rtrace_binary::{
    code::{ADDRESS_MASK, Callee, callee_before, caller_rule, least_frame_bytes},
    elf::{CallerRule, KnownRegisters},
};
use rtrace_interpreters::{JavaStack, Registers};
use rustc_hash::FxHashMap;
use std::{rc::Rc, sync::Arc};

const MAX_STEPS: usize = 4096;
const MAX_FRAMES: usize = 256;
const MAX_CACHED_RULES: usize = 1 << 18;
const WORD: usize = size_of::<u64>();
/// Live memory is read in aligned blocks of this size, which never span pages.
const BLOCK_BYTES: usize = 4096;
/// How far above the expected place a return address is searched for. Beyond `NEAR_BYTES` only a direct call of the
/// function is believed, since local variables may have stale return addresses in them.
const SEARCH_BYTES: u64 = 128 << 10;
const NEAR_BYTES: u64 = 256;

pub enum Frame {
    /// `address` is a link-time address inside an instruction. `function` is 0 if the unwind tables lack it.
    Code {
        module: Arc<Module>,
        bias: u64,
        address: u64,
        function: u64,
    },
    Anonymous,
    /// The thread is executing a probe.
    Probe,
}

#[derive(Default)]
pub struct Walk {
    /// Innermost first. A function that calls itself appears once.
    pub frames: Vec<Frame>,
    /// The Java frames around those, innermost first.
    pub java: Vec<rtrace_interpreters::Frame>,
    /// The walk has reached the thread's first frame, or an interpreter.
    pub is_complete: bool,
    /// How much of the stack the walk has needed.
    pub stack_bytes: u64,
    /// The snapshot was too old for looking up a replaced return address.
    pub was_late: bool,
}

/// The thread to unwind.
pub struct Target<'a> {
    pub tid: u32,
    pub space: &'a mut AddressSpace,
    pub memory: &'a Memory,
    /// End the walk at the first frame of Python or R, whose own stack says more, and with the frames of Java.
    pub ends_at_interpreter: bool,
}

/// The words of a stack: from the snapshot, and beyond it from the live process.
struct StackWords<'a> {
    start: u64,
    copy: &'a [u8],
    memory: &'a Memory,
    block: Option<(u64, Vec<u8>)>,
}

impl StackWords<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = |bytes: &[u8], at: u64| Some(u64::from_ne_bytes(*bytes.get(at as usize..)?.first_chunk()?));
        word(self.copy, address.wrapping_sub(self.start)).or_else(|| {
            let start = address - address % BLOCK_BYTES as u64;
            if self.block.as_ref().is_none_or(|&(known, _)| known != start) {
                self.block = Some((start, self.memory.bytes(start, BLOCK_BYTES).unwrap_or_default()));
            }
            word(&self.block.as_ref()?.1, address - start)
        })
    }

    fn is_live(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) >= self.copy.len() as u64
    }
}

pub struct Unwinder<'a> {
    modules: &'a Mutex<Modules>,
    saved_returns: Option<&'a SavedReturns>,
    /// These are keyed by module and link-time address.
    rules: FxHashMap<(u32, u64), Option<Rc<CallerRule>>>,
    callees: FxHashMap<(u32, u64), Option<Callee>>,
    frame_sizes: FxHashMap<(u32, u64), u64>,
}

impl<'a> Unwinder<'a> {
    pub fn new(modules: &'a Mutex<Modules>, saved_returns: Option<&'a SavedReturns>) -> Self {
        let (rules, callees, frame_sizes) = Default::default();
        Self { modules, saved_returns, rules, callees, frame_sizes }
    }

    pub fn walk(&mut self, target: &mut Target<'_>, snapshot: &Snapshot<'_>) -> Walk {
        let (mut walk, start) = (Walk::default(), snapshot.registers[SP].unwrap_or(0));
        let words = &mut StackWords { start, copy: snapshot.stack, memory: target.memory, block: None };
        walk.is_complete = self.follow(target, snapshot, words, &mut walk).is_some();
        walk
    }

    /// Returns `None` if it cannot go on.
    fn follow(
        &mut self,
        target: &mut Target<'_>,
        snapshot: &Snapshot<'_>,
        words: &mut StackWords<'_>,
        walk: &mut Walk,
    ) -> Option<()> {
        let (mut registers, mut is_return_address) = (snapshot.registers, false);
        // After a step by the frame pointer, the stack pointer may be too low.
        let mut is_guessed = false;
        for _ in 0..MAX_STEPS {
            // A return address may lie just beyond its function, and belongs to the next source line.
            let (at, sp) = (registers[IP]?.wrapping_sub(is_return_address.into()), registers[SP]?);
            let (is_in_call, was_guessed) = (is_return_address, std::mem::take(&mut is_guessed));
            target.space.prepare_for(registers[IP]?);
            let caller = match target.space.code_at(registers[IP]?, self.modules)? {
                Code::ProbePage => {
                    walk.frames.extend(walk.frames.is_empty().then_some(Frame::Probe));
                    let depths = if is_return_address { &[0] } else { PROBE_PAGE_DEPTHS };
                    let mut tops = depths.iter().map(|depth| sp + depth);
                    let replaced = tops.find_map(|top| Some((top, self.replaced(target, top, snapshot, walk)?)));
                    // A single step is of a function's first instruction, or of one just after a call.
                    let stepped = LINK_REGISTER.and_then(|link| Some((sp, registers[link].take()? & ADDRESS_MASK)));
                    let stepped = stepped.filter(|&(_, address)| self.callee_before(target.space, address).is_some());
                    let (top, address) = replaced.or(stepped)?;
                    (registers[IP], registers[SP], is_return_address) = (Some(address), Some(top), true);
                    is_guessed = replaced.is_none();
                    continue;
                }
                Code::Anonymous => {
                    let original = target.space.areas.original_instruction(target.memory, at);
                    if target.space.is_tracer(at) {
                        walk.frames.extend(walk.frames.is_empty().then_some(Frame::Probe));
                        let (original, depth) = original?;
                        (registers[IP], registers[SP], is_return_address) = (Some(original), Some(sp + depth), false);
                        restore_after_hook(&mut registers, depth, |address| words.read(address));
                        continue;
                    }
                    let start = Registers {
                        instruction: registers[IP]?,
                        stack: sp,
                        frame: registers[FRAME_POINTER],
                        link: LINK_REGISTER.and_then(|link| registers[link]),
                        is_return_address,
                    };
                    let jvm =
                        target.ends_at_interpreter.then(|| target.space.jvm(target.memory, self.modules)).flatten();
                    let java = jvm.and_then(|jvm| jvm.stack(target.memory, start, &mut |address| words.read(address)));
                    if let Some(JavaStack { frames, is_complete, end }) = java.filter(|java| !java.frames.is_empty()) {
                        (walk.java, walk.stack_bytes) = (frames, walk.stack_bytes + end.saturating_sub(sp));
                        return is_complete.then_some(());
                    }
                    let is_new = !matches!(walk.frames.last(), Some(Frame::Anonymous));
                    walk.frames.extend(is_new.then_some(Frame::Anonymous));
                    (is_return_address, is_guessed) = (true, !IS_FRAME_RECORD_AT_TOP);
                    caller_by_frame_pointer(&registers, |address| words.read(address))?
                }
                &Code::Module(ref module, bias) => {
                    let (address, rule) = (at.wrapping_sub(bias), self.rule(module, at.wrapping_sub(bias)));
                    if is_return_address {
                        self.add_tail_caller(target.space, (module, bias), registers[IP]?, walk);
                    }
                    walk.add(module, bias, address, rule.as_ref().map_or(0, |rule| rule.function))?;
                    let is_interpreter = target.ends_at_interpreter && matches!(module.interpreter, Ok(Some(_)));
                    if is_interpreter || rule.as_ref().is_some_and(|rule| rule.is_outermost()) {
                        return Some(());
                    }
                    is_return_address = rule.as_ref().is_none_or(|rule| !rule.is_signal_frame);
                    let lacks_link =
                        rule.as_ref().is_some_and(|rule| rule.link().is_some_and(|link| registers[link].is_none()));
                    is_guessed = !IS_FRAME_RECORD_AT_TOP && (rule.is_none() || lacks_link);
                    match rule {
                        Some(_) if lacks_link => self.search_frame_record(target.space, sp, words)?,
                        Some(rule) => {
                            let exact = registers[FRAME_POINTER]
                                .filter(|_| was_guessed)
                                .and_then(|it| rule.stack_pointer_for(it));
                            registers[SP] = exact.or(registers[SP]);
                            self.step(target.space, (module, bias), &rule, registers, words, walk)?
                        }
                        // Go and hand-written code may have no unwind tables. A wrong frame pointer leads to no call.
                        None => caller_by_frame_pointer(&registers, |address| words.read(address))
                            .filter(|caller| self.callee_before(target.space, caller[IP].unwrap_or(0)).is_some())?,
                    }
                }
            };
            if caller[IP] == Some(0) {
                return Some(());
            }
            registers = Some(caller).filter(|caller| caller[SP] > Some(sp) || !is_return_address || !is_in_call)?;
        }
        None
    }

    /// A function that has ended in a jump to another has no frame. The call before `return_address` still names it.
    fn add_tail_caller(
        &mut self,
        space: &AddressSpace,
        (module, bias): (&Arc<Module>, u64),
        return_address: u64,
        walk: &mut Walk,
    ) {
        if let Some(&Frame::Code { bias: inner_bias, function: inner @ 1.., .. }) = walk.frames.last()
            && let Some(Callee::At(callee)) = self.callee_before(space, return_address)
            && callee != inner.wrapping_add(inner_bias)
        {
            walk.add(module, bias, callee.wrapping_sub(bias), callee.wrapping_sub(bias));
        }
    }

    fn step(
        &mut self,
        space: &AddressSpace,
        (module, bias): (&Module, u64),
        rule: &CallerRule,
        mut registers: KnownRegisters,
        words: &mut StackWords<'_>,
        walk: &mut Walk,
    ) -> Option<KnownRegisters> {
        let (function, sp) = (rule.function.wrapping_add(bias), registers[SP]?);
        let caller = match rule.caller(&registers, &mut |address| words.read(address)) {
            Some(caller) => caller,
            // Of a blocked thread only the stack pointer is known, until a frame turns up that has saved the others.
            None if registers.get(rule.base().map_or(FRAME_POINTER, |(base, _)| base))?.is_none() => {
                let least = sp + self.least_frame_bytes(module, rule.function);
                let slot = self.search_return_address(space, function, least, words)?;
                let (base, value) = match rule.base() {
                    Some((base, offset)) => (base, base_for(slot, offset)?),
                    None => (FRAME_POINTER, frame_pointer_for(slot)),
                };
                registers[base] = Some(value);
                rule.caller(&registers, &mut |address| words.read(address))?
            }
            None => return None,
        };
        // What lies beyond the snapshot is read later, when the function may have returned.
        let is_crossing = !words.is_live(sp) && words.is_live(return_address_slot(caller[SP]?));
        // A signal handler may have a stack of its own, anywhere.
        walk.stack_bytes += if rule.is_signal_frame { 0 } else { caller[SP]?.saturating_sub(sp) };
        let is_valid = !is_crossing
            || rule.is_signal_frame
            || matches!(space.code_at(caller[IP]?, self.modules), Some(Code::ProbePage | Code::Anonymous))
            || self.callee_before(space, caller[IP]?).is_some();
        is_valid.then_some(caller)
    }

    fn least_frame_bytes(&mut self, module: &Module, function: u64) -> u64 {
        let measure = || module.with(|image| Some(least_frame_bytes(image, function))).unwrap_or(0);
        *self.frame_sizes.entry((module.id, function)).or_insert_with(measure)
    }

    /// A blocked thread may be in a function that keeps its return address in a register, which cannot be read. The
    /// frame record of that function's caller leads to the next caller, whose call then names the one in between.
    fn search_frame_record(
        &mut self,
        space: &AddressSpace,
        sp: u64,
        words: &mut StackWords<'_>,
    ) -> Option<KnownRegisters> {
        (sp..sp + BLOCK_BYTES as u64).step_by(WORD).find_map(|record| {
            let mut own: KnownRegisters = [None; _];
            (own[SP], own[FRAME_POINTER]) = (Some(sp), Some(record));
            let caller = caller_by_frame_pointer(&own, |address| words.read(address))?;
            caller[FRAME_POINTER].filter(|&outer| outer > record && outer % WORD as u64 == 0)?;
            let (address, distance) = (caller[IP]?, record - sp + WORD as u64);
            let is_it = match (space.code_at(address, self.modules)?, self.callee_before(space, address)) {
                (_, Some(Callee::At(_))) if record == sp => true,
                (Code::Module(module, bias), Some(Callee::At(callee))) => {
                    self.least_frame_bytes(module, callee.wrapping_sub(*bias)) == distance
                }
                (Code::ProbePage, _) | (_, Some(Callee::Unknown)) => distance <= NEAR_BYTES,
                _ => false,
            };
            is_it.then_some(caller)
        })
    }

    /// Returns the stack address of the return address of `function`, which is `least` or above.
    fn search_return_address(
        &mut self,
        space: &AddressSpace,
        function: u64,
        least: u64,
        words: &mut StackWords<'_>,
    ) -> Option<u64> {
        for slot in (least..least + SEARCH_BYTES).step_by(WORD) {
            let (word, is_near) = (words.read(slot)? & ADDRESS_MASK, slot - least < NEAR_BYTES);
            let is_it = match self.callee_before(space, word) {
                Some(Callee::At(target)) => target == function || slot == least,
                Some(Callee::Unknown) => is_near,
                None => is_near && matches!(space.code_at(word, self.modules), Some(Code::ProbePage)),
            };
            if is_it {
                return Some(slot);
            }
        }
        None
    }

    /// The address that a return probe has replaced in the frame that ends at `top`.
    fn replaced(&mut self, target: &Target<'_>, top: u64, snapshot: &Snapshot<'_>, walk: &mut Walk) -> Option<u64> {
        let others = match self.saved_returns?.find(target.tid, return_address_slot(top), snapshot.time) {
            Replaced::Address(address) => return self.callee_before(target.space, address).map(|_| address),
            Replaced::Overwritten(others) => others,
        };
        walk.was_late |= !others.is_empty();
        // If all the later calls at this depth came from one function, this one did too.
        let mut functions = others.iter().map(|&address| match target.space.code_at(address, self.modules)? {
            Code::Module(module, bias) => Some(self.rule(module, address.wrapping_sub(*bias + 1))?.function),
            _ => None,
        });
        let first = functions.next()??;
        functions.all(|other| other == Some(first)).then(|| others[0])
    }

    fn rule(&mut self, module: &Module, address: u64) -> Option<Rc<CallerRule>> {
        if self.rules.len() >= MAX_CACHED_RULES {
            self.rules.clear();
        }
        let read = || module.with(|image| caller_rule(image, address)).map(Rc::new);
        self.rules.entry((module.id, address)).or_insert_with(read).clone()
    }

    /// The callee's address is a run-time address. `None` if `address` is no return address.
    fn callee_before(&mut self, space: &AddressSpace, address: u64) -> Option<Callee> {
        let &Code::Module(ref module, bias) = space.code_at(address, self.modules)? else { return None };
        let linked = address.wrapping_sub(bias);
        let read = || module.with(|image| callee_before(image, linked));
        match (*self.callees.entry((module.id, linked)).or_insert_with(read))? {
            Callee::At(target) => Some(Callee::At(target.wrapping_add(bias))),
            Callee::Unknown => Some(Callee::Unknown),
        }
    }
}

impl Walk {
    /// Returns `None` if the stack has too many frames.
    fn add(&mut self, module: &Arc<Module>, bias: u64, address: u64, function: u64) -> Option<()> {
        let is_recursive = matches!(self.frames.last(), Some(Frame::Code { module: inner, function: same, .. })
            if inner.id == module.id && *same == function && function != 0);
        if !is_recursive {
            self.frames.push(Frame::Code { module: module.clone(), bias, address, function });
        }
        (self.frames.len() < MAX_FRAMES).then_some(())
    }
}
