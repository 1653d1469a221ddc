//! What all parts of placement have access to.

use crate::{
    context::SessionContext,
    helper::{ProbeSettings, Programs},
    select::Matcher,
    sources::Sources,
};
use std::cell::RefCell;

#[derive(Clone, Copy)]
pub struct PlacementContext<'a> {
    pub session: SessionContext<'a>,
    pub sources: &'a Sources,
    pub programs: &'a Programs,
    pub settings: &'a ProbeSettings,
    /// Borrowed only while the sources scan one file.
    pub matcher: &'a RefCell<Matcher<'a>>,
    /// The job has a mount namespace of its own, so copies can be mounted over its files.
    pub can_mount: bool,
}
