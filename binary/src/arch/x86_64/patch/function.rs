//! The patches in one function of one process: reads those that it has, changes them, and says what to write.

use super::{
    super::{decode::instructions_in, instructions::is_padding},
    search::Layout,
    targets::Targets,
    trampoline::{distance, read_window},
    window::{CALL, JUMP, JUMP_BYTES, PREFIX, SHORT_JUMP, SHORT_JUMP_BYTES, Window, overlap},
};
use crate::{
    abi::BREAKPOINT,
    arch::hooks::{Hook, Patch, Trampolines, code_offset},
    elf::Image,
};
use std::ops::Range;

/// A function or a cold part, with the padding after it. Short functions that follow each other count as one.
pub struct PatchedFunction<'a, 'i> {
    image: &'a Image<'i>,
    /// The function's bytes, with the padding.
    pub bytes: Range<u64>,
    layout: Layout<'a>,
}

impl<'a, 'i> PatchedFunction<'a, 'i> {
    /// The function around `address`. `read_code` reads the process's code, and `read_trampoline` only its trampolines.
    /// `None` if the function's bounds or instructions are unknown.
    pub fn read(
        image: &'a Image<'i>,
        targets: &'a Targets,
        address: u64,
        read_code: impl Fn(u64, usize) -> Option<Vec<u8>>,
        read_trampoline: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let ((group, next), mut layout) = (targets.group_around(address)?, Layout::new(targets));
        for (own, next) in group.iter().zip(group[1..].iter().map(|next| next.start).chain([next])) {
            let mut code: Vec<_> = instructions_in(image, own.clone()).collect();
            if code.last().is_some_and(|last| last.next_ip() == own.end) {
                let after = instructions_in(image, own.end..next);
                code.extend(after.take_while(|it| is_padding(it) && it.next_ip() <= next));
                layout.add_function(code, own);
            }
        }
        let bytes = layout.code.first()?.ip()..layout.code.last()?.next_ip();
        let present = read_code(bytes.start, (bytes.end - bytes.start) as usize)?;
        let mut own = Self { image, bytes: bytes.contains(&address).then_some(bytes)?, layout };
        own.find_changes(&present, &read_trampoline)?;
        Some(own)
    }

