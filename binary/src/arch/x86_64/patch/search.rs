//! Chooses the window for an instruction that is to get a hook.

use super::{
    super::{
        instructions::{falls_through, is_call, is_padding},
        stack::stack_change,
    },
    targets::{Targets, address_in},
    window::{JUMP_BYTES, MAX_CALL_BYTES, SHORT_JUMP_BYTES, Window, overlap},
};
use crate::abi::BREAKPOINT;
use iced_x86::{FlowControl, Instruction, MemorySize, Mnemonic, OpKind, Register};
use std::ops::Range;

/// How far a short jump reaches from its end.
const SHORT_REACH: u64 = 127;
/// No window grows beyond this.
const MAX_WINDOW_BYTES: u64 = 64;

/// One function's instructions, and what has been done to them.
pub(super) struct Layout<'a> {
    pub targets: &'a Targets,
    /// With the padding up to the next function.
    pub code: Vec<Instruction>,
    /// Bytes that must stay as they are, such as another tracer's breakpoints.
    pub reserved: Vec<Range<u64>>,
    pub windows: Vec<Window>,
    /// A thread that is moved into a window's trampoline would lack the window's call on its shadow stack.
    pub has_shadow_stack: bool,
    /// The functions in which jumps may lead to any instruction, or some of those may be data. A window there has only
    /// one instruction.
    opaque: Vec<Range<u64>>,
    /// Where the functions end, and their padding starts.
    ends: Vec<u64>,
}

fn can_be_copied(instruction: &Instruction) -> bool {
    let is_plain = match instruction.flow_control() {
        FlowControl::Next => true,
        FlowControl::Return => instruction.mnemonic() == Mnemonic::Ret,
        FlowControl::IndirectBranch => instruction.is_jmp_near_indirect(),
        _ => instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near(),
    };
    is_plain && instruction.memory_base() != Register::EIP
}

/// A handler for a fault may look at the address of the instruction. And Linux may one day demand an `endbr64` at the
/// target of an indirect call.
fn should_stay(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Endbr64
        || !matches!(instruction.memory_base(), Register::None | Register::RSP | Register::RIP)
            && instruction.memory_size() != MemorySize::Unknown
            && !is_padding(instruction)
}

/// Whether the jump at the end of `code` goes to a sum other than a table's address plus one of its entries.
fn is_computed_jump(code: &[Instruction]) -> bool {
    let Some((jump, before)) = code.split_last() else { return false };
    if jump.flow_control() != FlowControl::IndirectBranch || jump.op0_kind() != OpKind::Register {
        return false;
    }
    let recent = || before.iter().rev().take(16);
    let sum = recent().find(|other| other.op0_register().full_register() == jump.op0_register());
    sum.filter(|sum| matches!(sum.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea)).is_some_and(|sum| {
        let terms = [sum.op0_register(), sum.op1_register(), sum.memory_base(), sum.memory_index()];
        !recent().any(|load| load.mnemonic() == Mnemonic::Movsxd && terms.contains(&load.memory_base()))
    })
}

impl<'a> Layout<'a> {
    pub fn new(targets: &'a Targets) -> Self {
        let (code, reserved, windows, opaque, ends) = Default::default();
        Self { targets, code, reserved, windows, has_shadow_stack: false, opaque, ends }
    }

    /// Appends a function's instructions, with its padding.
    pub fn add_function(&mut self, code: Vec<Instruction>, function: &Range<u64>) {
        let is_inside = |address: u64| function.contains(&address);
        let has_data = code.iter().any(|user| {
            user.mnemonic() != Mnemonic::Lea
                && user.is_ip_rel_memory_operand()
                && is_inside(user.ip_rel_memory_address())
        });
        let has_label = code.iter().filter_map(address_in).any(is_inside);
        let is_opaque = has_data || has_label && (1..=code.len()).any(|end| is_computed_jump(&code[..end]));
        self.opaque.extend(code.last().filter(|_| is_opaque).map(|last| function.start..last.next_ip()));
        self.code.extend(code);
        self.ends.push(function.end);
    }

    fn is_opaque(&self, nth: usize) -> bool {
        self.opaque.iter().any(|function| function.contains(&self.code[nth].ip()))
    }

