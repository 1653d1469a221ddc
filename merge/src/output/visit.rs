//! An entry on a thread's stack of open regions.

use rtrace_otf2::RegionRef;

/// A kind of visit. A source declares each of its own as a `static`, whose address identifies it.
pub struct Class {
    /// Visits of this class count towards `--max-depth`, and are left out beyond it.
    pub counts_for_depth: bool,
    /// A visit may end together with the function around it without being reported as misnested.
    pub may_overlap: bool,
    /// The timeline's `Observer`s are told when a visit ends.
    pub is_observed: bool,
}

impl Class {
    pub const PLAIN: Self = Self { counts_for_depth: false, may_overlap: false, is_observed: false };
    pub const USER_CODE: Self = Self { counts_for_depth: true, ..Self::PLAIN };
}

#[derive(Clone, Copy)]
pub struct Visit {
    pub(super) class: &'static Class,
    /// Identifies the visit to its source, for example by a function's id.
    pub key: u64,
    /// `None` if the timeline writes no Enter and Leave for the visit.
    pub(super) region: Option<RegionRef>,
    /// After this time the visit's end cannot be seen, so the visit is cut off there.
    pub(super) expires: u64,
    pub(super) entered: u64,
    /// The number of open visits that count towards `--max-depth`, including this one.
    pub(super) depth: u32,
}

impl Visit {
    #[inline]
    pub fn new(class: &'static Class, key: u64, region: Option<RegionRef>) -> Self {
        Self { class, key, region, expires: u64::MAX, entered: 0, depth: 0 }
    }

    #[inline]
    pub fn expiring(self, expires: u64) -> Self {
        Self { expires, ..self }
    }

    #[inline]
    pub fn is(&self, class: &'static Class) -> bool {
        std::ptr::eq(self.class, class)
    }
}
