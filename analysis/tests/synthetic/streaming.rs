//! Long traces: the limits on memory, and the division among processes, must not change what the report says.

use crate::builder::*;
use rtrace_analysis::{Limits, Options, Report, Selection};
use rtrace_parallel::World;
use serde_json::{Value, to_value};

/// A few hundred events of each rank are as much to these as billions are to the defaults.
const TIGHT: Limits = Limits {
    window_events: 40,
    window_events_per_location: 0,
    look_ahead_events: 30,
    exact_steps: 8,
    kept_episodes: 12,
    part_rows: 100,
};

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// Ranks that work for random times, and then meet in a random way. `slow` takes far longer on rank 1 now and then. A
/// receive that is posted at the start is the last to complete.
fn random_job(seed: u64, rounds: u64) -> Vec<Thread> {
    let mut dice = Dice(seed);
    let count = 3 + dice.below(4) as usize;
    let mut times = vec![0; count];
    let [left, right] = [count - 1, 1].map(|step| move |rank: usize| (rank + step) % count);
    let mut threads: Vec<_> = (0..count).map(|_| rank().enter("main", 0).irecv(0, 0)).collect();
    for round in 1..=rounds {
        let mut work = |(rank, mut thread): (usize, Thread)| {
            let slow = if rank == 1 && round % 8 == 3 { 9000 } else { 10 };
            for (name, length) in [("slow", slow)].into_iter().chain((0..dice.below(12)).map(|nth| ("steady", 7 + nth)))
            {
                thread = thread.region(name, times[rank]..times[rank] + length);
                times[rank] += length;
            }
            thread
        };
        threads = threads.into_iter().enumerate().map(&mut work).collect();
        let (arrivals, choice, tag) = (times.clone(), dice.below(8), dice.below(3) as u32);
        let last = *arrivals.iter().max().unwrap();
        let meet = |(rank, thread): (usize, Thread)| {
            let (start, peers) = (arrivals[rank], (from(left(rank) as u32).tag(tag), to(right(rank) as u32).tag(tag)));
            let needed = [last, arrivals[0], *arrivals[..=rank].iter().max().unwrap()];
            times[rank] =
                1 + start.max(needed.get(choice as usize).copied().unwrap_or(arrivals[left(rank)]) + 1).max(start + 1);
            match choice {
                0..3 => {
                    thread.collective(["MPI_Allreduce", "MPI_Bcast", "MPI_Scan"][choice as usize], start..times[rank])
                }
                3..5 => thread.send(start..start + 1, peers.1).recv(start + 1..times[rank], peers.0),
                _ => (thread.irecv(start, round).isend(start, peers.1, rounds + round))
                    .wait_for_receives(start..times[rank], &[(round, peers.0)])
                    .wait_for_send(times[rank]..times[rank], rounds + round),
            }
        };
        threads = threads.into_iter().enumerate().map(meet).collect();
    }
    let end = |(rank, thread): (usize, Thread)| {
        let (start, end) = (times[rank], times[rank].max(times[left(rank)]) + 2);
        let sent = thread.send(start..start + 1, to(right(rank) as u32).tag(9));
        sent.wait_for_receives(start + 1..end, &[(0, from(left(rank) as u32).tag(9))]).leave(end + rank as u64)
    };
    threads.into_iter().enumerate().map(end).collect()
}

#[test]
fn tight_limits_change_no_figure_but_the_division_among_root_causes() {
    for seed in 0..40 {
        println!("seed {seed}");
        let archive = write(random_job(seed, 60));
        let [whole, streamed] = [Limits::default(), TIGHT].map(|limits| archive.report_with(1, limits));
        let [one, other] = [&whole, &streamed].map(|report| to_value(report).unwrap());
        for key in ["profile", "traffic", "wait_states", "critical_path", "efficiency", "warnings"] {
            assert_alike(&one[key], &other[key], key);
        }
        let [exact, estimated] = [&whole, &streamed].map(|report| &report.root_causes[0]);
        assert_eq!((estimated.rank, estimated.function.as_deref()), (1, Some("slow")));
        assert!((estimated.seconds / exact.seconds - 1.0).abs() < 0.03, "{} for {}", estimated.seconds, exact.seconds);
    }
}

#[test]
fn several_processes_give_exactly_the_report_of_one() {
    for seed in 0..12 {
        let archive = write(random_job(seed, 30));
        let json = |processes| serde_json::to_string(&archive.report_with(processes, TIGHT)).unwrap();
        assert_eq!(json(1), json(2 + seed as usize % 7), "seed {seed}");
    }
}

fn select(archive: &Written, from: Option<f64>, to: Option<f64>, ranks: &[u32]) -> Report {
    let selection =
        Selection { from_seconds: from, to_seconds: to, ranks: ranks.iter().map(|&rank| rank..=rank).collect() };
    let world = World::alone();
    archive
        .with_options(Options { selection, limits: TIGHT, ..Options::new(&world) }, |it| it.report().unwrap().unwrap())
}

/// The figures that add up over parts of a run.
fn sums(report: &Report) -> Value {
    let regions = report.profile.regions.iter().map(|region| region.exclusive.seconds).sum::<f64>();
    let waits = report.wait_states.all().map(|(_, state)| state.seconds);
    to_value([&[regions][..], &waits].concat()).unwrap()
}

