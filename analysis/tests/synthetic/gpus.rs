//! Archives with the streams of GPUs, in Score-P's layout.

use crate::{builder::*, exports::table};
use rtrace_analysis::{Options, Report, Selection};
use rtrace_otf2::RegionRole;
use rtrace_parallel::World;

const LAUNCH: &str = "cudaLaunchKernel";
const SYNC: &str = "cudaDeviceSynchronize";

/// Each as its rank, thread, function and milliseconds.
fn causes(report: &Report) -> Vec<(u32, u32, &str, f64)> {
    let all = report.root_causes.iter();
    all.map(|it| (it.rank, it.thread, it.function.as_deref().unwrap_or("untraced"), ms(it.seconds))).collect()
}

fn waited(report: &Report, kind: &str) -> f64 {
    ms(report.wait_states.all().iter().find(|(name, _)| *name == kind).unwrap().1.seconds)
}

fn critical_path(report: &Report) -> Vec<(&str, f64)> {
    report.critical_path.regions.iter().map(|region| (&*region.name, ms(region.seconds))).collect()
}

/// Three steps of 100 ms. Each launches two kernels, of which `solve` takes as long as given, and ends in a barrier.
fn steps(solve: u64) -> [Thread; 2] {
    let (mut host, mut gpu) = (rank(), stream("CUDA[0:7]"));
    for at in [0, 100, 200] {
        host = host.region(LAUNCH, at..at + 1).region(LAUNCH, at + 1..at + 2).region(SYNC, at + 2..at + 11 + solve);
        host = host.collective("MPI_Barrier", at + 12 + solve..at + 100);
        gpu = gpu.region("scale", at + 1..at + 11).region("solve", at + 11..at + 11 + solve);
    }
    [host, gpu]
}

#[test]
fn a_slow_kernel_is_the_cause_of_the_waits_on_all_ranks() {
    let report = report(Vec::from_iter([18, 88, 18].into_iter().flat_map(steps)));
    assert_eq!((report.ranks, report.processes.len()), (3, 3));
    assert!(matches!(causes(&report)[0], (1, 1, "solve", _)), "{:?}", causes(&report));
    assert_eq!(waited(&report, "wait for GPU"), 3.0 * (97.0 + 2.0 * 27.0));
    assert_eq!(critical_path(&report)[..2], [("solve", 264.0), ("scale", 30.0)]);
    let text = &report.findings[0].text;
    assert!(
        text.starts_with("the kernel solve on rank 1, CUDA[0:7] makes others wait in cudaDeviceSynchronize"),
        "{text}"
    );
    assert!(text.ends_with("Balanced, the run would be up to 42% shorter"), "{text}");
    let kernels = report.gpus.as_ref().unwrap().kernels.iter().map(|it| (&*it.name, it.calls, ms(it.seconds)));
    assert_eq!(kernels.collect::<Vec<_>>(), [("solve", 9, 372.0), ("scale", 9, 90.0)]);
}

#[test]
fn a_starved_gpu_is_charged_to_the_hosts_code() {
    let (mut host, mut gpu) = (rank(), stream("CUDA[0:7]"));
    for at in [0, 100, 200] {
        host = host.region("load_batch", at..at + 89).region(LAUNCH, at + 89..at + 90).region(SYNC, at + 90..at + 100);
        gpu = gpu.region("train", at + 90..at + 100);
    }
    let report = report([host, gpu]);
    assert_eq!(causes(&report), [(0, 0, "load_batch", 267.0), (0, 1, "train", 30.0)]);
    assert_eq!(waited(&report, "idle GPU"), 270.0);
    assert_eq!(
        report.findings[0].text,
        "load_batch on rank 0 leaves the GPU without work for 0.27 s summed over threads and GPUs, 45% of the run"
    );
    let device = &report.gpus.unwrap().devices[0];
    assert_eq!((&*device.name, percent(device.busy_share), percent(device.idle_share)), ("CUDA[0]", 10.0, 90.0));
}

