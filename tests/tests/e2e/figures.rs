//! Figures and names in the report.
