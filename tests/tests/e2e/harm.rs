//! However a program leaves its functions, it behaves as it does untraced, and each call is recorded with its true
//! length.

use rtrace_tests::{ARCH, Archive, Scene, program, rustc};
use std::time::Duration;

/// The time that the test programs sleep inside a traced function.
const REST: Duration = Duration::from_millis(2);

/// Runs one case of `harm.cpp`, and checks its outline. The prefix `t_` is left out of the names.
#[track_caller]
fn run(scene: &Scene, case: &str, outline: &str) -> Archive {
    scene.trace_unchanged("-f 't_*'", &format!("./app {case}")).has_no_note();
    let archive = scene.archive();
    assert_eq!(archive.outline(0).replace("t_", ""), outline.replace("t_", ""), "{case}");
    archive
}

/// Asserts that each outermost region includes its own sleep, and no part of the longer sleep that follows it.
#[track_caller]
fn assert_true_lengths(archive: &Archive, start: &str) {
    for span in archive.spans(start).iter().filter(|span| span.around.is_empty() && !span.name.ends_with("after")) {
        assert!(span.length() >= REST && archive.gap_after(span.leave) >= 10 * REST, "{span:?}");
    }
}

fn all_cases(compiler: &str, flags: &str) {
    let built = Scene::default();
    built.compile(compiler, "harm.cpp", &format!("-w {flags}"));
    // A static program cannot load the library, and so has only uprobes.
    for scene in Scene::tiers().filter(|scene| scene.has_ebpf() || !flags.contains("-static")) {
        std::fs::copy(built.path("app"), scene.path("app")).unwrap();
        check_cases(scene);
    }
}

fn check_cases(scene: Scene) {
    let thrown = "rethrow[guarded[throw! after]!]!";
    assert_true_lengths(
        &run(&scene, "exceptions", &format!("{thrown} rethrow[guarded[throw after]] {thrown} after")),
        "t_",
    );
    assert_true_lengths(&run(&scene, "longjmp", "above_jump[jump!]! above_jump[jump] above_jump[jump!]! after"), "t_");
    let turns = "fiber[yield?]? after fiber[yield?]? after yield? after yield? after after after";
    run(&scene, "fibers", &format!("schedule[{turns}] after"));
    let signals = "spin[handler[leaf]] load[fault_handler!]! load[fault_handler]";
    run(&scene, "signals", &format!("{signals} {signals} after"));
    let tails = "to_library to_traced[to_library] to_untraced to_pointer";
    let archive = run(&scene, "tail-calls", &format!("{tails} {tails} even[odd[even[odd]]] after"));
    assert_true_lengths(&archive, "t_to");
    run(&scene, "recursion", &format!("{}leaf{} after", "recurse[".repeat(10_000), "]".repeat(10_000)));
    let archive = run(&scene, "ends", "fork[after] exit?");
    // Some C libraries end a thread with a `longjmp` that has a probe.
    let outlines = [1, 1 << 32].map(|location| archive.outline(location).replace("]!", "]?"));
    assert_eq!(outlines, ["t_after t_exit?", "t_end_thread[t_after]?"]);
    assert!(archive.spans("t_exit").iter().all(|span| span.length() >= REST));
    run(&scene, "callers", "return_address backtrace after");
}

macro_rules! builds {
    ($($name:ident: $compiler:literal $flags:literal $(+ $more:expr)?,)*) => {$(
        #[test]
        fn $name() {
            all_cases($compiler, &[$flags $(, $more)?].join(" "));
        }
    )*};
}

builds! {
    gcc_o0: "g++" "-O0" + ARCH.no_protection,
    gcc_o0_protected: "g++" "-O0" + ARCH.protection,
    gcc_o2: "g++" "-O2" + ARCH.no_protection,
    gcc_o2_protected: "g++" "-O2" + ARCH.protection,
    clang_o0: "clang++" "-O0" + ARCH.no_protection,
    clang_o0_protected: "clang++" "-O0" + ARCH.protection,
    clang_o2: "clang++" "-O2" + ARCH.no_protection,
    clang_o2_protected: "clang++" "-O2" + ARCH.protection,
    gcc_hardened: "g++" "-O3 -fstack-protector-all -D_FORTIFY_SOURCE=2 -fno-plt" + (ARCH.hardening)(),
    gcc_static: "g++" "-O2 -static",
    clang_small: "clang++" "-Os -fno-omit-frame-pointer -no-pie -fno-pic",
}

#[test]
fn rust_panics() {
    for scene in Scene::tiers() {
        for level in [0, 2] {
            scene.run(&format!("{} -g -C opt-level={level} {} -o app", rustc(), program("panics.rs"))).exits(0);
            scene.trace_unchanged("-f 'panics::t_*'", "./app").is_clean();
            let (archive, panic) = (scene.archive(), "t_guarded[t_panic! t_after]!");
            assert_eq!(
                archive.outline(0).replace("panics::", ""),
                format!("{panic} t_guarded[t_panic t_after] {panic} t_after")
            );
            assert_true_lengths(&archive, "panics");
        }
    }
}

