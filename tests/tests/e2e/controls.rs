//! Depth, pauses, the budget and the profile.

use rtrace_tests::{Mpi, Scene, annotations};
use std::{fs, io::Write};

const HOT: &str = "-f leaf -f round_of_work -f all_rounds";

#[test]
fn max_depth_counts_functions_and_keeps_mpi_calls() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.compile("gcc", "hot.c", "-O2").trace(&format!("{HOT} --max-depth 2 ./app 2 5")).is_clean();
    assert_eq!(scene.archive().outline(0), "all_rounds[round_of_work round_of_work]");
    scene.build(mpi, "phases.c", &format!("-I {}", annotations()));
    scene.trace(&format!("-f main -f reduce_twice --max-depth 1 -- {} ./app", mpi.launcher(2))).is_clean();
    assert!(scene.archive().outline(0).starts_with("main[MPI_Init MPI_Allreduce MPI_Allreduce MPI_Bcast"));
}

#[test]
fn the_owner_pauses_and_resumes_a_recording_from_outside() {
    let scene = Scene::default();
    scene.compile("gcc", "steps.c", "-O0 && mkfifo input && cp $(command -v rtrace) .");
    let mut job = scene.start("rtrace run -o out --paused -f step ./app < input");
    let mut input = fs::File::options().write(true).open(scene.path("input")).unwrap();
    for (text, then) in [("ab", "resume"), ("c", "resume"), ("d", "pause"), ("ef", "resume"), ("g", "resume")] {
        input.write_all(text.as_bytes()).unwrap();
        job.await_output(text);
        scene.run(&format!("sleep 0.1; rtrace {then} out")).exits(0);
    }
    scene
        .run("setpriv --reuid 65534 --regid 65534 --clear-groups ./rtrace pause out")
        .exits(125)
        .says("another user's");
    drop(input);
    job.finish().is_clean();
    assert_eq!(scene.archive().outline(0), "OFF ON step step OFF ON step");
    scene.run("rtrace pause out").exits(125).says("nothing on this host is recording to out");
}

#[test]
fn functions_in_a_pause_do_not_fill_the_spool() {
    for scene in Scene::tiers() {
        scene.compile("gcc", "hot.c", "-O0").trace(&format!("{HOT} --paused --keep-spool ./app 2 20000")).is_clean();
        assert!(fs::metadata(scene.path("out/rtrace.spool")).unwrap().len() < 20_000);
    }
}

#[test]
fn messages_across_a_pause_have_both_ends_or_none() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "phases.c", &format!("-I {}", annotations())).trace_ranks(mpi, 2, "./app pause").exits(0);
        let archive = scene.archive();
        let outline = "MPI_Init MPI_Recv MPI_Irecv OFF ON MPI_Waitall MPI_Recv MPI_Barrier MPI_Barrier MPI_Finalize";
        assert_eq!(archive.outline(1), outline);
        assert_eq!(archive.all("MPI_RECV").map(|message| message.number("Tag")).collect::<Vec<_>>(), [1, 5]);
        assert_eq!(archive.all("MPI_COLLECTIVE_END").filter(|end| end.word("Operation") == "BARRIER").count(), 4);
        assert_eq!(archive.all("MPI_ISEND_COMPLETE").count(), 0);
    }
}

#[test]
fn the_budget_drops_a_hot_leaf_and_nothing_else() {
    for scene in Scene::tiers() {
        for level in ["-O0", "-O2"] {
            // With the leaf's probes left in, this would take minutes.
            let outcome = scene.compile("gcc", "hot.c", level).trace(&format!("{HOT} --budget 5% ./app 200 1000000"));
            assert_eq!(
                outcome.is_clean().says("over budget: leaf, dropped after").stderr.matches("over budget").count(),
                1
            );
            let archive = scene.archive();
            let rounds = archive.spans("round_of_work");
            assert!(
                rounds.len() == 200
                    && rounds.iter().all(|round| round.around == ["all_rounds"] && !round.is_marked("EndUnseen"))
            );
        }
        scene.trace(&format!("{HOT} --paused --budget 5% ./app 200 1000000")).is_clean().says("over budget: leaf");
        scene.trace(&format!("{HOT} ./app 2 20000")).is_clean();
        assert_eq!(scene.archive().calls("leaf"), 40_000);
    }
}

#[test]
fn a_profile_has_totals_a_prediction_and_advice_that_works() {
    for scene in Scene::tiers() {
        let outcome =
            scene.compile("gcc", "hot.c", "-O0").trace(&format!("{HOT} --profile --keep-spool ./app 4 25000"));
        outcome.is_clean().says("a profile of 100,005 calls").says("100,000  leaf").says("\n    -x leaf\n");
        assert!(
            fs::metadata(scene.path("out/rtrace.spool")).unwrap().len() < 50_000
                && !scene.path("out/traces.otf2").exists()
        );
        let query = "import json; p = json.load(open('out/rtrace-profile.json')); r = {r['name']: r for r in p['regions']}; \
                 print('bytes', p['trace_bytes'], 'gap', round(1e9 * abs(r['all_rounds']['inclusive_seconds'] \
                 - sum(r['exclusive_seconds'] for r in r.values()))))";
        let profile = scene.run(&format!("/usr/bin/python3 -c \"{query}\"")).exits(0);
        assert_eq!(profile.figure("gap"), 0);

        scene.trace(&format!("{HOT} ./app 4 25000")).is_clean();
        let size = scene.run("printf 'bytes '; du -sb out").figure("bytes");
        assert!(profile.figure("bytes").abs_diff(size) < size / 5, "{} for {size}", profile.stdout);
        assert!(!scene.path("out/rtrace-profile.json").exists());
    }
}

#[test]
fn a_profile_counts_mpi_calls_and_predicts_their_size() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let job = format!("-- {} ./app pairs 20000", mpi.launcher(2));
    scene.build(mpi, "flood.c", "-g").trace(&format!("--profile {job}")).is_clean().says("20,000  MPI_Send");
    let predicted = scene.run("tail -2 out/rtrace-profile.json").figure("\"trace_bytes\":");
    scene.trace(&job).is_clean();
    let size = scene.run("printf 'bytes '; du -sb out").figure("bytes");
    assert!(predicted.abs_diff(size) < size / 4, "{predicted} for {size}");
}
