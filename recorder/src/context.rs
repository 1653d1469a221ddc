//! What all parts of a running recording have access to.

use crate::{
    commands::Remote,
    options::Options,
    sampling::Sampler,
    spool::{SpoolWriter, Stalls},
    symbolizer::Symbolizer,
};

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub options: &'a Options,
    pub spool: &'a SpoolWriter,
    pub symbolizer: &'a Symbolizer,
    pub stalls: &'a Stalls,
    pub sampler: &'a Sampler,
    /// Sends commands to the event loop.
    pub remote: &'a Remote,
}
