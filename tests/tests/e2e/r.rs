//! `--lang r`.

use rtrace_tests::{Mpi, Scene, builds, program};

fn interpreters() -> impl Iterator<Item = String> {
    builds("Rscript", &["r"])
}

fn outline(scene: &Scene, options: &str, command: &str) -> String {
    scene.trace_unchanged(&format!("--lang r {options}"), command).is_clean();
    scene.archive().outline(0)
}

#[test]
fn calls_nest_through_errors_exits_and_methods() {
    for scene in Scene::tiers() {
        let options = "-x 'base::*' -x 'stats::*' -x 'garbage*' -x '(anon*'";
        let expected = "main[fib[fib[fib fib] fib] catches[guarded[fails! tidy[leaf]]! leaf] leaves_early[forces!] \
                    area[area.square[area.default[leaf]]] each[leaf] each[leaf] pauses[OFF ON leaf] collects]";
        for rscript in interpreters() {
            for way in ["", "compiled"] {
                let found = outline(&scene, options, &format!("{rscript} {} {way}", program("calls.R")));
                assert!(found.ends_with(expected), "{way}: {found}");
            }
        }
    }
}

#[test]
fn a_generic_counts_once_and_its_methods_have_their_own_names() {
    for scene in Scene::tiers() {
        let options = "-x 'garbage*' -f main -f '{leaf,+,length}' -f 'area*' -f 'fits*' -f 'Arith*' -f 'length,*' \
                       -f 'unlist,*' -f pay";
        let round = "main[area[area,Square-method[area,Shape-method[leaf]]] area[area,Shape-method[leaf]] \
                     fits[fits,Square,Shape-method[leaf]] fits[fits,ANY,ANY-method[leaf]] \
                     Arith,Shape,Shape-method[leaf] length,Shape-method[leaf] unlist,Shape-method[leaf] \
                     Savings::pay[Account::pay[leaf]]]";
        for rscript in interpreters() {
            let found = outline(&scene, options, &format!("{rscript} {}", program("methods.R")));
            assert!(found.ends_with(&format!("{round} {round}")), "{found}");
        }
    }
}

#[test]
fn samples_name_methods_as_traced_calls_do() {
    let scene = Scene::default();
    for rscript in interpreters() {
        scene.trace(&format!("{rscript} {} 3", program("methods.R"))).exits(0);
        let report = scene.run("rtrace report out --json").json();
        let paths = report["samples"]["call_paths"].as_array().unwrap();
        let calls: Vec<_> = (paths.iter())
            .filter_map(|path| Some([&paths[path["parent"].as_u64()? as usize], path]))
            .map(|call| call.map(|path| path["name"].as_str().unwrap()))
            .collect();
        let expected = [
            ["area", "area,Square-method"],
            ["area,Square-method", "methods::callNextMethod"],
            ["main", "Arith,Shape,Shape-method"],
            ["Savings::pay", "Account::pay"],
        ];
        assert!(expected.iter().all(|call| calls.contains(call)) && !calls.contains(&["area"; 2]), "{calls:?}");
    }
}

#[test]
fn by_default_start_up_and_internal_functions_are_hidden() {
    for scene in Scene::tiers() {
        for rscript in interpreters() {
            let found = outline(&scene, "", &format!("{rscript} {}", program("calls.R")));
            assert!(
                found.starts_with("base::commandArgs[base::character] base::cat[base::stdout main[fib["),
                "{found}"
            );
            assert!(
                found.contains("collects[garbage collection]") && found.contains("base::lapply[each[leaf] each[leaf]]"),
                "{found}"
            );
            assert!(!found.contains("tryCatch") && !found.contains("compiler::"), "{found}");
        }
    }
}

#[test]
fn packages_patterns_and_depth_choose_functions() {
    let scene = Scene::default();
    for rscript in interpreters() {
        let command = format!("{rscript} {}", program("calls.R"));
        let chosen =
            |options: &str| outline(&scene, &format!("-x 'garbage*' {options}"), &command).replace("OFF ON", "");
        assert_eq!(chosen("-f 'stats::*'").trim(), "stats::var");
        assert_eq!(chosen("-f 'area*' -x area.square").trim(), "area[area.default]");
        assert_eq!(chosen("-f fib --max-depth 2").trim(), "fib[fib fib]");
        assert_eq!(chosen("-f tryCatch -f tidy").trim(), "base::tryCatch[tidy]");
        assert_eq!(chosen("--paused -f leaf").trim(), "leaf");
        scene
            .trace(&format!("--lang r -f fibb {command}"))
            .exits(0)
            .says("-f 'fibb' matches no function that was called");
    }
}

