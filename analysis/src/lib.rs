//! Explains why a job is slow, and exports its trace for other viewers. The only input is an OTF2 archive, so any
//! tracer's archives work. `docs/report.md` defines the figures.
//!
//! An archive is read twice, through `events`, and never kept. The [`Survey`] sums up each location into a `trace`. The
//! `replay` then relates the locations to each other: it finds the `waits`, the `delays` behind them and the
//! `critical_path`. `sampled` says which functions those belong to. [`report`], [`diff`], [`export`] and [`viewer`] make
//! the output.

mod activities;
mod analysis;
mod critical_path;
mod cursors;
mod delays;
pub mod diff;
mod events;
pub mod export;
mod history;
mod names;
mod replay;
pub mod report;
mod sampled;
mod survey;
mod tasks;
mod threads;
mod trace;
mod units;
pub mod viewer;
mod waits;

pub use names::{CallSite, ShortNames};
pub use report::Report;
pub use rtrace_otf2::read::exit_on_crash;
pub use survey::{Limits, Options, Progress, Survey};
pub use trace::{Selection, find_anchor};
