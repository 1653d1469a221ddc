//! `rtrace attach`, for jobs that are already running.

use nix::sys::signal::{Signal, kill};
use rtrace_tests::{ARCH, Archive, Event, Mpi, Running, Scene, slowdown, wait_until};
use std::collections::BTreeSet;

/// Asserts that the archive shows what `steady.c` does on four ranks.
#[track_caller]
pub fn is_steady(archive: &Archive) {
    is_steady_within(archive, 2)
}

/// Up to `edges` steps of each rank may lack their records, because they cross the start or the end of the recording.
#[track_caller]
pub fn is_steady_within(archive: &Archive, edges: usize) {
    assert_eq!(archive.traffic().into_keys().collect::<Vec<_>>(), [(0, 1), (0, 2), (1, 3), (2, 0), (3, 1)]);
    for rank in 0..4 {
        let own = |kind| archive.all(kind).filter(move |event| event.location == rank).collect::<Vec<&Event>>();
        let (receives, ends) = (own("MPI_IRECV"), own("MPI_COLLECTIVE_END"));
        assert!(
            receives.len() > 3
                && receives.len() + edges >= archive.regions(rank).iter().filter(|&&name| name == "MPI_Irecv").count()
        );
        for receive in &receives {
            assert_eq!((receive.name("Communicator"), receive.number("Sender")), ("half", rank / 2));
            // The broadcast of the same step has as many bytes as the message has blocks.
            let next = ends.iter().find(|end| end.time > receive.time && end.word("Operation") == "BCAST");
            assert!(
                next.is_none_or(|end| 48 * end.number("Received") == receive.number("Length")),
                "{receive:?} {next:?}"
            );
        }
        assert!(
            ends.len() + 3 * edges >= 3 * receives.len(),
            "{} collectives for {} messages",
            ends.len(),
            receives.len()
        );
    }
}

#[test]
fn communicators_and_datatypes_made_before_attach_give_the_right_peers_and_bytes() {
    let scene = Scene::default();
    // For MPICH 5, rtrace cannot tell which communicators of equal size belong together. For the device `ch3`, it can
    // read none.
    for mpi in Mpi::all().filter(|mpi| !matches!(mpi, Mpi::Mpich3 | Mpi::Mpich5 | Mpi::Standard)) {
        let job = scene.build(mpi, "steady.c", "").start_job(&format!("{} ./app", mpi.launcher(4)));
        for _ in 0..2 {
            scene.attach(&job, "--duration 2s -f check").exits(0).says("4 ranks").says(" 0 lost");
            let archive = scene.archive();
            is_steady(&archive);
            assert!(archive.calls("check") > 12);
        }
        scene.stop_job(job);
    }
}

#[test]
fn windows_files_and_intercommunicators_made_before_attach_give_records() {
    let scene = Scene::default();
    for mpi in Mpi::all().filter(|mpi| !matches!(mpi, Mpi::Mpich3 | Mpi::Mpich5 | Mpi::Standard)) {
        let job = scene.build(mpi, "old_objects.c", "").start_job(&format!("{} ./app", mpi.launcher(4)));
        let outcome = scene.attach(&job, "--duration 1500ms").exits(0);
        let archive = scene.archive();
        assert!(!outcome.stderr.contains("the handle is unknown"), "{}", outcome.stderr);
        assert_eq!(archive.traffic().into_keys().collect::<Vec<_>>(), [(0, 1), (1, 0), (2, 3), (3, 2)]);
        assert!(
            archive
                .all("MPI_RECV")
                .all(|it| it.name("Communicator") == "bridge" && it.number("Length") == 4 + 4 * (it.location ^ 1))
        );
        for (kind, call) in
            [("RMA_PUT", "MPI_Put"), ("RMA_GET", "MPI_Get"), ("IO_OPERATION_BEGIN", "MPI_File_write_at")]
        {
            let records = archive.all(kind).count();
            assert!(records > 0 && records + 8 >= archive.calls(call), "{records} {kind}");
        }
        assert_eq!((archive.defined("RMA_WIN").count(), archive.defined("IO_HANDLE").count()), (3, 1));
        assert!(archive.all("IO_OPERATION_BEGIN").all(|it| it.name("Handle") == "results.bin"));
        scene.stop_job(job);
    }
}