#[test]
fn a_garbage_collection_has_its_full_length_and_costs_two_probe_hits() {
    let scene = Scene::default();
    for rscript in interpreters() {
        scene.trace(&format!("--lang r --keep-spool --metrics cpu-time -f gc {rscript} -e 'x <- gc()'")).is_clean();
        let (archive, spool) = (scene.archive(), std::fs::metadata(scene.path("out/rtrace.spool")).unwrap().len());
        let [called, began, ended, returned] = archive.metric(0, "cpu-time")[..] else {
            panic!("{}", archive.outline(0))
        };
        assert!(
            ended - began > 0.5 * (returned - called) && spool < 500_000,
            "{called} {began} {ended} {returned}, {spool} bytes"
        );
    }
}

#[test]
fn metrics_are_on_r_functions_too() {
    let scene = Scene::default();
    scene.trace(&format!("--lang r -f fib -x 'garbage*' --metrics cpu-time Rscript {}", program("calls.R"))).is_clean();
    let times = scene.archive().metric(0, "cpu-time");
    assert!(times.len() == 10 && times.is_sorted() && times[0] < times[9], "{times:?}");
}

#[test]
fn each_worker_has_a_numbered_location_under_its_master() {
    let scene = Scene::default();
    for rscript in interpreters() {
        scene.trace_unchanged("--lang r -f step", &format!("{rscript} {}", program("clusters.R"))).is_clean();
        let archive = scene.archive();
        assert_eq!(archive.processes()[1..], (1..=6).map(|nth| format!("R worker {nth}")).collect::<Vec<_>>());
        assert!(archive.defined("LOCATION_GROUP").skip(1).all(|worker| worker.id("Creator") == Some(0)));
        let steps = |process| archive.regions(process).iter().filter(|&&name| name == "step").count();
        assert_eq!((0..7).map(steps).collect::<Vec<_>>(), [0, 3, 3, 3, 3, 3, 3]);
        let time = |kind, process| archive.all(kind).find(|event| event.location == process).unwrap().time;
        assert!(time("PROGRAM_END", 2) < time("PROGRAM_BEGIN", 5));
    }
}

#[test]
fn rmpis_calls_lie_inside_r_functions() {
    for scene in Scene::both() {
        let launcher = Mpi::OpenMpi4.launcher(1);
        scene.trace(&format!("--lang r -- {launcher} Rscript {}", program("workers.R"))).exits(0).says(" 0 lost");
        let archive = scene.archive();
        let sends = archive.spans("MPI_Send");
        let own = sends.iter().filter(|send| send.around == ["Rmpi::mpi.send"]);
        assert_eq!(own.count(), 4, "{:?}", sends.iter().map(|send| &send.around).collect::<Vec<_>>());
    }
}

#[test]
fn attach_finds_r_in_the_middle_of_its_calls() {
    let scene = Scene::default();
    let script = "inner <- function() Sys.sleep(0.001); outer <- function() inner(); \
                  main <- function() { cat('ready\\n'); while (!file.exists('stop')) outer() }; main(); cat('all was right\\n')";
    std::fs::write(scene.path("job.R"), script).unwrap();
    for rscript in interpreters() {
        let job = scene.start_job(&format!("{rscript} job.R"));
        scene.attach(&job, "--lang r --duration 300ms").is_clean();
        let archive = scene.archive();
        let inner = archive.spans("inner");
        assert!(inner.len() > 2 && inner[1..].iter().all(|span| span.around == ["outer"]), "{}", archive.outline(0));
        scene.attach(&job, "--lang python").exits(125).says("use `rtrace run`");
        scene.stop_job(job);
    }
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let scene = Scene::default();
    let copy = "mkdir -p R/lib R/library/base; cp /usr/lib/R/lib/libR.so R/lib; echo 'Version: 9.1.0' > R/library/base/DESCRIPTION";
    scene.run(copy).exits(0);
    let job = "env R_HOME=/usr/lib/R LD_LIBRARY_PATH=R/lib /usr/lib/R/bin/exec/R --no-echo -e 'q()'";
    scene.trace(&format!("--lang r {job}")).exits(0).says("it is R 9.1.0, and rtrace knows 4.2 to 4.6");
    assert_eq!(scene.archive().all("ENTER").count(), 0);
    scene.trace("--lang ruby true").exits(2).says("the languages are r, python, java");
}
