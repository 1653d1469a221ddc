//! Decodes a whole function: its instructions, the cold parts that the compiler has moved elsewhere, and its tail
//! calls.

use super::linking::{destination, linked_callee};
use crate::{
    arch::{
        FlowControl, Instruction, Reference, can_be_probed, decode_function, falls_through, has_no_frame, is_call,
        is_emulated, is_padding, is_table, is_transparent, reference_in, slot_of, stack_change,
    },
    elf::{AT_TOP, Base, Image, Rule},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Why a function cannot be probed safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unprobeable {
    #[error("its code cannot be told from data")]
    Undecodable,
    #[error("it is not entered by a call")]
    NotCalled,
    #[error("it starts with a loop, so calls cannot be told from iterations")]
    StartsWithLoop,
    #[error("it leaves by a jump that cannot be followed")]
    JumpsAway,
    #[error("the kernel cannot probe its instructions")]
    Refused,
    #[error("the loader picks one of its variants, which have names of their own")]
    Resolver,
    #[error("it does not follow the calling convention of Go 1.17 and later")]
    ForeignGo,
}

/// What the file's symbols and notes say about the code around a function.
#[derive(Default)]
pub struct CodeContext {
    /// The start of each function.
    pub starts: FxHashSet<u64>,
    pub cold_parts: FxHashSet<u64>,
    pub usdt_probes: FxHashSet<u64>,
    /// The range of Go code; empty unless the file is a Go program.
    pub go: Range<u64>,
}

/// An instruction to put a probe on. Before it runs, the stack pointer that the function was entered with lies `words`
/// words above the `base` register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbePoint {
    pub address: u64,
    pub base: Base,
    pub words: u8,
    /// The kernel cannot emulate the instruction, and single-steps it after the probe.
    pub is_stepped: bool,
}

pub struct Body {
    pub(super) entry: u64,
    /// Sorted by address, as `rules` are.
    pub(super) code: Vec<Instruction>,
    /// Empty if the file has no unwind tables.
    pub(super) rules: Vec<Rule>,
    /// The branches within the function, by their target.
    pub(super) branches: FxHashMap<u64, Vec<Instruction>>,
    /// The jumps that leave the function, each with its destination if that is in this file.
    pub(super) tail_calls: Vec<(Instruction, Option<u64>)>,
    /// The function has jump tables, so some of its branches have unknown targets.
    pub(super) has_tables: bool,
    pub is_go: bool,
    /// The function may continue in another function, which then has the same return address.
    pub jumps: bool,
}

impl Body {
    /// Decodes the function at `entry`. Its `size` is used only if the unwind tables do not cover it.
    pub fn of(image: &Image<'_>, entry: u64, size: u64, neighbours: &CodeContext) -> Result<Self, Unprobeable> {
        let (code, rules, branches, tail_calls) = Default::default();
        let is_go = neighbours.go.contains(&entry);
        let mut body = Self { entry, code, rules, branches, tail_calls, has_tables: false, is_go, jumps: false };
        let end = image.function_around(entry).map_or(entry.saturating_add(size), |function| function.end);
        let (mut parts, mut next) = (vec![Range { start: entry, end }], 0);
        while let Some(part) = parts.get(next).cloned() {
            body.add_part(image, part, &mut parts, neighbours)?;
            next += 1;
        }
        body.jumps = parts.len() > 1 || !body.tail_calls.is_empty();
        body.code.sort_by_key(Instruction::ip);
        body.code.dedup_by_key(|instruction| instruction.ip());
        body.rules.sort_by_key(|rule| rule.code.start);
        body.check().map(|()| body)
    }

