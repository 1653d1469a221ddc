//! `--lang java`.

use rtrace_tests::{Scene, program, wheels};

#[test]
fn chosen_methods_named_threads_and_collections() {
    let scene = Scene::default();
    scene.run(&format!("javac -d . {}", program("Calls.java"))).exits(0);
    scene
        .trace_unchanged("--lang java -f 'Calls.{main,fib,f*s}' -f '*' -x unchosen", "java Calls")
        .exits(0)
        .says("does not compile");
    let archive = scene.archive();
    let expected = "Calls.main[Calls.fib[Calls.fib[Calls.fib Calls.fib] Calls.fib] Calls.loops[Calls.empty Calls.empty] Calls.fib \
                    Calls.catches[Calls.fails! Calls.empty]]";
    assert_eq!(archive.outline(archive.thread("main (")), expected);
    assert_eq!(archive.outline(archive.thread("a worker with a long name (")), "Calls.empty");
    assert_eq!(archive.outline(archive.thread("VM Thread (")), "garbage collection");
    assert_eq!(
        (archive.region("Calls.fib").name("File"), archive.region("Calls.fib").number("Begin")),
        ("Calls.java", 3)
    );
    scene.trace_unchanged("--lang java", "java Calls").is_clean();
    assert_eq!(scene.archive().all("ENTER").count(), 1);
}

#[test]
fn systemds_workers_show_their_tasks_and_iterations() {
    let (scene, home) = (Scene::default(), format!("{}/systemds", wheels()));
    let java = format!("java --add-modules=jdk.incubator.vector -cp '{home}/SystemDS.jar:{home}/lib/*'");
    let job = format!("{java} org.apache.sysds.api.DMLScript -f {} -exec singlenode", program("parfor.dml"));
    assert!(scene.trace(&format!("--lang java {job}")).is_clean().stdout.contains("total 900"));
    let archive = scene.archive();
    assert_eq!(["parfor RANGE", "parfor SET", "parfor iteration"].map(|name| archive.calls(name)), [6, 8, 48]);
    let iterations = archive.spans("parfor iteration");
    assert_eq!(iterations.iter().filter(|one| one.around == ["parfor RANGE"] && !one.is_marked("Unwound")).count(), 24);
    let is_worker = |location| {
        archive.defined("LOCATION").any(|one| one.location == location && one.name("Name").starts_with("PARFOR"))
    };
    assert!(archive.tasks().len() == 14 && archive.tasks().iter().all(|(enter, _)| is_worker(enter.location)));
}
