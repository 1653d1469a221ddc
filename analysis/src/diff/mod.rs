//! Compares runs of a program: what got slower or faster, and what stops scaling. `docs/diff.md` defines the figures.

mod compare;
mod noise;
mod run;

pub use compare::{Change, Diff, TrafficChange, WaitChange};
pub use run::Run;
