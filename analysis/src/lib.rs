//! Explains why a job is slow, and exports its trace for other viewers. The only input is an OTF2 archive, so any
//! tracer's archives work. `docs/report.md` defines the figures.
//!
//! `trace` loads the archive. `messages`, `waits`, `delays`, `critical_path`, `threads` and `tasks` relate its locations
//! to each other, and [`Analysis`] keeps their results. `sampled` says which functions those results belong to.
//! [`report`], [`diff`], `page` and [`export`] turn those into output.

mod activities;
mod analysis;
mod critical_path;
mod cursors;
mod delays;
pub mod diff;
pub mod export;
mod messages;
mod names;
mod page;
pub mod report;
mod sampled;
mod tasks;
mod threads;
mod trace;
mod units;
mod waits;

pub use analysis::Analysis;
pub use names::{CallSite, ShortNames};
pub use report::Report;
pub use rtrace_otf2::read::exit_on_crash;
pub use trace::Detail;
