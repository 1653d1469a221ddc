//! The kernels and copies on a GPU's stream, and the host's calls of the GPU's runtime.

use super::{in_progress::Slot, reader::Reader, sink::Sink};
use crate::trace::{Direction, GpuCall, GpuRole, GpuWork, NONE, Role, What};
use rtrace_otf2::{
    RegionRef,
    read::{Attributes, Event},
};

impl Reader<'_> {
    /// Returns whether the event has been dealt with.
    #[inline(never)]
    pub(super) fn stream_event(&mut self, sink: &mut impl Sink, event: Event<'_>, attributes: Attributes<'_>) -> bool {
        let role = |region| self.definitions.regions[self.definitions.region_number(region) as usize].role;
        match event {
            Event::Enter(region) | Event::Leave(region) if role(region) == Role::GpuIdle => {}
            Event::Enter(region) => self.begin_work(sink, region, None, attributes),
            Event::Get(bytes) | Event::Put(bytes) => {
                let direction =
                    if matches!(event, Event::Get(_)) { Direction::ToDevice } else { Direction::FromDevice };
                self.begin_work(sink, direction.region(), Some((direction, bytes)), attributes);
            }
            Event::TransferComplete if self.frames.last().is_some_and(|frame| frame.role == Role::Copy) => {
                self.leave(sink);
            }
            _ => return false,
        }
        true
    }

    fn begin_work(
        &mut self,
        sink: &mut impl Sink,
        region: RegionRef,
        copy: Option<(Direction, u64)>,
        attributes: Attributes<'_>,
    ) {
        self.enter(sink, region, attributes);
        if self.frames.len() == 1 {
            self.frames[0].slot = self.post_in_open_call(What::GpuWork(GpuWork { copy, site: None }));
        }
    }

    /// A call of the runtime makes calls of the driver, which are a part of it.
    #[cold]
    pub(super) fn post_gpu_call(&mut self, role: GpuRole) -> Slot {
        if self.is_stream || self.frames.iter().any(|frame| matches!(frame.role, Role::Gpu(_))) {
            return NONE;
        }
        self.post_in_open_call(What::GpuCall(GpuCall { role, site: None }))
    }

    #[cold]
    pub(super) fn set_launch_site(&mut self, id: u64) {
        let outermost = self.frames.iter().find(|frame| self.is_stream || matches!(frame.role, Role::Gpu(_)));
        let entry = outermost.and_then(|frame| self.in_progress.get(frame.slot));
        if let Some(What::GpuCall(GpuCall { site, .. }) | What::GpuWork(GpuWork { site, .. })) =
            entry.map(|entry| &mut entry.operation.what)
        {
            *site = Some(id);
        }
    }
}
