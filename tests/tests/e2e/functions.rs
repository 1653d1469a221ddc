//! Choosing functions by name, wherever they and their symbols are.

use rtrace_tests::{ARCH, Mpi, Rng, Scene, annotations, program};
use std::fs;

const SOLVED: &str = "solve_all[solve_row solve_row]";

fn with_plugin(scene: &Scene) -> &Scene {
    scene
        .compile("gcc", "solver.c", "-O1 -DPLUGIN -shared -fPIC && mv app libplugin.so.1")
        .compile("gcc", "solver.c", "-O1")
}

#[track_caller]
fn outline(scene: &Scene, arguments: &str) -> String {
    scene.trace(arguments).is_clean();
    scene.archive().outline(0)
}

#[test]
fn programs_of_every_linkage_have_regions_with_file_and_line() {
    let scene = Scene::default();
    for flags in ["-pie -fPIE", "-no-pie -fno-pie", "-static", "-static-pie", "-fno-asynchronous-unwind-tables -gz"] {
        for compiler in ["gcc -O1 -w", "clang -O0 -w"] {
            assert_eq!(
                outline(scene.compile(compiler, "solver.c", flags), "-f 'solve*' ./app"),
                SOLVED,
                "{compiler} {flags}"
            );
            let archive = scene.archive();
            let region = archive.region("solve_all");
            assert!(region.name("File").ends_with("programs/solver.c") && region.number("Begin") == 17, "{region:?}");
        }
    }
}

#[test]
fn libraries_are_covered_when_linked_or_loaded_and_can_be_named() {
    for scene in Scene::tiers() {
        let (job, plugin) = ("./app ./libplugin.so.1", "solve_plugin[solve_inner]");
        assert_eq!(outline(with_plugin(&scene), &format!("-f 'solve*' {job}")), format!("{SOLVED} {plugin}"));
        assert_eq!(outline(&scene, &format!("-f '*' {job}")), format!("main[{SOLVED} {plugin}]"));
        assert_eq!(outline(&scene, &format!("-f 'solve*@libplugin' {job}")), plugin);
        assert_eq!(outline(&scene, &format!("-f 'solve*' -x '*@app' -x solve_inner {job}")), "solve_plugin");
        assert_eq!(outline(&scene, &format!("-f dlopen -f 'print?@libc' {job}")), "dlopen printf");
        scene.compile("gcc", "solver.c", "-O1 -Wl,--no-as-needed ./libplugin.so.1");
        assert_eq!(outline(&scene, &format!("-f solve_plugin -f solve_inner {job}")), plugin);
    }
}

#[test]
fn only_the_job_is_traced_and_each_of_its_processes() {
    let scene = Scene::default();
    scene.compile("gcc", "solver.c", "-O1");
    let mut job =
        scene.start("rtrace run -o out -f 'solve*' sh -c './app; until [ -e done ]; do sleep 0.05; done; ./app'");
    job.await_output("3");
    scene.run("./app && touch done").exits(0);
    job.finish().is_clean();
    assert_eq!(scene.archive().calls("solve_row"), 4);
}

#[test]
fn cpp_is_matched_by_any_of_its_names() {
    let scene = Scene::default();
    scene.compile("g++", "names.cpp", "-O0");
    for (pattern, regions) in [
        ("mesh::Grid::refine", "mesh::Grid::refine(int) mesh::Grid::refine(double)"),
        ("*::refine(double)", "mesh::Grid::refine(double)"),
        ("mesh::sum", "mesh::sum<int>(int) mesh::sum<double>(double)"),
        ("_ZN4mesh4Grid6refineEi", "mesh::Grid::refine(int)"),
        ("*operator[]", "mesh::Grid::operator(int)"),
    ] {
        assert_eq!(outline(&scene, &format!("-f '{pattern}' ./app")), regions);
    }
    assert!(scene.archive().region("mesh::Grid::operator[](int)").text.contains("Aka. \"_ZN4mesh4GridixEi\""));
}

#[test]
fn fortran_is_matched_in_any_case() {
    let scene = Scene::default();
    scene.compile(&format!("gfortran {0}/rtrace.f90 {0}/rtrace_fortran.c", annotations()), "heat.f90", "-O0");
    for patterns in ["-f DIFFUSE -f Report", "-f 'Heat::*' -f 'rep*'", "-f __heat_MOD_diffuse -f report_"] {
        assert_eq!(outline(&scene, &format!("{patterns} ./app")), "heat::diffuse[stencil] OFF ON report");
    }
}