#[test]
fn lammps() {
    let scene = Scene::default();
    scene.run("sed 's/^run.*/print ready\\nrun 1000000/' /usr/share/lammps/examples/melt/in.melt > in.melt").exits(0);
    let job = scene.start_job(&format!("{} lmp -in in.melt -log none", Mpi::OpenMpi4.launcher(2)));
    scene.attach(&job, "--duration 2 -f 'LAMMPS_NS::PairLJCut::compute'").exits(0).says(" 0 lost");
    let archive = scene.archive();
    let sends = archive.all("MPI_SEND").count();
    assert_eq!(archive.traffic().into_keys().collect::<Vec<_>>(), [(0, 1), (1, 0)]);
    assert!(sends > 100 && sends + 4 >= archive.calls("MPI_Send"), "{sends} of {}", archive.calls("MPI_Send"));
    assert!(archive.calls("LAMMPS_NS::PairLJCut::compute(int, int)") > 20);
    // Each rank sends atom positions, and gets as many forces back.
    let [there, back] = [(0, 1), (1, 0)].map(|pair| archive.traffic()[&pair].1);
    assert!(there.abs_diff(back) < there / 20, "{there} and {back}");
}

/// A command that prints a checksum of the code of the job's ranks.
pub fn code_checksum(job: &Running) -> String {
    // On AArch64 the mapping with the code begins with the symbols, which `--fast` leaves pointing to its library.
    format!(
        "for rank in $(pgrep -P {}); do grep -E 'r-xp.*(libmpi.so|libc.so|libgcc|/app)' /proc/$rank/maps | \
         while IFS='- ' read start end _ _ offset _ _ path; do \
         code=$(readelf -SW $path | awk '/ AX / {{ print $(NF - 6); exit }}'); \
         first=$(((0x$start + (0x$code > 0x$offset ? 0x$code - 0x$offset : 0)) / 4096)); \
         pages=$((0x$end / 4096 - first)); \
         dd if=/proc/$rank/mem bs=4096 skip=$first count=$((pages > 0 ? pages : 0)) status=none; done; done | cksum",
        job.pid()
    )
}

#[test]
fn a_hundred_cycles_leave_the_job_and_the_kernel_as_they_were() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job =
        scene.build(mpi, "steady.c", "").start_job(&format!("{} --mca mpi_yield_when_idle 1 ./app", mpi.launcher(2)));
    let code = code_checksum(&job);
    let original = scene.run(&code).stdout;

    let mut first = scene.start(&format!("exec rtrace attach -o out -f check -p {}", job.pid()));
    first.await_message("attached");
    assert_ne!(scene.run(&code).stdout, original);
    let list =
        format!("sed -En 's/^(map|prog|link)_id:\\s*/\\1 show id /p' /proc/$(pgrep -P {})/fdinfo/*", first.pid());
    let objects: BTreeSet<String> = scene.run(&list).stdout.lines().map(Into::into).collect();
    assert!(objects.len() > 20 && objects.iter().all(|object| scene.run(&format!("bpftool {object}")).code == Some(0)));
    scene
        .run(&format!("rtrace attach -o second -p {}", job.pid()))
        .exits(125)
        .says("under a debugger or another rtrace");
    kill(first.pid(), Signal::SIGINT).unwrap();
    first.finish().exits(0);
    wait_until("the kernel has freed all", || {
        objects.iter().all(|object| scene.run(&format!("bpftool {object}")).code != Some(0))
    });

    for _ in 1..100 {
        scene.attach(&job, "--duration 10ms -f check").exits(0).says("2 ranks");
        scene.archive();
    }
    assert_eq!(scene.run(&code).stdout, original);
    assert_eq!(scene.run(&format!("grep TracerPid /proc/{}/status", job.pid())).stdout, "TracerPid:\t0\n");
    scene.stop_job(job);
}

#[test]
fn one_attach_explains_a_deadlock() {
    let scene = Scene::default();
    for mpi in Mpi::all() {
        for flags in ["-g -O0", "-g -O2"] {
            let job = scene.build(mpi, "deadlock.c", flags).start_job(&format!("{} ./app recv", mpi.launcher(2)));
            let outcome = scene.attach(&job, "--duration 100ms").exits(0);
            // If the library has not kept an argument, rtrace must leave it out and not guess.
            let is_known = |peer: &str| mpi.keeps_arguments() || outcome.stderr.contains(peer);
            let [first, second] =
                [" from 1 tag 40", " from 0 tag 41"].map(|peer| if is_known(peer) { peer } else { "" });
            let outcome = outcome.says(&format!("MPI Rank 0  MPI_Recv{first} on MPI_COMM_WORLD in main, "));
            outcome.says(&format!("MPI Rank 1  MPI_Recv{second} on MPI_COMM_WORLD in main, ")).says("deadlock.c:13");
            let archive = scene.archive();
            assert_eq!([0, 1].map(|rank| archive.outline(rank)), ["MPI_Recv?"; 2]);
            let enter = archive.all("ENTER").find(|enter| enter.location == 0).unwrap();
            assert_eq!(
                ["BeginUnseen", "Peer", "Tag"].map(|name| enter.attribute(name)),
                if first.is_empty() { [Some(1), None, None] } else { [1, 1, 40].map(Some) }
            );
            kill(job.pid(), Signal::SIGTERM).unwrap();
        }
    }
}

