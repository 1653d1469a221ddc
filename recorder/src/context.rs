//! What all parts of a running recording have access to.

use crate::{commands::Remote, options::Options, spool::SpoolWriter, symbolizer::Symbolizer};

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub options: &'a Options,
    pub spool: &'a SpoolWriter,
    pub symbolizer: &'a Symbolizer,
    /// Sends commands to the event loop.
    pub remote: &'a Remote,
}
