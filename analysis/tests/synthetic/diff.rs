//! Comparisons of runs.

use crate::builder::{Thread, ms, rank, write};
use rtrace_analysis::diff::Diff;

const FUNCTIONS: [&str; 4] = ["assemble", "solve", "update", "write"];

/// Each rank runs the functions for these times, and then all meet in a barrier.
fn run(ranks: &[[u64; 4]]) -> Vec<Thread> {
    let end = ranks.iter().map(|times| times.iter().sum::<u64>()).max().unwrap();
    let thread = |times: &[u64; 4]| {
        let add =
            |(thread, at): (Thread, u64), (name, time): (_, &u64)| (thread.region(name, at..at + time), at + time);
        let (thread, at) = FUNCTIONS.into_iter().zip(times).fold((rank(), 0), add);
        thread.collective("MPI_Barrier", at..end + 1)
    };
    ranks.iter().map(thread).collect()
}

fn diff(runs: &[&[[u64; 4]]]) -> Diff {
    Diff::of(runs.iter().map(|ranks| write(run(ranks)).with(|survey| survey.run().unwrap().unwrap())).collect())
        .unwrap()
}

fn changes(diff: &Diff) -> Vec<(&str, f64)> {
    diff.changes.iter().map(|change| (&*change.function, ms(change.seconds).round())).collect()
}

const BASE: [u64; 4] = [1000, 2000, 1000, 500];

#[test]
fn a_slower_function_comes_first_and_its_waits_are_apart() {
    let diff = diff(&[&[BASE; 4], &[[1000, 3000, 1000, 500], BASE, BASE, BASE]]);
    assert_eq!(changes(&diff), [("solve", 1000.0)]);
    assert_eq!(
        (diff.waits[0].kind, &*diff.waits[0].waiting_in, ms(diff.waits[0].seconds)),
        ("wait at barrier", "MPI_Barrier", 3000.0)
    );
}

#[test]
fn a_slower_machine_is_no_change_and_hides_none() {
    let slower = diff(&[&[BASE], &[[1200, 2400, 1200, 600]]]);
    assert_eq!((changes(&slower), ms(slower.common_factor)), (vec![], 1200.0));
    assert_eq!(changes(&diff(&[&[BASE], &[[900, 1980, 900, 450]]])), [("solve", 180.0)]);
    assert_eq!(changes(&diff(&[&[BASE], &[[1010, 1970, 1020, 495]]])), []);
}

#[test]
fn a_large_change_of_all_functions_is_listed() {
    let expected = [("solve", -1000.0), ("assemble", -500.0), ("update", -500.0), ("write", -250.0)];
    assert_eq!(changes(&diff(&[&[BASE], &[BASE.map(|time| time / 2)]])), expected);
}

#[test]
fn what_stops_scaling_is_found_for_a_fixed_and_for_a_growing_problem() {
    let fixed = diff(&[&[BASE], &[[500, 1000, 500, 500]; 2], &[[250, 500, 250, 500]; 4]]);
    assert_eq!((changes(&fixed), fixed.changes[0].times.clone()), (vec![("write", 1500.0)], vec![0.5, 1.0, 2.0]));
    let growing = diff(&[&[BASE], &[[1000, 2000, 1000, 800]; 4]]);
    assert_eq!((changes(&growing), ms(growing.common_factor)), (vec![("write", 1200.0)], 4000.0));
}
