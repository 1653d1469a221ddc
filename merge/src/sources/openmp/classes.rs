//! The kinds of visit that OpenMP puts on a thread's stack of open regions.

use crate::output::Class;

/// The call in which a team starts, works and ends. It has no region. Its key is 1 if it has a ThreadFork record.
pub static FORK: Class = Class { is_observed: true, ..Class::PLAIN };
/// From a member's ThreadTeamBegin to its ThreadTeamEnd. It has no region, and its key is the team's communicator.
pub static TEAM: Class = Class { is_observed: true, may_overlap: true, ..Class::PLAIN };
/// A member's parallel region, which contains its `WORK` and then its `WAIT`. Both regions end with the `FORK`.
pub static PARALLEL: Class = Class { is_observed: true, may_overlap: true, ..Class::PLAIN };
/// The outlined function. It has no region.
pub static WORK: Class = Class { is_observed: true, ..Class::PLAIN };
/// The implicit barrier.
pub static WAIT: Class = Class { may_overlap: true, ..Class::PLAIN };
pub static BARRIER: Class = Class::PLAIN;
/// A task, or a wait for tasks or for a turn.
pub static OTHER: Class = Class::PLAIN;
/// A worksharing loop. If the runtime is not told of its end, that comes with the next construct.
pub static LOOP: Class = Class { may_overlap: true, ..Class::PLAIN };
/// The call that takes a lock, or enters a critical section.
pub static ACQUIRE: Class = Class { is_observed: true, ..Class::PLAIN };
/// The body of such a section. Its key is the lock.
pub static BLOCK: Class = Class { may_overlap: true, ..Class::PLAIN };
