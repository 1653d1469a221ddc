//! `--message-kind`.

use rtrace_tests::{Mpi, Scene, annotations};

#[test]
fn kinds_and_counters_match_the_programs_own_counts() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "stealing.c", &format!("-I {}", annotations()));
        std::fs::write(scene.path("rules.toml"), "message-kind = ['hdph']").unwrap();
        let printed = scene.trace(&format!("--config rules.toml {} ./app", mpi.launcher(3))).is_clean().stdout;
        let archive = scene.archive();
        assert!(archive.all("MPI_SEND").any(|send| send.text_attribute("MessageKind") == Some("FORWARD")));
        for rank in 0..3 {
            let sends = || archive.all("MPI_SEND").filter(|send| send.location == rank);
            let kinds = ["FISH", "NOWORK", "SCHEDULE", "PUSH", "FORWARD"]
                .map(|kind| sends().filter(|send| send.text_attribute("MessageKind") == Some(kind)).count());
            let counters = ["sparks generated", "sparks converted", "sparks received", "spark pool"];
            let peaks = counters.map(|name| archive.metric(rank, name).into_iter().fold(0.0, f64::max) as usize);
            let line = [&kinds[..4], &peaks, &kinds[4..]]
                .concat()
                .iter()
                .fold(format!("{rank}:"), |line, count| format!("{line} {count}"));
            assert!(printed.lines().any(|own| own == line), "{line} is not among\n{printed}");
            assert_eq!(sends().filter(|send| send.text_attribute("MessageRole") == Some("steal")).count(), kinds[0]);
        }
    }
}

#[test]
fn a_rule_names_a_tag_and_nothing_is_named_without_one() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "stealing.c", &format!("-I {}", annotations()));
    // The byte lies past the end of every message.
    let rules = "--message-kind FAR:byte42=0 --message-kind 'a: chunk:tag=2'";
    for (options, expected) in [(rules, Some("a: chunk")), ("", None)] {
        scene.trace(&format!("{options} {} ./app", mpi.launcher(2))).is_clean();
        let archive = scene.archive();
        assert!(
            archive
                .all("MPI_SEND")
                .all(|send| send.text_attribute("MessageKind") == expected.filter(|_| send.number("Tag") == 2))
        );
    }
    scene.trace("--message-kind FISH true").exits(2).says("NAME:tag=N");
    scene.trace("--message-kind A:tag=1,origin=4 true").exits(2).says("needs a byte");
    scene.trace("--message-kind A:byte9=0,origin=4 --message-kind hdph true").exits(125).says("the same origin");
    scene.trace("--message-kind A:byte1=0 --message-kind hdph true").exits(125).says("must name the same");
}
