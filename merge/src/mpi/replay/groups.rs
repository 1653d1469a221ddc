//! The calls that create groups.

use super::{
    ids::{LocalComm, LocalGroup},
    objects::Group,
    state::Replay,
};
use crate::call::Decoded;
use rtrace_probes::calls::{Arg, GroupOperation};

fn ranges(call: &Decoded<'_>) -> Vec<[i32; 3]> {
    let single = call.ints(Arg::Ints).into_iter().map(|rank| [rank, rank, 1]);
    single.chain(call.ints(Arg::Ranges).as_chunks().0.iter().copied()).collect()
}

impl Replay<'_> {
    pub(super) fn group(&mut self, call: &Decoded<'_>, arg: Arg) -> LocalGroup {
        self.groups.named_by(call, arg).unwrap_or_else(|| self.intern(Group::Unknown))
    }

    /// Programs create the same group many times, so equal groups share an index.
    fn intern(&mut self, group: Group) -> LocalGroup {
        LocalGroup(self.objects.groups.insert_full(group).0)
    }

    pub(super) fn new_group(&mut self, call: &Decoded<'_>, operation: GroupOperation) -> Option<()> {
        use GroupOperation::*;
        let handle = call.output(Arg::NewHandle)?;
        let [first, second] = [Arg::Handle, Arg::OtherHandle].map(|arg| self.group(call, arg));
        let group = match operation {
            OfComm => Group::Local(self.comm(call, Arg::Comm)),
            RemoteOfComm => Group::Remote(self.comm(call, Arg::Comm)),
            OfWindow => self.windows.named_by(call, Arg::Handle).map_or(Group::Unknown, Group::Local),
            OfFile => self.files.named_by(call, Arg::Handle).map_or(Group::Unknown, Group::Local),
            OfProcessSet => match call.text(Arg::Name).map(|name| name.to_lowercase()).as_deref() {
                Some("mpi://world") => Group::Local(LocalComm::WORLD),
                Some("mpi://self") => Group::Local(LocalComm::SELF),
                _ => Group::Unknown,
            },
            Include => Group::Include(first, ranges(call)),
            Exclude => Group::Exclude(first, ranges(call)),
            Union => Group::Union(first, second),
            Intersection => Group::Intersection(first, second),
            Difference => Group::Difference(first, second),
        };
        // Libraries share and reference-count groups, so a handle stays valid after a free, until it is redefined.
        let group = self.intern(group);
        self.groups.define(call, handle, group);
        None
    }
}
