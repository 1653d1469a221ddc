//! Works out where the probes go that see a function begin and end.

use rtrace_binary::{
    code::{Body, CodeContext, EntryPoint, Exit, ProbePoint, Unprobeable, after_mark},
    elf::Image,
};

#[derive(Clone)]
pub struct ProbeMethod {
    pub entrance: EntryPoint,
    pub exits: Vec<(ProbePoint, Exit)>,
    /// Where a return probe can replace the probes on `exits`, if that is safe and cheaper.
    pub by_return: Option<EntryPoint>,
    pub jumps: bool,
    pub is_go: bool,
}

impl ProbeMethod {
    /// `size` is 0 if it is unknown.
    pub fn of(
        image: &Image<'_>,
        address: u64,
        size: u64,
        neighbours: &CodeContext,
    ) -> Result<(Self, Body), Unprobeable> {
        let start = after_mark(image, address);
        let body = Body::of(image, start, size.saturating_sub(start - address), neighbours)?;
        let (entrance, exits) = (body.entrance(false)?, body.exits(image, neighbours)?);
        Ok((Self { entrance, exits, by_return: None, jumps: body.jumps, is_go: body.is_go }, body))
    }

    /// Whether the kernel must single-step one of the exits.
    pub fn steps_out(&self) -> bool {
        self.exits.iter().any(|(point, _)| point.is_stepped && point.address != self.entrance.point.address)
    }

    /// Compares with a return probe at `entrance`. A tail call needs two probes, and a ptrace stop the first time.
    pub(super) fn costs_more_than(&self, entrance: &EntryPoint) -> bool {
        let steps = u8::from(self.entrance.point.is_stepped) + u8::from(self.steps_out());
        let calls_tail = self.exits.iter().any(|(_, exit)| matches!(exit, Exit::Jump(_)));
        steps + u8::from(calls_tail) > u8::from(entrance.point.is_stepped)
    }
}
