//! Puts hooks into machine code, without a trap. One instruction is replaced by a branch to a *trampoline*, which calls a
//! handler, runs a copy of that instruction, and branches back.
//!
//! Every return address stays what it was: a call is replaced by a call. All addresses are as linked: that of a
//! trampoline is its address in the process minus the file's load bias.

use super::{
    decode::{INSTRUCTION_BYTES, Instruction, instructions_in},
    encoding::{Operation, Word},
    instructions::{is_call, is_landing_pad, is_system_call},
    trampoline::{BRANCH, CALL, branch, can_be_copied},
};
use crate::{
    arch::hooks::{Hook, Patch, Trampolines, all_functions, read_hooks},
    elf::Image,
};
use rustc_hash::FxHashSet;
use std::{collections::BTreeMap, ops::Range};

/// What has to be known of a whole file before it is patched: where its functions are.
pub struct Targets(Vec<Range<u64>>);

impl Targets {
    pub fn of(image: &Image<'_>) -> Self {
        Self(all_functions(image))
    }
}

/// No thread can be stopped halfway to a trampoline, so none has to be moved when a patch is undone.
pub fn jump_target(_address: u64, _bytes: &[u8]) -> Option<u64> {
    None
}

/// The hooks that run in the trampoline of one instruction, in their order.
#[derive(Default)]
struct Site {
    hooks: Vec<Hook>,
    is_changed: bool,
}

/// The patches in one function of one process: reads those that it has, changes them, and says what to write.
pub struct PatchedFunction<'a, 'i> {
    image: &'a Image<'i>,
    pub bytes: Range<u64>,
    code: Vec<Instruction>,
    branch_targets: FxHashSet<u64>,
    /// These two are keyed by the instruction's index.
    sites: BTreeMap<usize, Site>,
    reserved: FxHashSet<usize>,
}

impl<'a, 'i> PatchedFunction<'a, 'i> {
    /// The function around `address`. `read_code` reads the process's code, and `read_trampoline` only its trampolines.
    /// `None` if the function's bounds are unknown.
    pub fn read(
        image: &'a Image<'i>,
        Targets(functions): &'a Targets,
        address: u64,
        read_code: impl Fn(u64, usize) -> Option<Vec<u8>>,
        read_trampoline: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let bytes = functions[..functions.partition_point(|function| function.start <= address)].last()?.clone();
        let code: Vec<_> = instructions_in(image, bytes.contains(&address).then(|| bytes.clone())?).collect();
        let present = read_code(bytes.start, code.len() * INSTRUCTION_BYTES as usize)?;
        let (mut sites, mut reserved) = (BTreeMap::new(), FxHashSet::default());
        let words = present.as_chunks().0.iter().zip(image.bytes_from(bytes.start)?.as_chunks().0);
        for (nth, (&word, _)) in words.enumerate().filter(|(_, (present, original))| present != original) {
            let found = match Word(u32::from_le_bytes(word)).decode(code[nth].ip()) {
                Some((Operation::Jump(target) | Operation::Call(target), _)) => read_hooks(target, &read_trampoline),
                _ => None,
            };
            match found.filter(|(window, _)| window.contains(&code[nth].ip())) {
                Some((_, hooks)) => _ = sites.insert(nth, Site { hooks, is_changed: false }),
                None => _ = reserved.insert(nth),
            }
        }
        let branch_targets = code.iter().map(Instruction::near_branch_target).collect();
        Some(Self { image, bytes, code, branch_targets, sites, reserved })
    }

    /// The instruction whose trampoline runs the hooks for an address. A landing pad must stay for indirect branches,
    /// so its hooks run before the next instruction. A system call must stay for the C library's cancellation, which
    /// looks at its address, so its hooks run after the previous instruction.
    fn site_for(&self, address: u64) -> Option<usize> {
        let mut nth = self.code.binary_search_by_key(&address, Instruction::ip).ok()?;
        if is_system_call(&self.code[nth]) {
            let before = nth.checked_sub(1).filter(|_| !self.branch_targets.contains(&address))?;
            return (!is_call(&self.code[before]) && !is_landing_pad(&self.code[before])).then_some(before);
        }
        while is_landing_pad(self.code.get(nth)?) {
            nth = (!self.branch_targets.contains(&self.code[nth].next_ip())).then_some(nth + 1)?;
        }
        Some(nth)
    }

    pub fn has_patches(&self) -> bool {
        !self.sites.is_empty()
    }

    /// Whether a trampoline serves the instruction, so that it must take no breakpoint.
    pub fn is_replaced(&self, address: u64) -> bool {
        self.site_for(address).is_some_and(|nth| self.sites.contains_key(&nth))
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.sites.values().flat_map(|site| &site.hooks)
    }

    /// Keeps an instruction from being replaced.
    pub fn reserve(&mut self, address: u64) {
        self.reserved.extend(self.site_for(address));
    }

    /// No thread is ever moved into a trampoline, so a shadow stack needs no care.
    pub fn mind_shadow_stacks(&mut self) {}

    pub fn remove_hooks(&mut self, is_removed: impl Fn(&Hook) -> bool) {
        for site in self.sites.values_mut() {
            site.is_changed |= site.hooks.extract_if(.., |hook| is_removed(hook)).count() > 0;
        }
    }

    /// Adds the hooks on instructions that can be copied. Of the hooks on one instruction, the one that was added last
    /// runs first. A hook takes no room from those that come later.
    pub fn add_hooks(&mut self, hooks: &[Hook], _later: &[u64]) {
        for hook in hooks {
            let is_free = |nth: &usize| self.sites.contains_key(nth) || !self.reserved.contains(nth);
            let Some(nth) = self.site_for(hook.address).filter(|nth| is_free(nth) && can_be_copied(&self.code[*nth]))
            else {
                continue;
            };
            let site = self.sites.entry(nth).or_default();
            if !site.hooks.contains(hook) {
                site.hooks.insert(site.hooks.partition_point(|other| other.address < hook.address), *hook);
                site.is_changed = true;
            }
        }
    }

    /// Encodes the changes, with the trampolines at `address`, which is aligned to 16 bytes. `handler` is where the
    /// handler's address is stored. `None` if they would be too far from the function or from what it refers to.
    pub fn encode(&self, address: u64, handler: u64) -> Option<Patch> {
        let (mut trampolines, mut writes) = (Trampolines { start: address, handler, ..Trampolines::default() }, vec![]);
        for (&nth, site) in self.sites.iter().filter(|(_, site)| site.is_changed) {
            let instruction = &self.code[nth];
            let bytes = if site.hooks.is_empty() {
                *self.image.bytes_from(instruction.ip())?.first_chunk()?
            } else {
                let kind = if is_call(instruction) { CALL } else { BRANCH };
                branch(kind, instruction.ip(), trampolines.add(instruction, &site.hooks)?)?.to_le_bytes()
            };
            writes.push((instruction.ip(), bytes.into()));
        }
        Some(Patch { trampolines: trampolines.bytes, rows: trampolines.rows, writes, moves: vec![] })
    }
}
