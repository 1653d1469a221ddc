//! The report. `sections` computes its figures, and `diagnosis` derives the findings from them.

mod cause_findings;
mod diagnosis;
mod file_findings;
mod finding;
mod place;
mod sections;
mod sum_scope;
mod wording;

pub use crate::{trace::RegionKind, units::duration};
pub use finding::Finding;
pub use place::Place;
pub use sections::*;
pub(crate) use sections::{kind_name, warnings};
pub use sum_scope::SumScope;

use crate::{analysis::Analysis, survey::Survey};
use anyhow::Result;

impl Survey<'_> {
    /// Returns `None` except at the root of the world.
    pub fn report(&self) -> Result<Option<Report>> {
        Ok(self.replay(None)?.map(|analysis| analysis.report()))
    }
}

impl Analysis<'_> {
    pub fn report(&self) -> Report {
        let mut report = sections::compute(self);
        report.findings = diagnosis::find(&report);
        report
    }
}