fn sum_of(parts: &[Report]) -> Value {
    let all: Vec<_> = parts.iter().map(sums).collect();
    (0..all[0].as_array().unwrap().len())
        .map(|nth| all.iter().map(|own| own[nth].as_f64().unwrap()).sum::<f64>())
        .collect()
}

#[test]
fn the_parts_of_a_run_add_up_to_the_whole() {
    for seed in 0..12 {
        let archive = write(random_job(seed, 30));
        let whole = select(&archive, None, None, &[]);
        let [early, late] = [0.31, 0.74].map(|share| Some((share * whole.seconds * 1e3).floor() / 1e3 + 0.0005));
        let parts = [(None, early), (early, late), (late, None)].map(|(from, to)| select(&archive, from, to, &[]));
        assert_alike(&sums(&whole), &sum_of(&parts), "times");
        assert_eq!(parts.iter().map(|part| part.traffic.messages).sum::<u64>(), whole.traffic.messages);
        assert!(
            parts.iter().all(|part| part.warnings.is_empty() && ms(part.critical_path.seconds) == ms(part.seconds))
        );
        let ranks: Vec<_> = (0..whole.ranks as u32).map(|rank| select(&archive, None, None, &[rank])).collect();
        assert_alike(&sums(&whole), &sum_of(&ranks), "ranks");
    }
}

#[test]
fn a_selection_cuts_waits_short_and_still_names_their_cause() {
    let archive = write([rank().recv(0..101, from(1)), rank().region("late", 0..100).send(100..101, to(0))]);
    let report = select(&archive, Some(0.02), Some(0.05), &[0]);
    assert_eq!((ms(report.start_seconds), ms(report.seconds), report.ranks), (20.0, 30.0, 1));
    assert_eq!(report.profile.regions.iter().map(|region| &*region.name).collect::<Vec<_>>(), ["MPI_Recv"]);
    let cause = &report.root_causes[0];
    assert_eq!((cause.rank, cause.function.as_deref(), ms(cause.seconds)), (1, Some("late"), 30.0));
    assert_eq!(
        report.critical_path.ranks.iter().map(|share| (share.rank, ms(share.seconds))).collect::<Vec<_>>(),
        [(1, 30.0)]
    );
}

/// The ranks meet their neighbours hundreds of times between two reductions.
#[test]
fn a_delay_long_before_a_reduction_is_its_cause() {
    let thread = |own: u32| {
        let (mut thread, mut time) = (rank(), 0);
        for step in 0..600 {
            let jitter = |rank: u32| u64::from((rank + step) % 2);
            let length = |rank: u32| 10 + jitter(rank) + if rank == 3 && step % 200 == 5 { 3000 } else { 0 };
            let (arrival, end) = (time + length(own), time + length(own).max(length(own ^ 1)) + 2);
            thread = thread.region(if step % 200 == 5 { "rare" } else { "usual" }, time..arrival);
            (thread, time) =
                (thread.send(arrival..arrival + 1, to(own ^ 1)).recv(arrival + 1..end, from(own ^ 1)), end);
            if step % 200 == 199 {
                // Rank 2 comes last, although it has only waited for rank 3.
                let (arrival, end) = (time + u64::from(own == 2), time + if own < 2 { 3002 } else { 2 });
                (thread, time) = (thread.collective("MPI_Allreduce", arrival..end), end);
            }
        }
        thread
    };
    let archive = write([0, 1, 2, 3].map(thread));
    let [whole, streamed] = [Limits::default(), TIGHT].map(|limits| archive.report_with(1, limits));
    let [exact, estimated] = [&whole, &streamed].map(|report| &report.root_causes[0]);
    assert_eq!((estimated.rank, estimated.function.as_deref()), (3, Some("rare")));
    assert!((estimated.seconds / exact.seconds - 1.0).abs() < 0.03, "{} for {}", estimated.seconds, exact.seconds);
}

#[test]
fn a_large_table_is_written_in_parts_with_all_its_rows() {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let (archive, folder, world) = (write(random_job(1, 30)), tempfile::tempdir().unwrap(), World::alone());
    let options = Options { limits: TIGHT, ..Options::new(&world) };
    archive
        .with_options(options, |survey| survey.export(rtrace_analysis::export::Format::Parquet, folder.path()))
        .unwrap();
    let rows = |part: std::fs::DirEntry| {
        SerializedFileReader::new(std::fs::File::open(part.path()).unwrap())
            .unwrap()
            .metadata()
            .file_metadata()
            .num_rows()
    };
    let parts: Vec<_> = folder.path().join("states.parquet").read_dir().unwrap().flatten().map(rows).collect();
    let calls: u64 = archive.report_with(1, TIGHT).profile.regions.iter().map(|region| region.calls).sum();
    assert!(parts.len() > 3 && parts.iter().all(|&rows| rows <= 100), "{parts:?}");
    assert_eq!(parts.iter().sum::<i64>(), calls as i64);
    assert!(folder.path().join("locations.parquet").is_file() && folder.path().read_dir().unwrap().count() == 10);
}
