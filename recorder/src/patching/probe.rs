//! A probe site, in the form in which it can become a hook.

use rtrace_binary::code::Hook;
use rtrace_probes::layout::{Action, Begins, Ends, Flag, HookData, OPERAND_BITS, Part, Program, SiteCookie};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    /// As linked, like `semaphore`.
    pub address: u64,
    pub cookie: u64,
    pub program: Program::Type,
    /// Tells apart the probes on one instruction.
    pub group: u32,
    pub semaphore: Option<u64>,
}

impl Probe {
    /// Whether the preloaded library can do what the BPF program does. Go's stacks have no room for it, and the two
    /// halves of a `pthread_join` cannot change over together.
    pub fn can_be_patch(&self) -> bool {
        let site: SiteCookie = zerocopy::transmute!(self.cookie);
        match self.program {
            Program::SITE => site.flags & Flag::GO == 0 && site.begins != Begins::JOIN && site.ends != Ends::JOIN,
            Program::RUNTIME => self.cookie as Action::Type % Action::INDIRECT <= Action::END_PART,
            _ => true,
        }
    }

    pub fn is_on_start_up(&self) -> bool {
        let is_part = matches!(self.cookie as Action::Type % Action::INDIRECT, Action::BEGIN_PART | Action::END_PART);
        self.program == Program::RUNTIME
            && is_part
            && self.cookie >> (u64::BITS - OPERAND_BITS) == u64::from(Part::START_UP)
    }

    pub(super) fn hook(&self, bias: u64) -> Hook {
        let Self { address, cookie, program, group, .. } = *self;
        let data = zerocopy::transmute!(HookData { cookie, address: address.wrapping_add(bias), program, group });
        Hook { address, data, may_return: program == Program::UNWINDER }
    }
}
