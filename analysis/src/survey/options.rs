//! What a caller chooses about the passes over an archive.

use super::progress::Progress;
use crate::trace::Selection;
use rtrace_parallel::World;

pub struct Options<'a> {
    pub world: &'a World,
    pub selection: Selection,
    pub limits: Limits,
    pub progress: &'a Progress,
}

impl<'a> Options<'a> {
    /// For the whole run, without showing progress.
    pub fn new(world: &'a World) -> Self {
        static UNSEEN: Progress = Progress::new();
        Self { world, selection: Selection::default(), limits: Limits::default(), progress: &UNSEEN }
    }
}

/// The limits that bound the memory. Tests lower them, so that short traces behave like long ones.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A window of the replay has about this many events, and more if there are many locations.
    pub window_events: u64,
    pub window_events_per_location: u64,
    /// How many events the replay looks ahead for the end of an operation.
    pub look_ahead_events: u64,
    /// How many of a location's last entries, exits and samples are kept singly. Earlier ones are summed up.
    pub exact_steps: usize,
    /// How many waits are kept to be passed on, over all locations.
    pub kept_episodes: usize,
    /// A Parquet table with more rows is written in parts.
    pub part_rows: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            window_events: 1 << 16,
            window_events_per_location: 256,
            look_ahead_events: 1 << 16,
            exact_steps: 512,
            kept_episodes: 1 << 15,
            part_rows: 1 << 22,
        }
    }
}
