//! Figures and names in the report.

use crate::viewer::browse;
use rtrace_tests::{Mpi, Scene};
use serde_json::Value;
use std::{collections::BTreeSet, fs};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn all(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn report(scene: &Scene) -> Value {
    scene.run("rtrace report out --json").json()
}

#[test]
fn queries_before_init_and_after_finalize_do_not_count_as_start_or_end() {
    let world = (Mpi::OpenMpi4, "", "MPI_Init", "MPI_Finalize");
    for (mpi, flags, init, finalize) in [world, (Mpi::Mpich4, "-DSESSION", "MPI_Session_init", "MPI_Session_finalize")]
    {
        let scene = Scene::default();
        scene.build(mpi, "start_and_end.c", flags).trace(&format!("-f 'MPI_*' {} ./app", mpi.launcher(2))).exits(0);
        let (archive, report) = (scene.archive(), report(&scene));
        assert_eq!([archive.calls("MPI_Initialized"), archive.calls("MPI_Finalized")], [40, 40]);
        let times = |kind, call| {
            [0, 1].map(|rank| {
                let mut own = archive.all(kind).filter(|event| event.location == rank);
                own.find(|event| event.name("Region") == call).unwrap().time as f64
            })
        };
        let (started, ending, ended) = (times("LEAVE", init), times("ENTER", finalize), times("LEAVE", finalize));
        let (start, end) = (started[0].max(started[1]), ending[0].max(ending[1]));
        let useful = [0, 1].map(|rank| ending[rank] - start + (end - ended[rank]).max(0.0));
        let expected = (useful[0] + useful[1]) / 2.0 / (end - start);
        let found = number(&report["efficiency"]["without_start_and_end"]["parallel"]);
        assert!((found - expected).abs() < 0.02, "{found} for {expected} with {init}");
        if init == "MPI_Init" {
            let on_path = all(&report["critical_path"]["ranks"]).find(|share| share["rank"] == 1).unwrap();
            assert!(number(&on_path["seconds"]) > 0.4, "{on_path}");
        }
    }
}

#[test]
fn a_finding_charges_a_rank_only_with_its_own_part_and_sums_are_labelled() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    scene.build(mpi, "late_by_turns.c", "-g");
    // With samples, the findings would name the function that sleeps before both calls.
    scene.trace(&format!("--sample-rate 0 {} ./app", mpi.launcher(2))).is_clean();
    let report = report(&scene);
    let finding = |start: &str| {
        all(&report["findings"]).find(|finding| finding["text"].as_str().unwrap().contains(start)).expect(start)
    };
    // A little of each wait is charged to the MPI calls before it, which take longer on one rank than on the other.
    let is_about = |finding: &Value, wait: &Value| {
        assert!(
            (0.85..1.15).contains(&(number(&finding["seconds"]) / number(&wait["seconds"]))),
            "{finding} for {wait}"
        );
    };
    for cause in all(&report["wait_states"]["wait_at_barrier"]["causes"]) {
        let own = finding(&format!("rank {} arrives late at MPI_Barrier", cause["rank"]));
        is_about(own, cause);
    }
    is_about(finding("by turns"), &report["wait_states"]["wait_at_nxn"]);
    for finding in all(&report["findings"]) {
        assert!(finding["text"].as_str().unwrap().contains("s summed over ranks"), "{finding}");
    }
    let text = scene.run("rtrace report out").exits(0).stdout;
    assert!(text.contains("\nRegions summed over ranks") && text.contains("\nCall paths summed over ranks"), "{text}");

    scene.compile("gcc", "hot.c", "-O0").run("rtrace run -o out --force -f leaf ./app 1 10").exits(0);
    assert!(!scene.run("rtrace report out").exits(0).stdout.contains("summed"));
    scene.compile("gcc", "teams.c", "-fopenmp").run("rtrace run -o out --force ./app").exits(0);
    assert!(scene.run("rtrace report out").exits(0).stdout.contains("\nRegions summed over threads"));
}

#[test]
fn each_missing_or_damaged_file_of_a_two_host_archive_is_named() {
    let scene = Scene::default();
    scene
        .run(&format!("mkdir out; cp '{}'/spools/version-2-* out; rtrace merge out", env!("CARGO_MANIFEST_DIR")))
        .exits(0);
    let files = scene.run("find out -type f").stdout;
    assert!(files.lines().count() >= 6 && number(&report(&scene)["seconds"]) < 60.0, "{files}");
    for file in files.lines() {
        let whole = fs::read(scene.path(file)).unwrap();
        fs::remove_file(scene.path(file)).unwrap();
        scene.run("rtrace report out").exits(125).says(file);
        scene.run("rtrace export out --format perfetto -o trace").exits(125).says(file);
        for length in [0, 18, whole.len() / 2, whole.len() - 4] {
            fs::write(scene.path(file), &whole[..length]).unwrap();
            scene.run("rtrace report out").exits(125).says(file);
        }
        fs::write(scene.path(file), whole).unwrap();
    }
    // This file comes from another archive. It is intact, but has no clock offsets.
    scene.run("rtrace run -o other true; cp other/traces/0.def out/traces/1.def").exits(0);
    scene.run("rtrace report out").exits(125).says("out/traces/1.def");
}

