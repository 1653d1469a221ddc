//! The metric `rss`, from the recorder's readings.

use crate::{
    cluster::{Cluster, LATENCY, skewed},
    script::Script,
};
use rtrace_spool::{Metadata, Writer};
use rtrace_tests::Archive;
use std::{fs, io::Write};

fn readings(source: &str, pid: u32, values: &[(u64, u64)]) -> Metadata {
    Metadata::Readings { source: source.into(), pid, values: values.into() }
}

#[test]
fn samples_go_between_the_first_threads_events_and_within_its_life() {
    let mut job = Script::new(1, 1);
    job.at(100).enter("Barrier", &[crate::WORLD]).at(200).leave().thread().send(0, 0, 0).rank(0).at(300).exit(0);
    job.write_metadata(&readings("rss", 100, &[(0, 1), (50, 2), (150, 3)])).write_metadata(&readings(
        "rss",
        100,
        &[(250, 4), (400, 5)],
    ));
    job.write_metadata(&readings("other", 100, &[(60, 6)])).write_metadata(&readings("rss", 999, &[(60, 7)]));
    let (_, archive) = job.merge();
    assert_eq!(archive.metric(0, "rss"), [2.0, 3.0, 4.0]);
    assert_eq!(archive.all("METRIC").map(|event| event.time).collect::<Vec<_>>(), [50, 150, 250]);
    let definitions = |kind| archive.defined(kind).map(|definition| definition.text.clone()).collect::<String>();
    let member = definitions("METRIC_MEMBER");
    assert!(member.contains("ABSOLUTE") && member.contains("\"bytes\""), "{member}");
    assert!(definitions("METRIC_CLASS").contains("ASYNCHRONOUS"));
}

#[test]
fn a_sample_of_a_reused_pid_goes_to_the_process_of_its_time() {
    let mut job = Script::new(0, 0);
    job.rank(0).creation(7).at(100).exit(0).rank(1).at(200).creation(7).at(300).exit(0);
    let (_, archive) = job.write_metadata(&readings("rss", 7, &[(50, 1), (150, 2), (250, 3)])).merge();
    assert_eq!([0, 1].map(|location| archive.metric(location, "rss")), [[1.0], [3.0]]);
}

#[test]
fn without_samples_the_metric_is_not_defined() {
    assert_eq!(Script::new(1, 1).merge().1.defined("METRIC_MEMBER").count(), 0);
}

#[test]
fn samples_are_on_the_common_clock() {
    let folder = tempfile::tempdir().unwrap();
    let job = Cluster { hosts: 3, ranks_a_host: 1, steps: 100, period: 10_000_000, has_barriers: true, error: skewed };
    let spools = job.write(folder.path());
    for (host, spool) in (0..).zip(&spools) {
        // All hosts have the same pid, and take their sample at the same true time.
        let extra = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(extra.reopen().unwrap()).unwrap();
        let header = writer.bytes() as usize;
        writer.write_metadata(&readings("rss", 1, &[(job.local(host, 500_000_000), host)])).unwrap();
        let frame = &fs::read(extra.path()).unwrap()[header..];
        fs::File::options().append(true).open(spool).unwrap().write_all(frame).unwrap();
    }
    rtrace_merge::merge(&spools, folder.path(), Default::default(), &|_| ()).unwrap();
    let archive = Archive::read(&folder.path().join("traces.otf2"));
    assert_eq!([0, 1, 2].map(|location| archive.metric(location, "rss")), [[0.0], [1.0], [2.0]]);
    let times = || archive.all("METRIC").map(|event| event.time);
    assert!(times().max().unwrap() - times().min().unwrap() < LATENCY);
}

#[test]
fn a_profile_ignores_samples() {
    let mut job = Script::new(1, 1);
    job.write_metadata(&readings("rss", 100, &[(2, 1)])).write_metadata(&Metadata::Totals { totals: vec![], lost: 3 });
    assert_eq!(rtrace_merge::profile(&[job.path()]).unwrap().unwrap().lost, 3);
}