#[test]
fn a_call_in_progress_ends_when_it_returns_and_the_recording_ends_with_the_job() {
    let scene = Scene::default();
    for mpi in Mpi::all() {
        let mut job = scene.build(mpi, "deadlock.c", "").start_job(&format!("{} ./app send", mpi.launcher(2)));
        let blocked = match mpi {
            _ if !mpi.keeps_arguments() => "Rank 0  MPI_Ssend ",
            Mpi::OpenMpi4 if !ARCH.open_mpi_keeps_receiver => "Rank 0  MPI_Ssend tag 22",
            _ => "Rank 0  MPI_Ssend to 1 tag 22",
        };
        scene.attach(&job, "--duration 0").exits(0).says(blocked).says("Rank 1  not stuck in MPI");
        let mut attached = scene.start(&format!("rtrace attach -o out --force -p {}", job.pid()));
        attached.await_message("attached");
        scene.run("touch stop");
        job.finish().exits(0);
        assert!(!attached.finish().exits(0).says("1 send or receive has no record").stderr.contains("stuck"));
        assert_eq!(
            [0, 1].map(|rank| scene.archive().outline(rank)),
            ["MPI_Ssend MPI_Finalize", "MPI_Recv MPI_Finalize"]
        );
    }
}

#[test]
fn a_call_that_was_about_to_begin_is_shown_once() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "hesitates.c", "-O2 -DLIBRARY -shared -fPIC && mv app barrier.so");
    let mut job = scene.build(mpi, "hesitates.c", "./barrier.so").start_job(&format!("{} ./app", mpi.launcher(1)));
    let mut attached = scene.start(&format!("rtrace attach -o out -p {}", job.pid()));
    attached.await_message("attached");
    scene.run("touch stop");
    job.finish().exits(0);
    attached.finish().exits(0);
    assert_eq!(scene.archive().outline(0), "MPI_Barrier MPI_Finalize");
}

#[test]
fn ranks_can_be_named_one_by_one() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = scene.build(mpi, "steady.c", "").start_job(&format!("{} ./app", mpi.launcher(4)));
    let ranks = |how_many| format!("$(pgrep -P {} | head -{how_many} | sed 's/^/-p /')", job.pid());
    scene.run(&format!("rtrace attach -o out --duration {} {}", slowdown(), ranks(4))).exits(0);
    is_steady(&scene.archive());
    scene
        .run(&format!("rtrace attach -o out --force --duration {} {}", slowdown(), ranks(1)))
        .exits(0)
        .says("were not among the processes named");
    assert!(scene.archive().traffic().is_empty() && scene.archive().calls("MPI_Send") > 0);
    scene.run("rtrace attach -o none -p 4194304").exits(125).says("there is no process 4194304");
    assert!(!scene.path("none").exists());
    scene.stop_job(job);
}

#[track_caller]
fn ticks(scene: &Scene) {
    let archive = scene.archive();
    let tickers: BTreeSet<u64> = archive.spans("tick").iter().map(|tick| tick.enter.location).collect();
    assert!(tickers.len() > 5 && tickers.iter().any(|location| location >> 32 == 1), "{tickers:?}");
}

#[test]
fn existing_threads_and_later_children_are_traced_and_no_wait_is_interrupted() {
    let scene = Scene::default();
    let job = scene.compile("gcc", "ticks.c", "-O1").start_job("./app");
    for _ in 0..5 {
        scene.attach(&job, "--duration 500ms -f tick").is_clean();
        ticks(&scene);
    }
    kill(job.pid(), Signal::SIGSTOP).unwrap();
    scene.attach(&job, "--duration 10ms").is_clean();
    wait_until("it is stopped again", || {
        scene.run(&format!("grep -q 'T (stopped)' /proc/{}/status", job.pid())).code == Some(0)
    });
}

