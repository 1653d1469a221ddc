//! `--lang python`.

use rtrace_tests::{Mpi, Scene, builds, program};

fn interpreters() -> impl Iterator<Item = String> {
    builds("python3", &["python3.12", "python"])
}

#[test]
fn functions_nest_in_threads_and_workers() {
    let scene = Scene::default();
    let expected =
        "main[fib[fib[fib fib] fib] numbers[leaf] numbers numbers catches[fails! leaf] OFF ON Grid.refine[leaf]]";
    for python in interpreters() {
        for switches in ["", "-X dev -W ignore"] {
            scene.trace_unchanged("--lang python", &format!("{python} {switches} {}", program("calls.py"))).is_clean();
            let archive = scene.archive();
            assert!(
                archive.outline(0).starts_with("<module>[") && archive.outline(0).contains(expected),
                "{}",
                archive.outline(0)
            );
            assert_eq!(archive.processes()[1..], ["Python worker 1", "Python worker 2", "Python worker 3"]);
            assert!((1..=3).all(|worker| archive.outline(worker).contains("BaseProcess.run[work[fib[fib fib]]]")));
            assert_eq!(archive.outline(1 << 32), "threading.Thread.run[work[fib[fib fib]]]");
            let fib = archive.region("fib");
            assert!(fib.name("File").ends_with("/calls.py") && fib.number("Begin") == 11, "{fib:?}");
        }
    }
}

#[test]
fn patterns_choose_functions_and_need_no_privilege() {
    let scene = Scene::default();
    scene.run(&format!("cp {} $(which rtrace) .; chmod 777 .", program("calls.py"))).exits(0);
    let line = "./rtrace run -o out --lang python -f refine -f 'f*b' -f leaf --max-depth 1 /usr/bin/python3 calls.py";
    scene.run(&format!("setpriv --reuid 64001 --regid 64001 --clear-groups {line}")).exits(0).says("no privilege");
    assert_eq!(scene.archive().outline(0), "fib leaf leaf OFF ON Grid.refine");
}

#[test]
fn mpi4pys_calls_lie_inside_python_functions() {
    let scene = Scene::default();
    scene
        .trace(&format!("--lang python -- {} /usr/bin/python3 {}", Mpi::OpenMpi4.launcher(2), program("objects.py")))
        .is_clean();
    let archive = scene.meets_expectations(2, true);
    let calls = [archive.spans("MPI_Send"), archive.spans("MPI_Recv")];
    assert!(!calls[0].is_empty() && calls.iter().flatten().all(|call| call.around.first() == Some(&"<module>")));
}

#[test]
fn the_jobs_own_profiler_works_and_is_reported() {
    let scene = Scene::default();
    let script = "import profile\ndef f(): print(1)\nf()\nprofile.Profile().runcall(f)\nf()";
    for python in interpreters() {
        scene.trace_unchanged("--lang python", &format!("{python} -c '{script}'")).says("a Python profiler of its own");
        let archive = scene.archive();
        assert!(archive.calls("f") == 1 && archive.outline(0).ends_with("]?"));
    }
    scene.trace("--lang python true").exits(0).says("nothing of Python was seen");
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let scene = Scene::default();
    let source = "const unsigned long Py_Version = 0x04000000; const char *Py_GetVersion() { return \"4.0.0 (main)\"; } int main() {}";
    scene.run(&format!("echo '{source}' | gcc -rdynamic -x c - -o app")).exits(0);
    scene.trace("--lang python ./app").exits(0).says("Python 4.0.0 is not traced");
}
