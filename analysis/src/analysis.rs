//! The results of both passes over an archive, from which the report is made.

use crate::{
    activities::Activities, critical_path::PathTotals, delays::Costs, history::Usage, replay::Matched,
    sampled::CallTree, survey::Plan, tasks::Tasks, threads::Worker, trace::Trace, waits::WaitTotals,
};

pub struct Analysis<'a> {
    pub trace: &'a Trace,
    pub plan: &'a Plan,
    pub activities: Activities,
    pub tree: CallTree<'a>,
    pub matched: Matched,
    pub waits: WaitTotals,
    pub costs: Costs,
    pub critical_path: PathTotals,
    /// Indexed by location.
    pub usage: Vec<Usage>,
    pub tasks: Tasks,
    pub workers: Vec<Worker>,
}

impl Analysis<'_> {
    pub fn selected_workers(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.iter().filter(|worker| self.trace.is_selected(worker.first_thread))
    }
}
