//! Places one group of a file's probes: as patches where it should, and the rest as uprobes.

use super::{
    code::{Code, Group, Plan},
    context::FunctionContext,
    link_set::LinkSet,
    patches::SharedPatches,
};
use crate::helper::{Link, Scope};
use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

/// A warning names at most this many functions.
const LISTED: usize = 8;

pub struct Linker<'a> {
    pub context: FunctionContext<'a>,
    pub patches: SharedPatches,
    /// The functions that `--budget` has stopped tracing, and without eBPF those that cannot be patched.
    pub dropped: FxHashSet<u32>,
}

impl Linker<'_> {
    pub fn link(
        &mut self,
        set: &mut LinkSet,
        scope: Scope,
        allows_returns: bool,
        retired: &mut Vec<Link>,
    ) -> Result<()> {
        let (code, group) = (set.code.clone(), set.group);
        let (plan, patched) = self.patch(&code, group, scope, allows_returns && self.context.has_ebpf());
        let Some(programs) = self.context.programs else {
            return patched.and_then(|()| self.handle_unpatched(&code, group, scope, &plan));
        };
        set.link(programs, scope, &plan, retired).and(patched)
    }

    /// Returns the plan for the probes that are no patches.
    fn patch(&self, code: &Code, group: Group, scope: Scope, allows_returns: bool) -> (Plan, Result<()>) {
        let mut plan = code.plan(group, allows_returns, &self.dropped);
        let Scope::Process(pid) = scope else { return (plan, Ok(())) };
        let mut removed = vec![];
        if group == Group::Functions && code.function_ids().any(|id| self.dropped.contains(&id)) {
            let kept: FxHashSet<_> = code.probes_in(group, &plan).into_iter().collect();
            removed.extend(code.probes_in(group, &code.full_plan(group)).into_iter().filter(|it| !kept.contains(it)));
        }
        let outcome = self.patches.borrow_mut().take(pid, code, group, &mut plan, &removed);
        (plan, outcome)
    }

    /// Without eBPF, the probes in `left` are missing. A function with a missing probe loses its others too.
    fn handle_unpatched(&mut self, code: &Code, group: Group, scope: Scope, left: &Plan) -> Result<()> {
        let (count, name) = (left.sites.cookies.len() + left.runtime.len(), code.binary.name());
        if count == 0 {
            return Ok(());
        }
        if group != Group::Functions {
            bail!("{name} has no room for {count} of its probes; trace it as root or with the daemon");
        }
        let is_missing = |address| left.sites.cookies.contains_key(&address);
        let failed = code.probes.functions.iter().filter(|function| {
            let mut exits = function.method.exits.iter().map(|(point, _)| point.address);
            (is_missing(function.method.entrance.point.address) || exits.any(is_missing))
                && self.dropped.insert(function.id)
        });
        let failed: Vec<_> = failed.map(|function| function.address).collect();
        if failed.is_empty() {
            return Ok(());
        }
        let listed = code.binary.with_symbols(|symbols| {
            let found = symbols.functions_at(&failed[..failed.len().min(LISTED)]).into_iter().flatten();
            found.map(|symbol| rtrace_binary::Names::of(symbol.name, false).shown).collect::<Vec<_>>().join(", ")
        });
        let more = failed.len().checked_sub(LISTED + 1).map_or(String::new(), |more| format!(" and {} more", more + 1));
        self.context.session.spool.warn(format!(
            "skipped in {name}, since they cannot be patched, and uprobes need root or the daemon: {listed}{more}"
        ));
        // Their callers by tail call now need probes of their own.
        let (left, outcome) = self.patch(code, group, scope, false);
        outcome.and_then(|()| self.handle_unpatched(code, group, scope, &left))
    }
}