    /// Sorts the bytes in which the process differs from the file into windows, and changes by others.
    fn find_changes(&mut self, present: &[u8], read: &impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<()> {
        let (start, original) = (self.bytes.start, self.image.bytes_from(self.bytes.start)?.get(..present.len())?);
        let from = |address: u64| present.get(address.checked_sub(start)? as usize..);
        let long_target = |address: u64| {
            let &[JUMP | CALL, ref distance @ ..] = from(address)?.first_chunk::<5>()? else { return None };
            Some((address + JUMP_BYTES).wrapping_add_signed(i32::from_le_bytes(*distance).into()))
        };
        let window_at = |address: u64| {
            let relay = match *from(address)?.first_chunk()? {
                [SHORT_JUMP, by] => Some((address + SHORT_JUMP_BYTES).wrapping_add_signed(by.cast_signed().into())),
                _ => None,
            };
            let jump =
                relay.unwrap_or(address + from(address)?.iter().take_while(|&&byte| byte == PREFIX).count() as u64);
            let (window, ends_in_call) = (read_window(long_target(jump)?, read)?, from(jump)?.starts_with(&[CALL]));
            let is_own = window.code.start == address && window.code.end <= self.bytes.end;
            is_own.then_some(Window { relay, ends_in_call, ..window })
        };
        let mut done = start;
        for instruction in self.layout.code.iter().filter(|_| present != original) {
            let (address, within) = (instruction.ip(), (instruction.ip() - start) as usize);
            let same = |length| present[within..].iter().take(length).eq(original[within..].iter().take(length));
            if address < done || same(instruction.len().max(JUMP_BYTES as usize)) {
                continue;
            }
            match window_at(address) {
                Some(window) => {
                    done = window.code.end;
                    self.layout.windows.push(window);
                }
                None => self.layout.reserved.extend((!same(instruction.len())).then(|| address..instruction.next_ip())),
            }
        }
        Some(())
    }

    pub fn has_patches(&self) -> bool {
        !self.layout.windows.is_empty()
    }

    /// Whether a jump has replaced the instruction, so that it can take no breakpoint.
    pub fn is_replaced(&self, address: u64) -> bool {
        self.layout.window_around(address).is_some()
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.layout.windows.iter().flat_map(|window| &window.hooks)
    }

    /// Keeps an instruction out of new windows.
    pub fn reserve(&mut self, address: u64) {
        self.layout.reserved.push(address..address + 1);
    }

    /// The function may be running in threads that have shadow stacks.
    pub fn mind_shadow_stacks(&mut self) {
        self.layout.has_shadow_stack = true;
    }

    pub fn remove_hooks(&mut self, is_removed: impl Fn(&Hook) -> bool) {
        for window in &mut self.layout.windows {
            window.is_changed |= window.hooks.extract_if(.., |hook| is_removed(hook)).count() > 0;
        }
    }

    /// Adds the hooks for which there is room. Of the hooks on one instruction, the one that was added last runs first.
    /// A window that is in place cannot grow, so room is also left for hooks that may come `later`.
    pub fn add_hooks(&mut self, hooks: &[Hook], later: &[u64]) {
        let layout = &mut self.layout;
        let mut sites: Vec<_> =
            hooks.iter().map(|hook| &hook.address).chain(later).filter_map(|&address| layout.index(address)).collect();
        sites.sort_unstable();
        for add in [Layout::add_long_window, Layout::add_short_window] {
            for &nth in &sites {
                layout.window_around(layout.code[nth].ip()).or_else(|| add(layout, nth));
            }
        }
        for hook in hooks.iter().filter(|hook| layout.index(hook.address).is_some()).copied().collect::<Vec<_>>() {
            let window = layout.window_around(hook.address).map(|at| &mut layout.windows[at]);
            if let Some(window) = window.filter(|window| !window.hooks.contains(&hook)) {
                window.hooks.insert(0, hook);
                window.is_changed = true;
            }
        }
        let is_used = |window: &Window| window.is_in_place || !window.hooks.is_empty();
        let relays: Vec<_> = layout.windows.iter().filter(|it| is_used(it)).filter_map(Window::relay_bytes).collect();
        layout.windows.retain(|window| is_used(window) || relays.iter().any(|relay| overlap(relay, &window.code)));
    }

    /// Encodes the changes, with the trampolines at `address`, which is aligned to 16 bytes. `handler` is where the
    /// handler's address is stored. `None` if they would be too far from the function or its data.
    pub fn encode(&self, address: u64, handler: u64) -> Option<Patch> {
        let (mut trampolines, mut patch) =
            (Trampolines { start: address, handler, ..Trampolines::default() }, Patch::default());
        let windows = &self.layout.windows;
        // In this order the code is valid after each write: a relay's bytes are out of use before they change.
        let (long, short): (Vec<_>, Vec<_>) = windows.iter().partition(|window| window.relay.is_none());
        for window in long.into_iter().chain(short).filter(|window| window.is_changed) {
            let (start, code) = (window.code.start, self.layout.instructions_in(&window.code));
            let has_relay = windows.iter().filter_map(Window::relay_bytes).any(|relay| overlap(&relay, &window.code));
            if window.hooks.is_empty() && !has_relay {
                let original = self.image.bytes_from(start)?.get(..(window.code.end - start) as usize)?;
                patch.writes.push((start, original.into()));
                continue;
            }
            let jump = window.relay.unwrap_or(start);
            let jump_end = if window.ends_in_call { window.code.end } else { jump + JUMP_BYTES };
            self.avoid_breakpoints(&mut trampolines, window, jump_end)?;
            let copies = trampolines.add(self.image, window, code)?;
            patch.writes.push(if window.ends_in_call {
                let prefixes = vec![PREFIX; (window.code.end - start - JUMP_BYTES) as usize];
                (start, [&prefixes[..], &[CALL], &distance(jump_end, copies[0])?[..]].concat())
            } else {
                (jump, [&[JUMP], &distance(jump_end, copies[0])?[..]].concat())
            });
            if !window.is_in_place {
                let short = |relay: u64| vec![SHORT_JUMP, relay.wrapping_sub(start + SHORT_JUMP_BYTES) as u8];
                patch.writes.extend(window.relay.map(|relay| (start, short(relay))));
                patch.moves.extend(code.iter().map(|next| next.ip()).zip(copies).skip(1));
            }
        }
        Some(Patch { trampolines: trampolines.bytes, rows: trampolines.rows, ..patch })
    }

    /// Moves the window's trampoline on, by 64 KiB at most, until the jump to it has no `BREAKPOINT` at an instruction.
    fn avoid_breakpoints(&self, trampolines: &mut Trampolines, window: &Window, jump_end: u64) -> Option<()> {
        loop {
            let operand = distance(jump_end, trampolines.end().wrapping_add(code_offset(window.hooks.len())))?;
            match [0, 1, 2, 3]
                .map(|nth| operand[nth] == BREAKPOINT && self.layout.index(jump_end - 4 + nth as u64).is_some())
            {
                [false, false, false, false] => return Some(()),
                [.., true] => return None,
                _ => trampolines.bytes.push(0),
            }
            trampolines.align();
        }
    }
}
