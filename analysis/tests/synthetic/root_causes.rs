//! The code to which waits are charged.

use crate::builder::*;
use rtrace_analysis::Report;

/// A line for each root cause, with the waiting that it causes and the direct part of that.
fn causes(report: &Report) -> Vec<String> {
    let line = |cause: &rtrace_analysis::report::RootCause| {
        let code = cause.function.clone().unwrap_or_else(|| format!("before {}", cause.late_call_path.join(" > ")));
        format!("{}.{} {code}: {} ({})", cause.rank, cause.thread, ms(cause.seconds), ms(cause.direct_seconds))
    };
    report.root_causes.iter().map(line).collect()
}

#[test]
fn a_chain_of_waits_is_charged_to_its_first_cause() {
    let report = report([
        rank().region("load", 0..100).send(100..101, to(1)),
        rank().recv(0..101, from(0)).send(101..102, to(2)),
        rank().recv(0..102, from(1)).send(102..103, to(3)),
        rank().recv(0..103, from(2)),
    ]);
    // Each of the later receives also takes 1 after its message is sent, which stays below the threshold.
    assert_eq!(causes(&report), ["0.0 load: 300 (100)"]);
}

#[test]
fn a_late_rank_shares_the_blame_with_the_rank_that_it_waited_for() {
    let report = report([
        rank().region("load", 0..30).send(30..30, to(1)),
        rank().recv(0..30, from(0)).region("solve", 30..100).send(100..100, to(2)),
        rank().recv(0..100, from(1)),
    ]);
    assert_eq!(causes(&report), ["1.0 solve: 70 (70)", "0.0 load: 60 (30)"]);
}

#[test]
fn a_wait_that_both_ranks_had_explains_nothing() {
    let report = report([
        rank().region("load", 0..100).send(100..100, to(1)).send(100..100, to(2)),
        rank().recv(0..100, from(0)).region("solve", 100..120).send(120..120, to(2)),
        rank().recv(0..100, from(0)).recv(100..120, from(1)),
    ]);
    assert_eq!(causes(&report), ["0.0 load: 200 (200)", "1.0 solve: 20 (20)"]);
}

#[test]
fn only_the_function_that_takes_longer_is_charged() {
    let job = |refined| {
        rank().region("solve", 0..500).region("refine", 500..refined).collective("MPI_Allreduce", refined..1600)
    };
    let report = report([job(1600), job(600), job(600), job(600)]);
    assert_eq!(causes(&report), ["0.0 refine: 3000 (3000)"]);
    let cause = &report.root_causes[0];
    assert_eq!((ms(cause.extra_seconds), ms(cause.gain_seconds)), (1000.0, 750.0));
}

#[test]
fn what_came_before_the_last_barrier_is_not_compared() {
    let first = rank().region("read", 0..50).collective("MPI_Barrier", 50..50);
    let second = rank().region("mesh", 0..50).collective("MPI_Barrier", 50..50);
    let report = report([first.region("solve", 50..90).send(90..90, to(1)), second.recv(50..90, from(0))]);
    assert_eq!(causes(&report), ["0.0 solve: 40 (40)"]);
}

#[test]
fn untraced_code_is_known_by_the_call_that_follows_it() {
    let job = |arrival| rank().region("MPI_Init", 0..10).collective("MPI_Barrier", arrival..100);
    assert_eq!(causes(&report([job(100), job(20)])), ["0.0 before MPI_Barrier: 80 (80)"]);
}

#[test]
fn a_rank_that_polls_passes_its_wait_on() {
    let polled =
        rank().irecv(0, 7).region("MPI_Test", 0..40).region("MPI_Test", 40..100).test_receives(100, 7, from(0));
    let report = report([
        rank().region("load", 0..99).send(99..99, to(1)),
        polled.send(100..100, to(2)),
        rank().recv(0..100, from(1)),
    ]);
    assert_eq!(causes(&report), ["0.0 load: 198 (99)"]);
}

#[test]
fn a_slow_thread_is_charged_with_the_waits_of_its_team_and_of_other_ranks() {
    let report = report([
        rank().enter("main", 0).parallel(0, 10, 100).collective("MPI_Barrier", 101..101).leave(101),
        thread().parallel(0, 100, 100),
        rank().enter("main", 0).parallel(0, 10, 10).collective("MPI_Barrier", 11..101).leave(101),
    ]);
    assert_eq!(causes(&report)[0], "0.1 work: 180 (90)");
}

#[test]
fn a_long_interval_gives_the_same_cause_as_a_short_one() {
    let job = |refined: u64| {
        let step = |thread: Thread, nth: u64| thread.region("step", refined + 2 * nth..refined + 2 * nth + 1);
        (0..3000).fold(rank().region("refine", 0..refined), step).collective("MPI_Barrier", refined + 6000..7000)
    };
    assert_eq!(causes(&report([job(1000), job(100)])), ["0.0 refine: 900 (900)"]);
}

#[test]
fn a_symbol_is_demangled() {
    let report = report([rank().region("_ZN4mesh6refineEi", 0..50).send(50..50, to(1)), rank().recv(0..50, from(0))]);
    assert_eq!(causes(&report), ["0.0 mesh::refine(int): 50 (50)"]);
}

/// Each step lets all ranks work for a random time, and then either meet or pass a message along a random pair.
#[test]
fn the_costs_add_up_to_the_waits_in_random_programs() {
    for seed in 1..=50u64 {
        let mut state = seed;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % limit
        };
        let count = 2 + below(7) as usize;
        let (mut ranks, mut now): (Vec<_>, _) = ((0..count).map(|_| rank()).collect(), vec![0; count]);
        let mut extend =
            |nth: usize, more: &dyn Fn(Thread) -> Thread| ranks[nth] = more(std::mem::take(&mut ranks[nth]));
        for _ in 0..30 {
            for (nth, now) in now.iter_mut().enumerate() {
                let start = std::mem::replace(now, *now + 1 + below(200));
                extend(nth, &|thread| thread.region("work", start..*now));
            }
            let (sender, receiver) = (below(count as u64) as usize, below(count as u64) as usize);
            if sender == receiver {
                let end = *now.iter().max().unwrap();
                (0..count).for_each(|nth| extend(nth, &|thread| thread.collective("MPI_Barrier", now[nth]..end)));
                now.fill(end);
            } else {
                let end = now[sender].max(now[receiver]);
                extend(sender, &|thread| thread.send(now[sender]..now[sender], to(receiver as u32)));
                extend(receiver, &|thread| thread.recv(now[receiver]..end, from(sender as u32)));
                now[receiver] = end;
            }
        }
        let report = report(ranks);
        let waited: f64 = report.wait_states.all().iter().map(|(_, state)| state.seconds).sum();
        let charged: f64 = report.root_causes.iter().map(|cause| cause.seconds).sum();
        assert!(waited > 0.0 && (charged / waited - 1.0).abs() < 1e-6, "seed {seed}: {charged} for {waited}");
    }
}

#[test]
fn a_stall_in_rtrace_is_not_charged_to_the_function_that_it_interrupts() {
    let late_by = |[first, second]: [&'static str; 2]| {
        let late = rank().enter("solve", 0).blocked(first, 0..50).blocked(second, 50..99).leave(100);
        causes(&report([late.send(100..100, to(1)), rank().recv(0..100, from(0))]))
    };
    assert_eq!(late_by(["read", "read"]), ["0.0 solve: 100 (100)"]);
    assert!(late_by(["[rtrace]", "read"])[0].starts_with("0.0 solve: 49"));
    assert_eq!(late_by(["[rtrace]", "[rtrace]"]), [""; 0]);
}