#[test]
fn containers_and_replaced_files() {
    let scene = Scene::default();
    scene.compile("gcc", "ticks.c", "-O1 && mkdir lower upper work root && mv app lower");
    let overlay = "mount -t tmpfs none upper && mkdir upper/u upper/w && mount -t overlay none -o lowerdir=lower,upperdir=upper/u,workdir=upper/w root";
    let job = scene.start_job(&format!("unshare -mpf --mount-proc sh -c '{overlay} && exec root/app'"));
    scene.attach(&job, "--duration 500ms -f tick").is_clean();
    ticks(&scene);
    scene.stop_job(job);

    let job = scene.start_job("lower/app");
    scene.run("mv lower/app app; cp app lower/app; cp /bin/true other; mv other app").exits(0);
    scene.attach(&job, "--duration 500ms -f tick").is_clean();
    ticks(&scene);
    scene.stop_job(job);

    let start = "rm stop; lower/app > log & until grep -q ready log; do sleep 0.05; done";
    let attach = format!("rtrace attach -o out --force --duration {} -f tick -p $!", 0.5 * f64::from(slowdown()));
    scene.run(&format!("unshare -mpf --mount-proc sh -c '{start}; {attach}'")).is_clean();
    ticks(&scene);
}

#[test]
fn an_mpi_job_in_a_container_whose_library_is_gone() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "steady.c", "&& mkdir lib");
    let own = format!(
        "mount -t tmpfs none lib && cp -L /usr/lib/{}/{} lib && LD_LIBRARY_PATH=$PWD/lib",
        ARCH.folder,
        mpi.library()
    );
    let job = scene.start_job(&format!("unshare -mpf --mount-proc sh -c '{own} exec {} ./app'", mpi.launcher(4)));
    scene.run(&format!("rm /proc/{}/root$PWD/lib/* app", job.pid())).exits(0);
    scene.attach(&job, "--duration 2s").exits(0);
    is_steady(&scene.archive());
    scene.stop_job(job);
}

#[test]
fn a_rank_that_is_inside_mpi_init_has_all_its_records() {
    let scene = Scene::default();
    for mpi in Mpi::all() {
        let mut job = scene.build(mpi, "early.c", "; rm -f go").start_job(&format!("{} ./app init", mpi.launcher(2)));
        let mut attached = scene.start(&format!("rtrace attach -o out --force -p {}", job.pid()));
        attached.await_message("attached");
        scene.run("touch go");
        job.finish().exits(0);
        attached.finish().is_clean();
        let archive = scene.archive();
        assert_eq!(archive.traffic(), [((0, 1), (1, 12)), ((1, 0), (1, 12))].into());
        assert_eq!(archive.all("MPI_COLLECTIVE_END").count(), 4);
    }
}

#[test]
fn a_loop_of_broadcasts_alone_gets_its_records() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "early.c", "");
    for sizes in ["", "differ"] {
        let job = scene.start_job(&format!("{} --mca mpi_yield_when_idle 1 ./app broadcasts {sizes}", mpi.launcher(3)));
        scene.attach(&job, "--duration 1s").exits(0);
        let archive = scene.archive();
        let ends = |rank| archive.all("MPI_COLLECTIVE_END").filter(move |end| end.location == rank);
        let begins = archive.all("MPI_COLLECTIVE_BEGIN").filter(|begin| begin.location == 0);
        assert!(ends(0).count() > archive.calls("MPI_Bcast") / 4, "{}", ends(0).count());
        for ((begin, root), (one, other)) in begins.zip(ends(0)).zip(ends(1).zip(ends(2))) {
            assert!(begin.time < one.time.min(other.time));
            assert_eq!([one, other].map(|end| end.number("Received")), [root.number("Received"); 2]);
        }
        scene.stop_job(job);
    }
}

#[test]
fn the_findings_say_when_many_calls_have_no_record() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = scene.build(mpi, "steady.c", "").start_job(&format!("{} ./app", mpi.launcher(2)));
    scene
        .run(&format!("rtrace attach -o out --duration {}ms -p $(pgrep -n -P {})", 300 * slowdown(), job.pid()))
        .exits(0);
    let report = scene.run("rtrace report out --json").json();
    assert!(report["findings"][0]["text"].as_str().unwrap().contains("have no record of their other side"), "{report}");
    assert!(report["quality"]["calls_without_records"].as_u64() > Some(0));
    scene.stop_job(job);
}

#[test]
fn forty_thousand_communicators_fit_into_the_spool() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = scene.build(mpi, "early.c", "").start_job(&format!("{} ./app communicators", mpi.launcher(1)));
    scene.attach(&job, "--duration 300ms --keep-spool").exits(0);
    assert!(std::fs::metadata(scene.path("out/rtrace.spool")).unwrap().len() > 5 << 20);
    assert!(scene.archive().all("MPI_COLLECTIVE_END").next().unwrap().name("Communicator").starts_with("a name that"));
    scene.stop_job(job);
}
