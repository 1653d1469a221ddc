//! Each MPI call names its caller, and lies inside the functions that are traced.

use rtrace_tests::{Archive, Mpi, Scene, annotations};

/// The call sites of rank 0's calls to `call`, as `function file line`.
fn sites(archive: &Archive, call: &str) -> Vec<String> {
    let site = |event: &rtrace_tests::Event| {
        let caller = event.text_attribute("Caller").unwrap_or_default();
        caller
            .split_once(", ")
            .map_or(caller.into(), |(function, path)| format!("{function} {}", path.rsplit('/').next().unwrap()))
    };
    archive.all("ENTER").filter(|event| event.location == 0 && event.name("Region") == call).map(site).collect()
}

#[test]
fn two_allreduces_are_told_apart_with_or_without_debug_information() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "phases.c", &format!("-O2 -g -I {}", annotations())).trace_ranks(mpi, 2, "./app").is_clean();
        let archive = scene.archive();
        assert_eq!(sites(&archive, "MPI_Allreduce"), ["reduce_twice phases.c:10", "reduce_twice phases.c:11"]);
        assert_eq!(sites(&archive, "MPI_Bcast"), ["inlined phases.c:15"]);
    }
    for (flags, start) in [("-no-pie", "reduce_twice+0x"), ("-s", "app+0x")] {
        let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
        scene
            .build(mpi, "phases.c", &format!("{flags} -g0 -I {}", annotations()))
            .trace_ranks(mpi, 2, "./app")
            .is_clean();
        let sites = sites(&scene.archive(), "MPI_Allreduce");
        assert!(sites.iter().all(|site| site.starts_with(start)) && sites[0] != sites[1], "{sites:?}");
    }
}

#[test]
fn fortran_call_sites_skip_the_mpi_binding() {
    for (scene, mpi) in Scene::all() {
        for binding in ["HEADER", "MODULE", "F08"].into_iter().take(mpi.fortran_bindings()) {
            scene
                .build(mpi, "fortran.F90", &format!("-g -ffree-line-length-none -fallow-argument-mismatch -D{binding}"))
                .trace_ranks(mpi, 2, "./app")
                .exits(0);
            let archive = scene.archive();
            for call in archive.regions(0) {
                let sites = sites(&archive, call);
                assert!(sites.iter().all(|site| site.contains(" fortran.F90:")), "{mpi:?} {binding} {call}: {sites:?}");
            }
        }
    }
}

#[test]
fn mpi_calls_nest_in_functions_and_callbacks_nest_in_mpi_calls() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "phases.c", &format!("-O2 -I {}", annotations()));
        scene.trace(&format!("-f '*@app' -- {} ./app", mpi.launcher(2))).is_clean();
        let inside =
            "reduce_twice[MPI_Allreduce MPI_Allreduce] MPI_Bcast tail[MPI_Barrier] MPI_Op_create MPI_Reduce_local[add]";
        assert_eq!(scene.archive().outline(1), format!("main[MPI_Init {inside} MPI_Finalize]"));
        assert_eq!(scene.archive().processes().len(), 2);
    }
}

#[test]
fn an_exception_through_mpi_ends_the_call_when_it_is_caught() {
    let mpi = Mpi::Mpich4;
    for scene in Scene::both() {
        scene
            .build(mpi, "throws.cpp", "")
            .trace_unchanged("-f main -f handle_error", &format!("{} ./app error", mpi.launcher(2)))
            .exits(0);
        assert!(
            scene.archive().outline(0).contains("MPI_Send[handle_error(int*, int*, ...)!]? MPI_Sendrecv"),
            "{}",
            scene.archive().outline(0)
        );
    }
}

#[test]
fn only_calls_that_no_record_depends_on_can_be_excluded() {
    let mpi = Mpi::Mpich4;
    for scene in Scene::both() {
        scene.build(mpi, "phases.c", &format!("-I {}", annotations()));
        scene
            .trace(&format!("-x MPI_Reduce_local -x MPI_Bcast -- {} ./app", mpi.launcher(2)))
            .says("-x cannot leave out MPI_Bcast");
        assert_eq!(["MPI_Reduce_local", "MPI_Bcast"].map(|name| scene.archive().calls(name)), [0, 2]);
    }
}