    fn add_part(
        &mut self,
        image: &Image<'_>,
        part: Range<u64>,
        parts: &mut Vec<Range<u64>>,
        neighbours: &CodeContext,
    ) -> Result<(), Unprobeable> {
        let code = decode_function(image, part.clone()).filter(|_| image.code().contains(&part.start));
        let code = code.ok_or(Unprobeable::Undecodable)?;
        let rules = image.rules(part.start).unwrap_or_default();
        for (at, jump) in code.iter().enumerate() {
            let is_at_top =
                Rule::at(&rules, jump.ip()).map(|rule| rule.top == AT_TOP || has_no_frame(image, &code[..=at], &part));
            match jump.flow_control() {
                FlowControl::IndirectBranch
                    if is_at_top == Some(false) || is_table(image, &code, at, &part, self.is_go) =>
                {
                    self.has_tables = true;
                }
                FlowControl::IndirectBranch if is_at_top.is_some() || self.is_go || slot_of(jump).is_some() => {
                    self.tail_calls.push((*jump, None));
                }
                FlowControl::IndirectBranch => return Err(Unprobeable::JumpsAway),
                // clang points branches that can never be taken at the function's end.
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if is_at_top == Some(false)
                        && jump.near_branch_target() == part.end
                        && !neighbours.cold_parts.contains(&part.end) => {}
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    let target = jump.near_branch_target();
                    let is_own = destination(image, jump) == Some(target) || part.contains(&target);
                    // A conditional jump may run far more often than it is taken. Treating its target as a part of this
                    // function puts the probes there instead.
                    let is_part = |other: &Range<u64>| {
                        is_at_top == Some(false)
                            || other.start != target
                            || neighbours.cold_parts.contains(&target)
                            || jump.flow_control() == FlowControl::ConditionalBranch
                    };
                    let starts_again = target == self.entry && part.start != self.entry;
                    let other = image.function_around(target).filter(|other| is_own && !starts_again && is_part(other));
                    if part.contains(&target) || other.is_some() {
                        self.branches.entry(target).or_default().push(*jump);
                        parts.extend(other.filter(|_| !parts.iter().any(|part| part.contains(&target))));
                    } else if is_at_top.unwrap_or(neighbours.starts.contains(&target) || !is_own) {
                        // A call through the PLT or the GOT may be bound to another file.
                        self.tail_calls.push((*jump, Some(target).filter(|_| linked_callee(image, jump).is_none())));
                    } else {
                        return Err(Unprobeable::JumpsAway);
                    }
                }
                _ => {}
            }
        }
        self.code.extend(code);
        self.rules.extend(rules);
        Ok(())
    }

    /// Makes sure that the decoding is right. A probe on data, or in the middle of an instruction, would corrupt the
    /// program.
    fn check(&self) -> Result<(), Unprobeable> {
        if Rule::at(&self.rules, self.entry).is_some_and(|rule| rule.top != AT_TOP) {
            return Err(Unprobeable::NotCalled);
        }
        let mut is_reached = true;
        let all_are_reached = self.code.iter().all(|instruction| {
            is_reached |= self.branches.contains_key(&instruction.ip());
            let is_explained = is_reached || is_padding(instruction);
            is_reached &= falls_through(instruction);
            is_explained
        });
        let is_known_code = self.is_go || !self.rules.is_empty() || all_are_reached;
        let is_aligned = self.branches.keys().all(|&target| self.index(target).is_some());
        if is_known_code && is_aligned && !self.contains_data() { Ok(()) } else { Err(Unprobeable::Undecodable) }
    }

    /// Whether the code refers to data among its own instructions, as inline asm may. Taking the address of a
    /// label is the only such reference that is harmless.
    fn contains_data(&self) -> bool {
        self.code.iter().filter_map(reference_in).any(|Reference { address, is_accessed }| {
            let around = self.code[..self.code.partition_point(|next| next.ip() <= address)].last();
            let is_label = |at: &Instruction| {
                let follows_call = || self.index(address).and_then(|nth| self.code[..nth].last()).is_some_and(is_call);
                at.ip() == address
                    && (address == self.entry
                        || self.has_tables
                        || self.branches.contains_key(&address)
                        || self.is_go && follows_call())
            };
            around.is_some_and(|at| address < at.next_ip() && (is_accessed || !is_label(at)))
        })
    }

    pub(super) fn index(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, Instruction::ip).ok()
    }

    pub(super) fn top_at(&self, instruction: &Instruction) -> Option<(Base, u32)> {
        Rule::at(&self.rules, instruction.ip())?.top
    }

    pub(super) fn is_transparent(&self, instruction: &Instruction) -> bool {
        is_transparent(instruction, self.top_at(instruction).is_some_and(|(base, _)| base == Base::FramePointer))
    }
}

impl ProbePoint {
    /// `None` if the instruction cannot be probed, or the cookie could not express where the return address is.
    pub(super) fn new(instruction: &Instruction, (base, bytes): (Base, i64)) -> Option<Self> {
        let words = (bytes / 8).try_into().ok().filter(|_| bytes % 8 == 0 && can_be_probed(instruction))?;
        Some(Self { address: instruction.ip(), base, words, is_stepped: !is_emulated(instruction) })
    }

    pub(super) fn at_top(instruction: &Instruction) -> Option<Self> {
        Self::new(instruction, (Base::StackPointer, 0))
    }

    /// The point for a return. If the kernel refuses that instruction, it is the one `before`, which the caller knows
    /// to be the only way there.
    pub(super) fn for_return(ret: &Instruction, before: Option<&Instruction>) -> Option<Self> {
        Self::at_top(ret).or_else(|| {
            let before = before.filter(|it| it.next_ip() == ret.ip() && it.flow_control() == FlowControl::Next)?;
            Self::new(before, (Base::StackPointer, stack_change(before)?))
        })
    }
}
