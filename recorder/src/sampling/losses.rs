//! Collects what the sampler could not do, and tells the user once at the end.

use crate::spool::SpoolWriter;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Samples are a statistic. The loss of a smaller share, or of fewer, changes no result.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_COUNT: u64 = 100;

#[derive(Default)]
pub struct Losses {
    pub taken: AtomicU64,
    pub lost: AtomicU64,
    warnings: Mutex<BTreeSet<String>>,
}

impl Losses {
    pub fn warn(&self, text: impl Into<String>) {
        self.warnings.lock().insert(text.into());
    }

    pub fn report(&self, spool: &SpoolWriter) {
        let (taken, lost) = (self.taken.load(Relaxed), self.lost.load(Relaxed));
        tracing::info!(taken, lost, "the sampling has ended");
        if lost >= NOTABLE_COUNT && lost as f64 > NOTABLE_SHARE * taken as f64 {
            spool.warn(format!("{lost} samples are lost, because the recorder fell behind; lower --sample-rate"));
        }
        std::mem::take(&mut *self.warnings.lock()).into_iter().for_each(|text| spool.warn(text));
    }
}