#[test]
fn go_moves_its_stacks() {
    for scene in Scene::with_ebpf() {
        for flags in ["", "-gcflags '-N -l'"] {
            scene
                .run(&format!("GOCACHE=$PWD/cache GOPATH=$PWD go build {flags} -o app {}", program("stacks.go")))
                .exits(0);
            scene
                .trace_unchanged("-f 'main.t*' -f runtime.mallocgc", "./app")
                .exits(0)
                .says("runtime.mallocgc")
                .says(" 0 lost");
            let archive = scene.archive();
            assert_eq!(
                ["main.tGrow", "main.tLeaf", "main.tWorker"].map(|name| archive.calls(name)),
                [1000 + 4 * 50, 1 + 4, 4]
            );
            // The first goroutine is locked to its thread, so none of its regions is cut off.
            let deepest = &archive.spans("main.tLeaf")[0];
            assert_eq!(deepest.around, ["main.tGrow"; 1000]);
            let locked =
                archive.spans("main.tGrow").into_iter().filter(|span| span.enter.location == deepest.enter.location);
            assert!(locked.take(1000).all(|span| !span.is_marked("EndUnseen") && span.length() >= REST));
        }
    }
}

#[test]
fn what_cannot_be_probed_safely_is_skipped_by_name() {
    for scene in Scene::tiers() {
        scene.compile("gcc", "odd_code.c", "-O2");
        let outcome = scene.trace_unchanged("-f 't_*'", "./app").exits(0);
        outcome
            .says("from data: t_data, t_vouched_data")
            .says("from iterations: t_loop")
            .says("names of their own: t_chosen");
        assert_eq!(
            scene.archive().outline(0),
            "t_bare t_switcher[t_on_other_stack] t_vector t_hoisted t_hoisted t_rare t_bare"
        );
    }
}

#[test]
fn a_return_site_in_a_hot_loop_loses_its_uprobe_and_gets_it_back() {
    let scene = Scene::uprobes();
    scene.compile("gcc", "odd_code.c", "-O2");
    // With the probe left in, the loop alone would take minutes.
    scene.trace_unchanged("-f t_rare", "./app rare").is_clean();
    assert_eq!(scene.archive().outline(0), ["t_rare"; 4].join(" "));
    scene.trace_unchanged("-f t_rare", "./app often").exits(0).says("function calls were not seen to end");
    assert!(scene.archive().spans("t_rare").iter().filter(|span| span.around.is_empty()).count() == 1 << 13);
}

#[test]
fn tail_calls_return_to_more_places_than_there_are_descriptors() {
    for scene in Scene::tiers() {
        let source = format!(
            "#include <unistd.h>\n__attribute__((noipa)) int t_tail(void) {{ return getppid(); }}\nint main() {{ {} }}",
            "t_tail();".repeat(1500)
        );
        std::fs::write(scene.path("many.c"), source).unwrap();
        scene
            .run(&format!("gcc -O2 many.c -o app && ulimit -n 1024 && {} -o out -f t_tail ./app", scene.rtrace_run()))
            .is_clean();
        assert_eq!(scene.archive().outline(0), ["t_tail"; 1500].join(" "));
    }
}

#[test]
fn common_compiler_idioms_are_probed_correctly() {
    for scene in Scene::tiers() {
        for (compiler, flags) in
            [("gcc", "-O2 -fPIC"), ("gcc", "-O2 -fno-pie -no-pie"), ("gcc", "-O0"), ("clang", "-Os")]
        {
            // With a probe on each dispatch, the interpreter loop `t_machine` alone would take minutes.
            scene.compile(compiler, "idioms.c", &format!("-w {flags}"));
            let (outcome, after_signal) = (scene.trace_unchanged("-f 't_*'", "./app"), ["t_tiny"; 3].join(" "));
            // There it ends in a lone `ret` between other code, which has room only for a breakpoint.
            let machine = if compiler == "clang" && !scene.has_ebpf() && !ARCH.has_room_everywhere {
                outcome.exits(0).says("cannot be patched, and uprobes need root or the daemon: t_machine\n");
                ""
            } else {
                outcome.is_clean();
                "t_machine "
            };
            let expected = format!("t_switch {machine}t_walk t_maybe[t_tiny] t_sum t_tiny {after_signal}");
            assert_eq!(scene.archive().outline(0), expected, "{compiler} {flags}");
        }
    }
}

#[test]
fn a_library_may_be_unloaded_overwritten_and_loaded_again() {
    for scene in Scene::tiers() {
        for (name, flags) in [("first", "-O2"), ("second", "-O2 -DSECOND")] {
            scene.compile("gcc", "reloads.c", &format!("{flags} -DPLUGIN -fopenmp -shared -fPIC && mv app {name}"));
        }
        scene.compile("gcc", "reloads.c", "-O2 -fopenmp -Wl,--no-as-needed -lgomp");
        scene.trace_unchanged("-f 't_*'", "sh -c 'cp app copy; ./copy; cp /dev/null copy; sleep 0.7'").is_clean();
        let archive = scene.archive();
        assert!(archive.spans("t_nap").iter().all(|span| span.around == ["t_run"]));
        assert_eq!(["t_run", "t_nap", "t_count"].map(|name| archive.calls(name)), [3, 6, 3]);
        assert_eq!(archive.spans("!$omp parallel").len(), 3);
    }
}

#[test]
fn a_long_chain_of_tail_calls_takes_no_longer_to_merge_than_to_run() {
    let scene = Scene::default();
    scene
        .compile("g++", "harm.cpp", "-w -O2")
        .trace("--buffer-size 256M -f t_even ./app chain")
        .is_clean()
        .says("1,000,001 calls");
}
