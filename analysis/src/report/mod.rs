//! The report. `sections` computes its figures, and `diagnosis` derives the findings from them.

mod cause_findings;
mod diagnosis;
mod finding;
mod sections;
mod sum_scope;
mod wording;

pub use crate::{trace::RegionKind, units::duration};
pub use finding::Finding;
pub use sections::*;
pub use sum_scope::SumScope;

use crate::analysis::Analysis;

impl Analysis {
    pub fn report(&self) -> Report {
        let mut report = sections::compute(self);
        report.findings = diagnosis::find(&report);
        report
    }

    /// The report's warnings, for a caller that needs no figures.
    pub fn warnings(&self) -> Vec<String> {
        sections::warnings(self)
    }
}
