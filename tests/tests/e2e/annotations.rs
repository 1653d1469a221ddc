//! Annotated code is traced with no option.

use rtrace_tests::{ARCH, Archive, Scene, annotations, program, rustc};

fn markers(archive: &Archive) -> Vec<&str> {
    archive.all("PARAMETER_STRING").map(|marker| marker.name("Value")).collect()
}

#[test]
fn c_and_cpp() {
    for scene in Scene::tiers() {
        let start = format!("whole[étape 0[marked] {}[marked] OFF ON marked bare[./app]", "0".repeat(239));
        for compiler in ["gcc -std=c99", "clang -std=c11", "g++ -x c++", "clang++ -x c++"] {
            for flags in ["-O0", &format!("-O2 {} -ffunction-sections -Wl,--gc-sections", ARCH.protection)] {
                scene.compile(compiler, "annotated.c", &format!("-Wall -Wextra -pedantic -Werror {flags}"));
                scene.trace_unchanged("", "./app").is_clean();
                let archive = scene.archive();
                let outline = archive.outline(0).replace("marked()", "marked").replace("(char const*)", "");
                let end = if compiler.contains("++") { " twice<int>(int)[thrown]!]" } else { "]" };
                assert_eq!(outline, format!("{start}{end}"), "{compiler} {flags}");
                assert_eq!([archive.metric(0, "pool"), archive.metric(0, "residual")], [vec![-5.0, 5.0], vec![0.25]]);
                assert_eq!(markers(&archive), ["checkpoint"]);
            }
        }
        scene
        .run("/usr/bin/python3 -c \"import otf2; print(sum(1 for _ in otf2.reader.Reader('out/traces.otf2').events))\"")
        .exits(0);
    }
}

#[test]
fn annotations_survive_stripping_need_no_library_and_can_be_compiled_out() {
    let scene = Scene::default();
    for compiler in ["gcc", "g++ -x c++"] {
        scene.compile(compiler, "annotated.c", "-O2 -s").trace("./app").is_clean();
        assert_eq!(scene.archive().spans("app+0x").len(), if compiler == "gcc" { 4 } else { 5 });
    }
    scene.trace("-x 'rtrace:*' ./app").is_clean();
    assert!(scene.archive().regions(0).iter().all(|name| name.starts_with("app+0x")));
    assert!(!scene.run("ldd app; nm -D app").stdout.contains("rtrace"));
    assert!(scene.run("readelf -n app").stdout.contains("Provider: rtrace"));
    scene.compile("gcc", "annotated.c", "-Wall -Wextra -Werror -DRTRACE_DISABLE").trace("./app").is_clean();
    assert_eq!(scene.archive().outline(0), "");
}

#[test]
fn an_inline_function_with_the_attribute_links_from_two_files() {
    let scene = Scene::default();
    let shared = "#include <rtrace.h>\nRTRACE_FUNCTION inline int shared(int n) { rtrace_marker(\"m\"); return n; }\n";
    std::fs::write(scene.path("a.cpp"), format!("{shared}int other(int n) {{ return shared(n); }}")).unwrap();
    std::fs::write(
        scene.path("b.cpp"),
        format!("{shared}int other(int); int main(int n, char **) {{ return other(n) - shared(n); }}"),
    )
    .unwrap();
    for compiler in ["g++", "clang++"] {
        scene.run(&format!("{compiler} -O2 -I {} a.cpp b.cpp -o app", annotations())).exits(0);
        scene.trace("./app").is_clean();
        assert_eq!((scene.archive().calls("shared(int)"), markers(&scene.archive()).len()), (2, 2));
    }
}

#[test]
fn regions_that_do_not_nest_are_marked_and_counted() {
    for scene in Scene::tiers() {
        scene
            .compile("gcc", "annotated.c", "-O2")
            .trace("./app overlap")
            .exits(0)
            .says("2 annotated regions do not nest");
        assert_eq!(scene.archive().outline(0), "first[second]? never ended?");
    }
}

#[test]
fn a_pause_applies_to_its_process_and_later_children() {
    for scene in Scene::tiers() {
        scene.compile("gcc", "annotated.c", "-O2").trace("./app fork").is_clean();
        assert_eq!([0, 1].map(|location| scene.archive().outline(location)), ["OFF", "OFF ON marked"]);
        scene.trace("--paused ./app").is_clean();
        assert_eq!(scene.archive().outline(0), "OFF ON marked bare[./app]");
    }
}

#[test]
fn fortran() {
    for scene in Scene::tiers() {
        let compiler = format!("gfortran -Wall -Werror {0}/rtrace.f90 {0}/rtrace_fortran.c", annotations());
        scene.compile(&compiler, "heat.f90", "-O2").trace_unchanged("", "./app").is_clean();
        let archive = scene.archive();
        assert_eq!((archive.outline(0).as_str(), markers(&archive)), ("stencil OFF ON", vec!["checkpoint"]));
        assert_eq!([archive.metric(0, "steps"), archive.metric(0, "residual")], [[-3.0], [0.25]]);
    }
}

#[test]
fn rust() {
    for scene in Scene::tiers() {
        for level in [0, 3] {
            let rustc = format!("{} -C opt-level={level}", rustc());
            scene
                .run(&format!("{rustc} --crate-type lib --crate-name rtrace_annotate {}/src/lib.rs", annotations()))
                .exits(0);
            scene.run(&format!("{rustc} -L . --extern rtrace_annotate {} -o app", program("annotated.rs"))).exits(0);
            scene.trace("./app").is_clean();
            let archive = scene.archive();
            assert_eq!((archive.outline(0).as_str(), markers(&archive)), ("solve[OFF ON inner]", vec!["checkpoint"]));
            assert_eq!([archive.metric(0, "pool"), archive.metric(0, "residual")], [[-5.0], [0.25]]);
        }
    }
}

#[test]
fn other_programs_probes_become_markers_and_regions_on_request() {
    for scene in Scene::tiers() {
        scene.compile("gcc", "foreign_probes.c", "-O2").trace("./app").exits(0);
        assert_eq!(scene.archive().events.len(), 2);
        assert!(scene.run("rtrace list app").stdout.contains("  usdt        shop:sale\n"));
        scene.trace("--usdt shop:open,shop:close --usdt 'shop:s*' ./app").is_clean();
        let archive = scene.archive();
        assert_eq!((archive.outline(0).as_str(), markers(&archive)), ("shop:open shop:open", vec!["shop:sale"; 2]));
        scene
            .trace("--usdt shop:open,shop:shut ./app")
            .exits(0)
            .says("'shop:open,shop:shut' names a probe that was not found");
        scene.trace("--usdt open ./app").exits(2).says("PROVIDER:NAME");
    }
}