#[test]
fn a_gpu_that_an_mpi_wait_starves_is_charged_to_the_late_rank() {
    let report = report([
        rank().recv(0..80, from(1)).region(LAUNCH, 80..81).region(SYNC, 81..100),
        stream("CUDA[0:7]").region("solve", 81..100),
        rank().region("read_input", 0..80).send(80..80, to(0)),
    ]);
    assert_eq!(causes(&report), [(1, 0, "read_input", 160.0), (0, 1, "solve", 19.0)]);
    assert_eq!(critical_path(&report), [("read_input", 80.0), ("solve", 19.0), (LAUNCH, 1.0)]);
}

#[test]
fn a_copy_that_is_not_overlapped_is_the_first_cause() {
    let (mut host, mut gpu) = (rank(), stream("CUDA[0:7]"));
    for at in [0, 100] {
        host = host.region("cudaMemcpy", at..at + 70).region(LAUNCH, at + 70..at + 70);
        host = host.region("cudaMemcpy", at + 70..at + 100);
        gpu = gpu.copy_to_device(at..at + 70, 700_000_000).region("solve", at + 70..at + 90);
        gpu = gpu.copy_from_device(at + 90..at + 100, 50_000_000);
    }
    let report = report([host, gpu]);
    let (first, text) = (causes(&report)[0], &report.findings[0].text);
    assert!(matches!(first, (0, 1, "copy to device", 120.0..)), "{first:?}");
    assert!(text.starts_with("copies to device on rank 0, CUDA[0:7] make others wait in cudaMemcpy"), "{text}");
    assert!(text.contains("no kernel runs during 100% of the copying"), "{text}");
    assert_eq!(critical_path(&report), [("copy to device", 140.0), ("solve", 40.0), ("copy from device", 20.0)]);
    let device = &report.gpus.unwrap().devices[0];
    let copies = [&device.to_device, &device.from_device].map(|it| (it.count, it.bytes, it.bytes_per_second.round()));
    assert_eq!(copies, [(2, 1_400_000_000, 1e10), (2, 100_000_000, 5e9)]);
}

fn overlapped() -> [Thread; 4] {
    let host = rank().region(LAUNCH, 0..0).region("cudaMemcpyAsync", 20..20).collective("MPI_Barrier", 50..60);
    [
        host.region(SYNC, 60..80).collective("MPI_Barrier", 80..100),
        stream("CUDA[0:7]").region("solve", 0..80),
        stream("CUDA[0:8]").copy_to_device(20..50, 3000),
        stream("CUDA[1:7]"),
    ]
}

#[test]
fn an_overlapped_copy_and_an_idle_stream_cost_nothing() {
    let report = report(overlapped());
    assert_eq!(causes(&report), [(0, 0, "MPI_Barrier", 20.0), (0, 1, "solve", 20.0)]);
    assert_eq!([waited(&report, "wait for GPU"), waited(&report, "idle GPU")], [20.0, 20.0]);
    let devices = report.gpus.unwrap().devices;
    let [used, unused] = &devices[..] else { panic!("there are {} devices", devices.len()) };
    let times = [used.kernel_seconds, used.copy_seconds, used.copy_only_seconds];
    assert_eq!(
        (times.map(ms), [used.mpi_seconds, used.busy_in_mpi_seconds].map(ms)),
        ([80.0, 30.0, 0.0], [30.0, 10.0])
    );
    assert_eq!(used.streams.iter().map(|stream| percent(stream.busy_share)).collect::<Vec<_>>(), [80.0, 30.0]);
    assert_eq!([used.idle_share, unused.idle_share].map(percent), [20.0, 100.0]);
}

