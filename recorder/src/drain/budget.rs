//! `--budget`: limits the time that each thread spends in function probes to a fraction of the elapsed time.

use crate::{clock::now, commands::Remote};
use rtrace_daemon::protocol::Cost;
use rtrace_probes::layout::{Frame, Mark};
use rtrace_spool::ThreadId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// A thread may exceed its budget by this many nanoseconds before any function is dropped.
const GRACE: f64 = 5e6;
/// Unused budget from at most this many nanoseconds is kept as credit for a burst.
const MEMORY: f64 = 1e9;
/// A probe that writes a record costs this many times as much as the idle probe that the helper measured.
const RECORDING: f64 = 1.3;

struct Account {
    /// Nanoseconds spent beyond the budget; negative for a credit.
    debt: f64,
    /// When `debt` was last updated.
    settled: u64,
    /// What each function has cost since `since`, when the account last had no debt.
    costs: FxHashMap<u32, f64>,
    since: u64,
}

pub struct Budget {
    share: f64,
    pub cost: Cost,
    remote: Remote,
    started: u64,
    accounts: FxHashMap<ThreadId, Account>,
    dropped: FxHashSet<u32>,
}

impl Budget {
    pub fn new(share: f64, cost: Cost, remote: Remote) -> Self {
        Self { share, cost, remote, started: now(), accounts: FxHashMap::default(), dropped: FxHashSet::default() }
    }

    /// Charges the thread for one call of a function.
    pub fn charge(&mut self, thread: ThreadId, time: u64, entry: &Frame) {
        if self.dropped.contains(&entry.function()) {
            return;
        }
        let steps = u64::from(entry.has(Mark::STEPS_IN)) + u64::from(entry.has(Mark::STEPS_OUT));
        let cost = RECORDING * (2 * self.cost.trap) as f64 + (steps * self.cost.step) as f64;
        let (settled, since, costs) = (self.started, time, FxHashMap::default());
        let account = self.accounts.entry(thread).or_insert(Account { debt: 0.0, settled, costs, since });
        let earned = self.share * time.saturating_sub(account.settled) as f64;
        (account.debt, account.settled) = ((account.debt - earned).max(-self.share * MEMORY), time);
        if account.debt <= 0.0 {
            account.costs.clear();
            account.since = time;
        }
        account.debt += cost;
        *account.costs.entry(entry.function()).or_default() += cost;
    }

    /// For each thread in debt, stops tracing the functions that cost most until the rest fit. Only a function that is
    /// called very often, and is therefore short, can cost that much.
    pub fn enforce(&mut self) {
        let mut costliest = vec![];
        for account in self.accounts.values_mut().filter(|account| account.debt > GRACE) {
            let mut costs: Vec<_> =
                account.costs.drain().filter(|(function, _)| !self.dropped.contains(function)).collect();
            costs.sort_by_key(|&(_, cost)| Reverse(cost as u64));
            let allowed = self.share * account.settled.saturating_sub(account.since) as f64;
            let mut excess = costs.iter().map(|(_, cost)| cost).sum::<f64>() - allowed;
            for (function, cost) in costs {
                if excess > 0.0 && self.dropped.insert(function) {
                    costliest.push(function);
                }
                excess -= cost;
            }
            account.debt = 0.0;
        }
        if !costliest.is_empty() {
            self.remote.drop_functions(costliest);
        }
    }
}
