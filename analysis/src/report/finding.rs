//! One sentence of the summary at the top of a report.

use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    /// The cost, summed over ranks or threads.
    pub seconds: f64,
    /// The cost as a share of the total time of those ranks or threads.
    pub share: f64,
}