    pub fn index(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, Instruction::ip).ok()
    }

    pub fn instructions_in(&self, bytes: &Range<u64>) -> &[Instruction] {
        let [start, end] = [bytes.start, bytes.end].map(|at| self.code.partition_point(|next| next.ip() < at));
        &self.code[start..end]
    }

    pub fn window_around(&self, address: u64) -> Option<usize> {
        self.windows.iter().position(|window| window.code.contains(&address))
    }

    fn bytes_of(&self, nth: usize) -> Range<u64> {
        self.code[nth].ip()..self.code[nth].next_ip()
    }

    fn has_relay_in(&self, bytes: &Range<u64>) -> bool {
        self.windows.iter().filter_map(Window::relay_bytes).any(|relay| overlap(&relay, bytes))
    }

    fn is_free(&self, bytes: &Range<u64>) -> bool {
        let mut used = self.reserved.iter().chain(self.windows.iter().map(|window| &window.code));
        !used.any(|used| overlap(used, bytes)) && !self.has_relay_in(bytes)
    }

    /// Whether the instruction is padding that never runs.
    fn is_dead(&self, nth: usize) -> bool {
        let is_unused = |next: &&Instruction| is_padding(next) && !self.targets.contains(next.ip());
        let run = self.code[..=nth].iter().rev().take_while(is_unused).count();
        // A `ud2` or an `int3` does not fall through, but a signal handler may continue after it.
        let never_returns = |last: &Instruction| is_call(last) && self.ends.contains(&last.next_ip());
        let ends_flow = |last: &Instruction| !falls_through(last) && can_be_copied(last) || never_returns(last);
        !self.is_opaque(nth) && run > 0 && self.code[..=nth - run.min(nth)].last().is_some_and(ends_flow) && run <= nth
    }

    /// Whether the instruction may be in a window with the one before it.
    fn joins_previous(&self, nth: usize) -> bool {
        let (Some(here), Some(before)) = (self.code.get(nth), self.code[..nth].last()) else { return false };
        let follows = falls_through(before) && can_be_copied(before) && can_be_copied(here) && !self.is_dead(nth - 1);
        !self.is_opaque(nth) && !self.targets.contains(here.ip()) && (follows || self.is_dead(nth))
    }

    /// The shortest free window from the `first` instruction that has the `nth`, and at least `bytes`.
    fn span(&self, first: usize, nth: usize, bytes: u64) -> Option<Range<u64>> {
        let start = self.code[first].ip();
        let mut reachable = (first..self.code.len()).take_while(|&at| at == first || self.joins_previous(at));
        let last = reachable.find(|&at| at >= nth && self.code[at].next_ip() >= start + bytes)?;
        let span = start..self.code[last].next_ip();
        let is_live = !self.is_dead(first) && (can_be_copied(&self.code[first]) || first == last);
        (is_live && self.is_free(&span)).then_some(span)
    }

    fn best_span(&self, nth: usize, bytes: u64) -> Option<Range<u64>> {
        let spans = (nth.saturating_sub(bytes as usize - 1)..=nth).filter_map(|first| self.span(first, nth, bytes));
        spans.min_by_key(|span| {
            let code = self.instructions_in(span);
            (code.iter().filter(|next| should_stay(next)).count(), code.len())
        })
    }

    /// Makes a window around the `nth` instruction that has room for a long jump. Returns the window's index.
    pub fn add_long_window(&mut self, nth: usize) -> Option<usize> {
        let span = can_be_copied(&self.code[nth]).then(|| self.best_span(nth, JUMP_BYTES)).flatten();
        let window = span.map(|span| Window::new(span, None)).or_else(|| self.call_window(nth));
        let Some(window) = window else { return self.extend_to(nth) };
        self.windows.push(window);
        Some(self.windows.len() - 1)
    }

    /// A window from the `nth` instruction, or from just before it, to the end of the next call.
    fn call_window(&self, nth: usize) -> Option<Window> {
        let is_plain = |at: usize| can_be_copied(&self.code[at]) && self.code[at].flow_control() == FlowControl::Next;
        let follows = |at: usize| is_plain(at - 1) && !self.targets.contains(self.code[at].ip()) && !self.is_opaque(at);
        let last =
            (nth..self.code.len()).take_while(|&at| at == nth || follows(at)).find(|&at| is_call(&self.code[at]))?;
        let mut firsts = (0..=nth).rev().take_while(|&at| at == nth || follows(at + 1));
        let first = firsts.find(|&at| self.code[last].next_ip() - self.code[at].ip() >= JUMP_BYTES)?;
        let (code, span) = (&self.code[first..last], self.code[first].ip()..self.code[last].next_ip());
        // The call now comes first, and overwrites the word below the stack pointer. Code that has yet to make room
        // for its frame may have stored something there, unless it has only just been entered.
        let entry =
            self.code[..first].last().filter(|it| it.mnemonic() == Mnemonic::Endbr64).unwrap_or(&self.code[first]);
        let is_at_start = self.targets.is_function_start(entry.ip());
        let keeps_stack = code.iter().all(|next| stack_change(next) == Some(0) || next.mnemonic() == Mnemonic::Push);
        let is_safe = (keeps_stack || is_at_start) && (first == last || !self.has_shadow_stack);
        let can_jump = !matches!(self.code[last].memory_base(), Register::RSP | Register::EIP);
        (is_safe && can_jump && span.end - span.start <= MAX_CALL_BYTES && self.is_free(&span) && !self.is_dead(first))
            .then(|| Window { ends_in_call: true, ..Window::new(span, None) })
    }

    /// Lets a new window just before the `nth` instruction grow to include it.
    fn extend_to(&mut self, nth: usize) -> Option<usize> {
        let end = self.code[nth].next_ip();
        let mut joined = (1..=nth).rev().take_while(|&at| self.joins_previous(at) && self.is_free(&self.bytes_of(at)));
        let at = joined.find_map(|at| self.window_around(self.code[at - 1].ip()))?;
        let window = &mut self.windows[at];
        (!window.is_in_place && end - window.code.start <= MAX_WINDOW_BYTES).then(|| window.code.end = end)?;
        Some(at)
    }

    /// Makes a window around the `nth` instruction that has room only for a short jump. Returns the window's index.
    pub fn add_short_window(&mut self, nth: usize) -> Option<usize> {
        let span = can_be_copied(&self.code[nth]).then(|| self.best_span(nth, SHORT_JUMP_BYTES))??;
        let after = span.start + SHORT_JUMP_BYTES;
        // If the jump's operand lies at an instruction, it must not be a breakpoint.
        let back = if self.index(span.start + 1).is_some() { (!BREAKPOINT).into() } else { SHORT_REACH };
        let reach = after.saturating_sub(back)..after + SHORT_REACH;
        self.reserved.push(span.clone());
        let relay = self
            .unused_bytes(&reach)
            .or_else(|| self.grow_for_bytes(&reach))
            .or_else(|| self.make_unused_bytes(&reach));
        self.reserved.pop();
        self.windows.push(Window::new(span, Some(relay?)));
        Some(self.windows.len() - 1)
    }

    /// Room for a long jump within `reach`: in padding, or in a window after that window's own jump.
    fn unused_bytes(&self, reach: &Range<u64>) -> Option<u64> {
        let is_padding = |byte: u64| {
            let nth = self.code.partition_point(|next| next.next_ip() <= byte);
            self.code.get(nth).is_some_and(|next| next.ip() <= byte) && self.is_dead(nth)
        };
        reach.clone().find(|&start| {
            let bytes = start..start + JUMP_BYTES;
            let has_it = |spare: Range<u64>| spare.start <= start && bytes.end <= spare.end;
            self.windows.iter().map(Window::spare).any(has_it) && !self.has_relay_in(&bytes)
                || bytes.clone().all(is_padding) && self.is_free(&bytes)
        })
    }

    /// Lets a new window take in further instructions, only to get their room.
    fn grow_for_bytes(&mut self, reach: &Range<u64>) -> Option<u64> {
        let grown = |window: &Window| {
            let relays = self.windows.iter().filter_map(Window::relay_bytes).filter(|it| overlap(it, &window.code));
            let relay = relays.map(|relay| relay.end).fold(window.spare().start, u64::max);
            let following = self.index(window.code.end)?..self.code.len();
            let mut free = following.take_while(|&at| self.joins_previous(at) && self.is_free(&self.bytes_of(at)));
            let end = self.code[free.find(|&at| self.code[at].next_ip() >= relay + JUMP_BYTES)?].next_ip();
            let fits = reach.contains(&relay) && end - window.code.start <= MAX_WINDOW_BYTES;
            (fits && !window.is_in_place).then_some((relay, end))
        };
        let (at, (relay, end)) = self.windows.iter().enumerate().find_map(|(at, window)| Some((at, grown(window)?)))?;
        self.windows[at].code.end = end;
        Some(relay)
    }

    /// Moves other instructions to a trampoline, only to get their room.
    fn make_unused_bytes(&mut self, reach: &Range<u64>) -> Option<u64> {
        let near = (0..self.code.len()).filter(|&nth| reach.contains(&(self.code[nth].ip() + JUMP_BYTES)));
        let movable = near.filter(|&nth| can_be_copied(&self.code[nth]) && !self.is_opaque(nth));
        let spans = movable.filter_map(|nth| self.span(nth, nth, 2 * JUMP_BYTES));
        let span =
            spans.min_by_key(|span| self.instructions_in(span).iter().filter(|next| should_stay(next)).count())?;
        self.windows.push(Window::new(span.clone(), None));
        Some(span.start + JUMP_BYTES)
    }
}
