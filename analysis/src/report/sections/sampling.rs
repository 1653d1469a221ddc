//! What the sections that use samples have in common.

use crate::{
    activities::Activities,
    analysis::Analysis,
    sampled::{CallTree, Pool, Work, pools},
};

pub struct Sampling<'a> {
    pub activities: Activities<'a>,
    pub tree: CallTree<'a>,
    pub work: Work,
    pub pools: Vec<Pool>,
}

impl<'a> Sampling<'a> {
    pub fn new(Analysis { trace, waits, workers, .. }: &'a Analysis) -> Self {
        let (activities, tree) = (Activities::new(trace, &waits.all), CallTree::new(trace));
        let work = Work::new(trace, &waits.all, &activities, &tree);
        let pools = pools(trace, workers, &tree, &work);
        Self { activities, tree, work, pools }
    }
}