#[test]
fn shortened_cpp_names_keep_the_function_name_and_stay_distinct() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    // The second kernels' symbols have more than 2,000 bytes.
    for (flags, site) in [("-DLENGTH=40", "+0x"), ("-DLENGTH=400 -g", " (kernels.cpp:")] {
        scene.build(mpi, "kernels.cpp", &format!("-O0 -std=c++17 {flags}"));
        scene.trace(&format!("--sample-rate 0 -f '*::execute' {} ./app", mpi.launcher(2))).is_clean();
        let text = scene.run("rtrace report out").exits(0).stdout;
        let caller = "exchange(Atoms*, float*, int)";
        assert!(text.contains(&format!("MPI_Barrier under {caller}{site}")), "{text}");
        assert!(text.contains(&format!("rank 0 at MPI_Barrier in {caller}")), "{text}");
        let kernels = |names: Vec<&str>| -> BTreeSet<String> {
            let own = names.into_iter().filter_map(|name| name.split_once("Kokkos::Impl::ParallelFor<"));
            own.map(|(_, rest)| rest.split_once(">::execute(").expect(rest).0.into()).collect()
        };
        let in_tables = kernels(text.lines().collect());
        assert_eq!(in_tables.len(), 2, "{text}");
        // A finding is a sentence or two, and is wrapped by the terminal.
        assert!(text.lines().all(|line| line.len() < if line.contains("Balanced") { 250 } else { 200 }), "{text}");
        if site == "+0x" {
            assert_eq!(in_tables, ["...TagEnergy...".into(), "...TagForces...".into()].into());
            scene.run("rtrace report out --html page.html").exits(0);
            let shown = browse(&scene, "names page.html");
            assert_eq!(kernels(all(&shown["names"]).map(|name| name.as_str().unwrap()).collect()), in_tables);
        }
    }
}

/// Runs the job with `./app` installed in `/usr/sbin`.
fn trace_installed(scene: &Scene, options: &str, launcher: &str) -> rtrace_tests::Outcome {
    let install = "mount -t tmpfs none /usr/sbin && cp app /usr/sbin";
    let trace = format!("rtrace run -o out --force {options} -- {launcher} /usr/sbin/app");
    scene.run(&format!("unshare -m sh -c \"{install} && {trace}\"")).exits(0)
}

#[test]
fn a_wildcard_covers_an_installed_application_and_a_stripped_one_is_reported() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let launcher = format!("env {}", mpi.launcher(2));
    trace_installed(scene.build(mpi, "ring.c", ""), "-f '*'", &launcher).is_clean();
    assert_eq!(scene.archive().calls("main"), 2);
    scene.run("strip app").exits(0);
    for pattern in ["*", "h_psi"] {
        let said = trace_installed(&scene, &format!("-f '{pattern}'"), &launcher).says("; app is stripped").stderr;
        assert!(!said.contains("inlined"), "{said}");
    }
    scene.trace(&format!("-f '*' {launcher} ./app")).exits(0).says("app is stripped");

    trace_installed(scene.compile("gcc", "solver.c", "-O0"), "-f '*'", "").is_clean();
    assert_eq!(scene.archive().calls("solve_all"), 1);
    trace_installed(scene.compile("gcc", "solver.c", "-s"), "-f solve_all", "").says("app is stripped");
}

#[test]
fn a_wildcard_covers_the_library_with_an_installed_applications_code() {
    let listed = Scene::default().run("rtrace list lmp -f '*'").exits(0).says("lmp is stripped").stdout;
    let files: Vec<_> = listed.lines().filter(|line| line.starts_with('/')).collect();
    assert!(listed.contains("LAMMPS_NS::PairLJCut::compute(int, int)"), "{files:?}");
    assert!(!files.iter().any(|file| file.contains("libfftw") || file.contains("libc.so")), "{files:?}");
}

#[test]
fn call_sites_survive_a_path_that_is_not_utf_8() {
    let (mpi, folder) = (Mpi::Mpich4, r"$(printf 'caf\351')");
    let has_sites = |scene: &Scene| {
        let archive = scene.archive();
        let sites: Vec<_> = archive.all("ENTER").filter(|event| event.name("Region") == "MPI_Bcast").collect();
        assert_eq!((sites.len(), archive.traffic().len()), (2, 2));
        assert!(sites.iter().all(|event| event.text_attribute("Caller").is_some_and(|site| site.contains("ring.c:"))));
    };
    for scene in Scene::both() {
        scene.build(mpi, "ring.c", &format!("-g && mkdir {folder} && mv app {folder}"));
        scene.trace(&format!("-f main {} {folder}/app", mpi.launcher(2))).is_clean();
        has_sites(&scene);
        assert_eq!(scene.archive().calls("main"), 2);
    }
    let scene = Scene::default();
    scene.build(
        mpi,
        "ring.c",
        &format!("-g && mkdir {folder} && mv app {folder} && cp $(command -v rtrace) . && chown 1 ."),
    );
    let user = "setpriv --reuid 1 --regid 1 --clear-groups ./rtrace";
    scene.run(&format!("{user} run -o out {} {folder}/app", mpi.launcher(2))).is_clean();
    has_sites(&scene);

    let library = format!("-shared -fPIC && mv app {folder}/libsolver.so");
    scene.compile("gcc", "solver.c", &library).compile(
        "gcc",
        "ids.c",
        &format!("-L{folder} -Wl,--no-as-needed,-rpath,$PWD/{folder} -lsolver"),
    );
    assert!(
        scene.run("rtrace list app -f solve_all").exits(0).stdout.contains("libsolver.so\n  function    solve_all")
    );
    scene.run(&format!("rtrace run -o {folder} true")).exits(0).says(r"archive: $'caf\xe9/traces.otf2'");
}