#[test]
fn symbols_come_from_a_debug_file_of_the_same_build() {
    let scene = Scene::default();
    let split = "&& objcopy --only-keep-debug --compress-debug-sections app symbols && strip app";
    scene.compile("gcc", "solver.c", &format!("-O0 {split} && mv symbols other")).compile(
        "gcc",
        "solver.c",
        &format!("-O1 {split}"),
    );
    scene.trace("-f 'solve*' ./app").exits(0).says("app is stripped, so pass --debug-file");
    scene.trace("-f 'solve*' --debug-file other ./app").exits(0).says("--debug-file other was not used");
    assert_eq!(outline(&scene, "-f 'solve*' --debug-file symbols ./app"), SOLVED);
    assert_eq!(scene.archive().region("solve_all").number("Begin"), 17);

    let place = "/usr/lib/debug/.build-id/$(readelf -n app | sed -n 's|.*ID: \\(..\\)|\\1/|p').debug";
    let install = format!("mount -t tmpfs none /usr/lib/debug && install -D symbols {place}");
    fs::write(
        scene.path("by_id"),
        format!("mkdir -p /usr/lib/debug && {install} && rtrace run -o out --force -f 'solve*' ./app"),
    )
    .unwrap();
    scene.run("unshare -m sh by_id").is_clean();
    assert_eq!(scene.archive().outline(0), SOLVED);

    scene.compile(
        "gcc",
        "solver.c",
        &format!("-O1 -Wl,--build-id=none {split} && objcopy --add-gnu-debuglink=symbols app"),
    );
    assert_eq!(outline(&scene, "-f 'solve*' ./app"), SOLVED);
    scene.run("cp other symbols").exits(0);
    scene.trace("-f 'solve*' ./app").exits(0).says("app is stripped");
}

#[test]
fn a_pattern_that_matches_nothing_is_explained() {
    let scene = Scene::default();
    let outcome =
        scene.compile("gcc", "solver.c", "-O1").trace("-f solve_rwo -f 'getpp*' -f main -x main -f zzz ./app");
    let outcome = outcome.exits(0).says("-f 'solve_rwo' matches no function; near names: solve_row, solve_all");
    outcome
        .says("as in 'getpp*@libc.so.6'")
        .says("-f 'main' matches only functions that -x excludes")
        .says("been inlined");
    scene.trace("-f 'solve[' ./app").exits(2).says("backslash");
}

#[test]
fn list_shows_a_program_or_a_process() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "ring.c", "-g");
    let listing = scene.run("rtrace list ./app").exits(0).stdout;
    assert!(listing.contains("  function    main  ") && listing.contains("  mpi         MPI_Bcast\n"), "{listing}");
    let listing = with_plugin(&scene).run("rtrace list app -f 'solve*' -x '*row'").exits(0).stdout;
    assert!(
        listing.lines().count() == 2 && listing.contains("solve_all") && listing.ends_with("solver.c:17\n"),
        "{listing}"
    );
    scene.run("rtrace list app -f solve_al").exits(1).says("near names: solve_all");

    let listing = scene.run("LD_PRELOAD=./libplugin.so.1 sh -c 'rtrace list -p $$; true'").exits(0).stdout;
    assert!(listing.contains("libplugin.so.1\n  function    solve_inner"), "{listing}");
    scene.run("rtrace list -p 0").exits(125).says("no process 0");
    let listing = scene.compile("gcc", "odd_code.c", "-O2").run("rtrace list app -f t_loop").stdout;
    assert!(listing.contains("  skipped     t_loop  it starts with a loop"), "{listing}");
}

#[test]
fn damaged_files_give_a_message() {
    let scene = Scene::default();
    let whole = fs::read(scene.compile("g++", "harm.cpp", "-w -O2").path("app")).unwrap();
    for length in (0..whole.len()).step_by(whole.len() / 20) {
        fs::write(scene.path("cut"), &whole[..length]).unwrap();
        scene.run("rtrace list cut").exits(125).says(&format!("is not an {} ELF file, or is cut short", ARCH.name));
    }
    scene
        .trace("-f 't_*' --debug-file cut ./app none")
        .exits(125)
        .says(&format!("cut is not a whole {} ELF file", ARCH.name));
    scene
        .run("chmod +x cut; rtrace run -o out -f 't_*' ./cut none")
        .exits(0)
        .says(&format!("cut is not an {} ELF file, or is cut short", ARCH.name));
    scene.run("strip -o bare app; rtrace list bare").says("bare is stripped");
    scene
        .run(&format!("rtrace list {}", program("harm.cpp")))
        .exits(125)
        .says(&format!("not an {} ELF file", ARCH.name));

    let mut rng = Rng(1);
    let mut random = || rng.below(usize::MAX);
    for round in 0..150 {
        let mut bytes = whole.clone();
        // Headers and code lie at the start, symbols and section headers at the end.
        for _ in 0..40 {
            let at = [random() % 0x5000, whole.len() - 1 - random() % 0x3000, random() % whole.len()][round % 3];
            bytes[at] = [random() as u8, 0xff][random() % 2];
        }
        fs::write(scene.path("bent"), bytes).unwrap();
        let outcome = scene.run("rtrace list bent");
        assert!(matches!(outcome.code, Some(0 | 1 | 125)), "round {round}: {}", outcome.stderr);
    }
}

#[test]
fn ten_thousand_functions_need_few_descriptors() {
    let scene = Scene::default();
    scene.run(&format!("gcc -O0 {} -o app", program("many.c"))).exits(0);
    scene.run("ulimit -n 1024; rtrace run -o out -f 'function_*' ./app").is_clean();
    let archive = scene.archive();
    let regions = archive.defined("REGION").filter(|region| region.word("Paradigm") != "SAMPLING");
    assert_eq!((regions.count(), archive.all("ENTER").count()), (10_000, 10_000));
}
