//! Tests of the analysis on small made-up traces. Each expected value is worked out from the definitions in
//! `docs/report.md`. All times are in milliseconds.

mod balance;
mod builder;
mod diff;
mod exports;
mod findings;
mod gpus;
mod messages;
mod profile;
mod root_causes;
mod streaming;
mod tasks;
mod waits;
