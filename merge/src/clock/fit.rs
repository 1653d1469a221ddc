//! Corrects the clocks by the evidence: first their rates, and then their offsets.

use super::{
    differences::{Limit, Solution, solve},
    evidence::{Evidence, Flight, Route},
    model::{Clock, Clocks, MAX_DRIFT},
};
use std::collections::BTreeMap;

/// The nanoseconds by which rounding may shorten a flight.
const ROUNDING: f64 = 3.0;

type Routes = BTreeMap<Route, Vec<Flight>>;

/// Between a message and a later one in the opposite direction, one clock cannot gain more on the other than the sum of
/// the two flight times.
fn fit_rates(hosts: usize, routes: &Routes, length: f64) -> Solution {
    let limit = |(&(high, low, window), there): (&Route, &Vec<Flight>)| {
        let back = routes.get(&(low, high, window))?;
        let pairs = there.iter().flat_map(|one| {
            back.iter().map(move |other| (one.length + other.length, one.sent - other.sent - other.length))
        });
        let most =
            pairs.filter(|&(_, apart)| apart > 0.0).map(|(taken, apart)| taken / apart).fold(MAX_DRIFT, f64::min);
        Some(Limit { high, low, most: most.max(-MAX_DRIFT) })
    };
    solve(&vec![0.0; hosts], &routes.iter().filter_map(limit).collect::<Vec<_>>(), 1.0 / length)
}

/// Returns the corrected clocks. With several windows the rates are kept, and the offsets at each border must satisfy
/// the windows on both sides of it.
pub fn fit(clocks: &Clocks, mut evidence: Evidence) -> Clocks {
    let (hosts, routes, length, windows) =
        (clocks.all.len(), evidence.take_routes(), evidence.length(), evidence.windows);
    let none = Routes::default();
    let rates = fit_rates(hosts, if windows == 1 { &routes } else { &none }, length);
    let mut limits = vec![vec![]; windows];
    for (&(high, low, window), flights) in &routes {
        let corrected = |flight: &Flight| {
            flight.length + rates.values[low] * (flight.sent + flight.length) - rates.values[high] * flight.sent
        };
        limits[window].push(Limit {
            high,
            low,
            most: flights.iter().map(corrected).fold(f64::INFINITY, f64::min) - ROUNDING,
        });
    }
    let (mut all, mut offsets) = (vec![Clock(vec![]); hosts], vec![0.0; hosts]);
    let (mut freedom, mut relaxation) = (0.0f64, 0.0f64);
    for border in 0..=windows {
        let solution = solve(&offsets, &limits[border.saturating_sub(1)..windows.min(border + 1)].concat(), 1.0);
        // While hosts exchange no messages, their clocks are assumed to keep their offsets.
        freedom = if windows == 1 || solution.freedom.is_finite() { freedom.max(solution.freedom) } else { freedom };
        (offsets, relaxation) = (solution.values, relaxation.max(solution.relaxation));
        let time = length * border as f64 / windows as f64;
        for (host, (new, old)) in all.iter_mut().zip(&clocks.all).enumerate() {
            let local = old.local(evidence.span.start.wrapping_add(time as u64));
            let local =
                if local.cast_signed() < 0 { 0 } else { local }.max(new.0.last().map_or(0, |&(last, _)| last + 1));
            let global = old.global(local);
            let correction =
                offsets[host] + rates.values[host] * global.wrapping_sub(evidence.span.start).cast_signed() as f64;
            new.0.push((local, global.wrapping_sub(local).cast_signed().wrapping_add(correction.round() as i64)));
        }
    }
    let uncertainty = match windows {
        1 => Some(freedom + rates.freedom.min(MAX_DRIFT) * length / 2.0)
            .filter(|time| time.is_finite())
            .map(|time| time.ceil() as u64),
        _ => clocks.uncertainty.map(|before| before.max(freedom as u64)),
    };
    Clocks { all, uncertainty, contradiction: relaxation as u64 }
}
