//! Several hosts' spools. Reading an archive checks that no message goes back in time.

use crate::cluster::{Cluster, LATENCY, skewed};
use rtrace_merge::{Dropped, Summary};
use rtrace_tests::Archive;
use std::path::PathBuf;

const JOB: Cluster =
    Cluster { hosts: 5, ranks_a_host: 2, steps: 400, period: 10_000_000, has_barriers: true, error: skewed };

fn merge(job: &Cluster, choose: fn(&mut Vec<PathBuf>)) -> anyhow::Result<(Summary, Archive)> {
    let folder = tempfile::tempdir()?;
    let mut spools = job.write(folder.path());
    choose(&mut spools);
    let summary = rtrace_merge::merge(&spools, folder.path(), Default::default(), &|_| ())?;
    Ok((summary, Archive::read(&folder.path().join("traces.otf2"))))
}

/// The largest difference between the ranks' start times or end times.
fn disagreement(archive: &Archive) -> u64 {
    let spread = |kind| {
        let times = || archive.all(kind).map(|event| event.time);
        times().max().unwrap() - times().min().unwrap()
    };
    spread("PROGRAM_BEGIN").max(spread("PROGRAM_END"))
}

#[test]
fn skewed_clocks_are_recovered_within_a_latency() {
    for has_barriers in [true, false] {
        let (summary, archive) = merge(&Cluster { has_barriers, ..JOB }, |_| ()).unwrap();
        assert_eq!((summary.hosts, summary.dropped, &summary.warnings), (5, Dropped::default(), &vec![]));
        assert_eq!((archive.all("MPI_RECV").count(), archive.defined("SYSTEM_TREE_NODE").count()), (4000, 6));
        let (error, admitted) = (disagreement(&archive), summary.clock_uncertainty.unwrap().as_nanos() as u64);
        assert!(error < LATENCY && error <= admitted && admitted < 10 * LATENCY, "{error} ns, {admitted} admitted");
    }
}

#[test]
fn a_clock_whose_rate_changes_is_followed() {
    let (summary, archive) =
        merge(&Cluster { error: |host, time| host as f64 * 2e4 * (time / 1e9).sin(), ..JOB }, |_| ()).unwrap();
    assert_eq!((archive.all("MPI_RECV").count(), summary.warnings), (4000, vec![]));
}

#[test]
fn without_messages_the_wall_clocks_stand_and_that_is_said() {
    let (summary, archive) = merge(&Cluster { steps: 0, error: |host, _| host as f64 * 1e6, ..JOB }, |_| ()).unwrap();
    assert_eq!((disagreement(&archive), summary.clock_uncertainty), (4_000_000, None));
    assert!(summary.warnings[0].contains("as well as their wall clocks"));
}

#[test]
fn a_missing_host_is_named_and_a_copy_is_refused() {
    let (summary, archive) = merge(&JOB, |spools| _ = spools.remove(2)).unwrap();
    assert!(summary.is_partial && archive.processes().len() == 10 && archive.all("MPI_RECV").count() == 2400);
    assert!(
        summary.warnings[0].ends_with("no spool from host002")
            && summary.warnings[1].starts_with("2 of 10 ranks (4-5)")
    );
    let refusal = merge(&JOB, |spools| spools.push(spools[1].clone())).err().unwrap();
    assert!(refusal.to_string().contains("copies of one spool"));
}
