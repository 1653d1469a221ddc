//! The data of the page's traffic matrix, which `tables.js` draws.

use crate::report::Report;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// With more ranks than this, several ranks share a row and a column.
const MAX_MATRIX_SIDE: usize = 64;

pub fn data(report: &Report) -> Value {
    let ranks = report.traffic.pairs.iter().map(|pair| pair.from.max(pair.to) as usize + 1).max().unwrap_or(0);
    let step = ranks.div_ceil(MAX_MATRIX_SIDE).max(1);
    let mut cells = BTreeMap::<_, [u64; 2]>::new();
    for pair in &report.traffic.pairs {
        let cell = cells.entry([pair.from, pair.to].map(|rank| rank as usize / step)).or_default();
        *cell = [cell[0] + pair.messages, cell[1].saturating_add(pair.bytes)];
    }
    json!({ "ranks": ranks, "step": step, "cells": cells.into_iter().collect::<Vec<_>>() })
}
