//! Languages, ways of linking, and libraries that rtrace does not know.

use rtrace_tests::{ARCH, Mpi, Scene, program, python};

#[test]
fn each_fortran_call_is_recorded_once() {
    for (scene, mpi) in Scene::all() {
        for binding in ["-DHEADER", "-DMODULE", ""].into_iter().take(mpi.fortran_bindings()) {
            scene.build(mpi, "fortran.F90", &format!("-ffree-line-length-none -fallow-argument-mismatch {binding}"));
            let message = scene.trace_ranks(mpi, 2, "./app").is_clean().stdout;
            let archive = scene.archive();
            let calls = "Init Comm_get_attr Comm_split Irecv Isend Waitall Allgatherv Allreduce Finalize";
            assert_eq!(archive.regions(0).join(" ").replace("MPI_", ""), calls, "{binding}");
            let expected = format!(
                "create [1,0]\nrecv [1,0] {message}send [1,0] {message}\
                collective [0,1] ALLGATHERV root=NONE sent=16 received=24\n\
                collective [0,1] ALLREDUCE root=NONE sent=24 received=24\n"
            );
            assert_eq!(archive.transcript(0), expected, "{binding}");
        }
    }
}

#[test]
fn a_statically_linked_mpi() {
    for scene in Scene::both() {
        let libraries = "-l:libmpich.a -l:libucp.so.0 -l:libucs.so.0 -l:libhwloc.so.15 -lm -pthread";
        for position in ["-pie", "-no-pie"] {
            let headers = format!("-I/usr/include/{}/mpich", ARCH.folder);
            scene.run(&format!("gcc -w -O1 {position} {headers} {} {libraries} -o app", program("random.c"))).exits(0);
            assert!(!scene.run("ldd app").stdout.contains("mpi"));
            scene.trace_ranks(Mpi::Mpich4, 3, "./app 1").is_clean();
            scene.meets_expectations(3, true);
        }
    }
}

#[test]
fn mpi4py() {
    for scene in Scene::both() {
        scene.trace_ranks(Mpi::OpenMpi4, 2, &format!("/usr/bin/python3 {}", program("objects.py"))).is_clean();
        scene.meets_expectations(2, true);
    }
}

#[test]
fn rmpi_with_spawned_workers() {
    for scene in Scene::both() {
        let outcome = scene.trace_ranks(Mpi::OpenMpi4, 1, &format!("Rscript {}", program("workers.R"))).exits(0);
        // Rmpi's master frees a communicator that its workers do not.
        assert_eq!(outcome.stderr.matches("note:").collect::<Vec<_>>(), ["note:"]);
        let outcome = outcome.says("note: 1 collective call has no record");
        assert!(outcome.stdout.contains("total 265"), "{}", outcome.stdout);
        let archive = scene.archive();
        assert_eq!(archive.processes(), ["MPI Rank 0", "MPI Rank 0 of world 2", "MPI Rank 1 of world 2"]);
        let transcript = archive.transcript(2);
        assert!(
            transcript.contains("recv [0,1,2] peer=0 tag=41 bytes=160\nsend [0,1,2] peer=0 tag=42 bytes=8\n"),
            "{transcript}"
        );
    }
}

#[test]
fn an_unknown_library_gives_regions_and_says_so() {
    let (scene, source) = (Scene::default(), program("other_mpi.c"));
    // With a page size of 2 MiB, the loader maps the library in a different way.
    let library = format!("gcc -shared -fPIC -Wl,-z,max-page-size=0x200000 {source} -o libother.so");
    scene.run(&format!("{library} && gcc -DPROGRAM {source} ./libother.so -o app")).exits(0);
    scene.trace("./app").exits(0).says("libother.so is not an MPI library that rtrace knows");
    assert_eq!(scene.archive().regions(0), ["MPI_Init", "MPI_Send", "MPI_Finalize"]);
}

#[test]
fn a_program_that_calls_mpi_through_dlsym() {
    for mpi in Mpi::DEBIAN {
        let scene = Scene::default();
        let flags = "-D_GNU_SOURCE -Wl,--as-needed && cp $(command -v rtrace) . && chown 1 .";
        assert!(!scene.build(mpi, "looks_up.c", flags).run("ldd app").stdout.contains("mpi"));
        let user = "setpriv --reuid 1 --regid 1 --clear-groups env HOME=$PWD";
        for (user, option, scope) in [("", "", ""), ("", "--fast", ""), (user, "", ""), (user, "", "global")] {
            let job = format!("{} ./app {} {scope}", mpi.launcher(2), mpi.library());
            let traced = scene.run(&format!("rm -rf out; {user} ./rtrace run {option} -o out {job}")).is_clean();
            assert_eq!(traced.stdout, scene.run(&job).stdout);
            assert_eq!(scene.archive().regions(0), ["MPI_Init", "MPI_Send", "MPI_Finalize"]);
            assert_eq!(scene.archive().traffic(), [((0, 1), (1, 4))].into());
        }
    }
}

/// Open MPI 6 has this layout. It has no package yet, so the test splits Open MPI 4 in the same way.
#[test]
fn an_open_mpi_whose_objects_are_in_another_library() {
    let mpi = Mpi::OpenMpi4;
    let split = format!(
        "cp -L /usr/lib/{}/libmpi.so.40 . && {} {} libmpi.so.40 ompi_mpi_comm_world ompi_mpi_comm_self \
         ompi_mpi_communicators ompi_request_empty | gcc -shared -fPIC -xc - -o libopen_mpi.so",
        ARCH.folder,
        python(),
        program("import_symbols.py")
    );
    for scene in Scene::both() {
        scene.run(&split).exits(0);
        let flags = "./libopen_mpi.so ./libmpi.so.40 -Wl,-rpath,$PWD";
        scene.build(mpi, "random.c", flags).trace_ranks(mpi, 3, "./app 1").is_clean();
        scene.meets_expectations(3, true);
        if !scene.is_fast() {
            let job = scene.build(mpi, "steady.c", flags).start_job(&format!("{} ./app", mpi.launcher(4)));
            scene.attach(&job, "--duration 2s").exits(0);
            crate::attach::is_steady(&scene.archive());
            scene.stop_job(job);
        }
    }
}
