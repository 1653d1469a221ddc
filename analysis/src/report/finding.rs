//! One sentence of the summary at the top of a report.

use super::place::Place;
use crate::units::{duration, ratio};
use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    /// The cost, summed over ranks or threads.
    pub seconds: f64,
    /// The cost as a share of the total time of those ranks or threads.
    pub share: f64,
    /// Where it shows best. Every finding of a finished report has one.
    pub place: Option<Place>,
}

impl Finding {
    pub(super) fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }
}

/// The total time of the ranks or threads that a cost is summed over, and the label that says so.
#[derive(Clone, Copy)]
pub struct TotalTime {
    pub seconds: f64,
    pub label: &'static str,
}

impl TotalTime {
    /// For a finding whose text does not use the formatted cost.
    pub fn unlabelled(seconds: f64) -> Self {
        Self { seconds, label: "" }
    }
}

/// `text` receives the formatted cost, such as "4.1 s summed over ranks, 31% of the run".
pub fn finding(seconds: f64, total: TotalTime, text: impl FnOnce(String) -> String) -> Finding {
    let share = ratio(seconds, total.seconds).min(1.0);
    let cost = format!("{}{}, {:.0}% of the run", duration(seconds), total.label, 100.0 * share);
    Finding { text: text(cost), seconds, share, place: None }
}