#[test]
fn the_figures_follow_the_selected_time() {
    let world = World::alone();
    let selection = Selection { from_seconds: Some(0.04), to_seconds: Some(0.09), ranks: vec![] };
    let options = Options { selection, ..Options::new(&world) };
    let gpus = write(overlapped()).with_options(options, |survey| survey.report()).unwrap().unwrap().gpus.unwrap();
    let device = &gpus.devices[0];
    assert_eq!([device.seconds, device.kernel_seconds, device.mpi_seconds].map(ms), [50.0, 40.0, 20.0]);
    assert_eq!((device.to_device.bytes, ms(device.to_device.seconds)), (1000, 10.0));
}

#[test]
fn a_wait_is_followed_to_the_stream_that_another_depends_on() {
    let report = report([
        rank().region("cudaMemcpyAsync", 0..0).region(LAUNCH, 0..0).region("cudaStreamSynchronize", 0..100),
        stream("CUDA[0:7]").copy_to_device(0..75, 8),
        stream("CUDA[0:8]").region("solve", 75..100),
    ]);
    assert_eq!(causes(&report), [(0, 1, "copy to device", 75.0), (0, 2, "solve", 25.0)]);
    assert_eq!(critical_path(&report), [("copy to device", 75.0), ("solve", 25.0)]);
}

#[test]
fn score_ps_idle_regions_and_driver_calls_change_nothing() {
    let host = rank().region("prepare", 0..60).enter(LAUNCH, 60).region("cuLaunchKernel", 60..60).leave(60);
    let idle = |gpu: Thread, start, end| gpu.enter_as(RegionRole::ARTIFICIAL, "COMPUTE IDLE", start).leave(end);
    let report = report([
        host.enter(SYNC, 60).region("cuCtxSynchronize", 60..100).leave(100),
        idle(idle(stream("CUDA[0:7]"), 0, 60).region("solve", 60..100), 100, 105),
    ]);
    assert_eq!(causes(&report), [(0, 0, "prepare", 60.0), (0, 1, "solve", 40.0)]);
    assert_eq!(percent(report.gpus.unwrap().devices[0].busy_share), 40.0);
}

#[test]
fn without_the_runtimes_calls_an_idle_gpu_is_still_charged_to_the_host() {
    let report = report([
        rank().region("prepare", 0..70).region("finish", 70..100),
        stream("CUDA[0:7]").region("solve", 70..100),
    ]);
    assert_eq!(causes(&report), [(0, 0, "prepare", 70.0)]);
}

fn launches(threads: impl AsRef<[Thread]>) -> Vec<String> {
    table(&write(threads), "gpu_work", &["region", "start_ns", "bytes", "launch_location", "launch_ns"])
}

#[test]
fn work_is_paired_with_its_launch_in_order() {
    // The work of the first launch is not in the archive, and nor is the launch of the last kernel.
    let host = rank().region(LAUNCH, 0..1).region(LAUNCH, 10..11).region(LAUNCH, 12..13).region("cudaMemcpy", 14..40);
    let gpu =
        stream("CUDA[0:7]").region("a", 11..20).region("b", 20..30).copy_from_device(30..40, 64).region("c", 40..50);
    assert_eq!(
        launches([host, gpu]),
        ["a 11 null 0 10", "b 20 null 0 12", "copy from device 30 64 0 14", "c 40 null null null"]
    );
}

#[test]
fn call_sites_pair_the_kernels_that_overtake_each_other() {
    let with_site =
        |thread: Thread, name, site, start, end| thread.enter(name, start).launch_site(start, site).leave(end);
    let host =
        [(1, 0), (1, 1), (2, 2)].into_iter().fold(rank(), |host, (site, at)| with_site(host, LAUNCH, site, at, at));
    let first = with_site(with_site(stream("CUDA[0:7]"), "a", 1, 0, 10), "a", 1, 10, 20);
    let second = with_site(stream("CUDA[0:8]"), "b", 2, 2, 5);
    assert_eq!(launches([host, first, second]), ["a 0 null 0 0", "b 2 null 0 2", "a 10 null 0 1"]);
}
