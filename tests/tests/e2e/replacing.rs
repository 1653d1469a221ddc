//! An existing output stays in place until its replacement is complete.

use crate::report::write_graph;
use rtrace_tests::{Mpi, Scene};
use std::fs;

const ARCHIVE: &str = "out/traces\nout/traces.def\nout/traces.otf2\nout/traces/0.def\nout/traces/0.evt\n";

fn listing(scene: &Scene) -> String {
    scene.run("find out -mindepth 1 | LC_ALL=C sort").stdout
}

/// The names and checksums of all files in a folder.
fn contents(scene: &Scene, folder: &str) -> String {
    scene.run(&format!("find {folder} -type f -exec cksum {{}} + -o -print | sort")).exits(0).stdout
}

/// The exit status recorded in the archive. The tests use it to tell recordings apart.
fn recorded_status(scene: &Scene) -> u64 {
    scene.archive().all("PROGRAM_END").next().unwrap().number("Exit status")
}

/// Runs rtrace under strace, which injects `fault` into the `nth` of the main thread's `calls`.
fn with_fault(scene: &Scene, calls: &str, fault: &str, nth: usize, arguments: &str) -> rtrace_tests::Outcome {
    scene.run(&format!("strace -o /dev/null -e trace={calls} -e inject={calls}:{fault}:when={nth} rtrace {arguments}"))
}

#[test]
fn a_users_files_among_the_archives_survive_each_command() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let own = ["traces/model.def", "traces/7.evt", "traces/notes", "traces/more/0.def", ".partial-backup/data"];
    scene.run("mkdir -p out/traces/more out/.partial-backup").exits(0);
    own.iter().for_each(|name| fs::write(scene.path("out").join(name), name).unwrap());
    scene.build(mpi, "ring.c", "").run(&format!("rtrace run -o out {} ./app", mpi.launcher(3))).is_clean();
    for command in [
        "run -o out --force --keep-spool true",
        "recover --force --keep-spool out",
        "merge --force out",
        "run -o out --force --profile true",
        "exec -o out --force true",
        "attach -o out --force --duration 10ms -p $!",
    ] {
        scene.run(&format!("sleep 60 & rtrace {command}")).exits(0);
        own.iter().for_each(|name| assert_eq!(&scene.read(&format!("out/{name}")), name, "{command}"));
    }
    assert_eq!(scene.archive().processes().len(), 1);
    own.iter().for_each(|name| fs::remove_file(scene.path("out").join(name)).unwrap());
    scene.run("rmdir out/traces/more out/.partial-backup").exits(0);
    assert_eq!(listing(&scene), ARCHIVE);
}

#[test]
fn a_file_that_rtrace_did_not_write_is_never_replaced() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let refuses = |name: &str| {
        let before = contents(&scene, "out");
        assert_eq!(scene.trace("echo ran").exits(125).says(&format!("out/{name} is in the way")).stdout, "");
        assert_eq!(contents(&scene, "out"), before);
        fs::remove_dir_all(scene.path("out")).unwrap();
    };
    write_graph(&scene);
    refuses("traces.otf2");
    for name in ["traces", "traces.def", "traces/0.def"] {
        scene.run(&format!("mkdir -p $(dirname out/{name}); echo mine > out/{name}")).exits(0);
        refuses(name);
    }
    // rtrace learns that it needs this file name only when the archive is finished.
    scene.build(mpi, "ring.c", "").run("rtrace run -o out false; echo mine > out/traces/1.def");
    scene.trace_ranks(mpi, 2, "./app").exits(125).says("out/traces/1.def is in the way");
    assert_eq!((recorded_status(&scene), &*scene.read("out/traces/1.def")), (1, "mine\n"));
    scene.run("mv out/traces/1.def . && rtrace recover out").is_clean().says("2 ranks");
}

#[test]
fn the_old_recording_stays_while_the_job_runs_and_if_it_never_does() {
    let scene = Scene::default();
    scene.trace("--keep-spool false").exits(1);
    let before = contents(&scene, "out");
    scene.run("printf '#!/no/shell\\n' > script; chmod +x script");
    scene.trace("./script").exits(127);
    scene.run("rtrace attach -o out --force -p 99999999").exits(125);
    assert_eq!(contents(&scene, "out"), before);

    let spool = fs::read(scene.path("out/rtrace.spool")).unwrap();
    for _ in 0..2 {
        scene.run("exec rtrace run -o out --force sh -c 'kill -9 $PPID'");
        scene.run("flock out/rtrace.spool rtrace report out").exits(0).says("this is the earlier archive");
        assert_eq!(recorded_status(&scene), 1);
    }
    assert_eq!(fs::read(scene.path("out/rtrace-replaced/rtrace-replaced/rtrace.spool")).unwrap(), spool);
    scene.run("rtrace run -o out true").exits(125).says("--force");
    scene.run("rtrace recover out").exits(0);
    assert_eq!(listing(&scene), ARCHIVE);
    // The recording may have stopped before the shell's exit, which leaves its status undefined.
    assert_ne!(scene.archive().all("PROGRAM_END").next().unwrap().word("Exit status"), "1");
}

#[test]
fn a_damaged_spool_or_a_full_disk_leaves_the_old_archive() {
    let scene = Scene::default();
    scene.trace("--keep-spool false").exits(1);
    scene.run("cp -a out whole; printf damage | dd of=out/rtrace.spool bs=1 seek=20 conv=notrunc").exits(0);
    let before = contents(&scene, "out");
    for command in ["recover", "merge"] {
        scene.run(&format!("rtrace {command} --force out")).exits(125).says("is damaged");
        assert_eq!(contents(&scene, "out"), before);
        let fill = "mount -t tmpfs -o size=1m none out; cp -a whole/. out; cat /dev/zero > out/rest";
        let check = "rm out/rest; diff -r whole out";
        let outcome = scene.run(&format!("unshare -m sh -c '{fill}; rtrace {command} --force out; {check}'"));
        outcome.exits(0).says("no archive was written");
    }
}

#[test]
fn a_kill_or_an_error_at_any_step_leaves_an_archive_or_a_spool_that_recovers() {
    let scene = Scene::default();
    scene.run("rtrace run -o old false; rtrace run -o new --keep-spool true; cp new/rtrace.spool old").exits(0);
    let faults = [
        ("mkdir", "signal=KILL"),
        ("/^rename", "signal=KILL"),
        ("/^unlink", "signal=KILL"),
        ("/^rename", "error=EIO"),
        ("fsync", "error=EIO"),
    ];
    for (calls, fault) in faults {
        for nth in 1.. {
            println!("{fault} at {calls} {nth}");
            scene.run("rm -rf out; cp -a old out").exits(0);
            let outcome = with_fault(&scene, calls, fault, nth, "recover --force out");
            if outcome.code == Some(0) {
                assert!(nth > 1 && recorded_status(&scene) == 0);
                break;
            }
            if fault == "error=EIO" {
                assert_eq!(scene.run("diff -r old out").stdout, "");
            } else if scene.path("out/traces.otf2").exists() {
                scene.archive();
            }
            scene.run("rtrace recover --force out").exits(0);
            assert_eq!((listing(&scene), recorded_status(&scene)), (ARCHIVE.into(), 0));
        }
    }
    // This is what an earlier release of rtrace left when it was killed during the merge.
    scene.run("mkdir -p out/.partial-aB3dE9/traces; cp old/traces/* out/.partial-aB3dE9/traces").exits(0);
    scene.trace("true").is_clean();
    assert_eq!(listing(&scene), ARCHIVE);
}

#[test]
fn each_new_file_is_synced_before_an_old_one_or_the_spool_is_removed() {
    let scene = Scene::default();
    write_graph(&scene)
        .run("mv out tasks; rtrace run -o out --keep-spool true; rtrace run -o p --keep-spool --profile true");
    let cases: [(_, &[_]); 6] = [
        ("recover --force out", &["traces.otf2", "traces.def", "0.def", "0.evt"]),
        ("recover p", &["rtrace-profile.json"]),
        ("report tasks --html page", &["page"]),
        ("export tasks --format perfetto -o trace", &["trace"]),
        ("export tasks --format parquet -o tables", &["locations.parquet", "metrics.parquet"]),
        ("export tasks --format starvz -o vz", &["entities.csv", "paje.variable.csv.gz"]),
    ];
    for (command, files) in cases {
        scene.run(&format!("strace -f -y -o calls -e 'trace=fsync,/^rename,/^unlink' rtrace {command}")).exits(0);
        // A table gets its name inside the folder of the new files.
        let is_preparation = |call: &str| call.contains(" rename") && call.matches("/new/").count() == 2;
        let calls = scene.read("calls").lines().filter(|call| !is_preparation(call)).collect::<Vec<_>>().join("\n");
        let first_change = [" rename", " unlink"].iter().filter_map(|call| calls.find(call)).min().expect(command);
        assert!(files.iter().all(|file| calls[..first_change].contains(&format!("/{file}>"))), "{calls}");
        let after = &calls[calls.rfind(" rename").unwrap()..];
        assert!(after.find("fsync(").expect(command) < after.find("rtrace.spool").unwrap_or(usize::MAX), "{calls}");
    }
}

#[test]
fn a_failed_export_page_or_profile_leaves_the_old_one() {
    let scene = Scene::default();
    write_graph(&scene).run("rtrace run -o files --keep-spool --profile true; rtrace run -o plain true").exits(0);
    let commands = [
        "report out --html files/page",
        "export out --format perfetto -o files/trace",
        "export out --format parquet -o files",
        "export out --format starvz -o files",
        "recover --keep-spool files",
    ];
    commands.iter().for_each(|command| _ = scene.run(&format!("rtrace {command}")).exits(0));
    scene.run("for file in files/*; do [ $file = files/rtrace.spool ] || echo old > $file; done; chmod 600 files/*");
    let before = contents(&scene, "files");
    for command in commands {
        // stderr goes through a pipe, because the size limit would also apply to a file.
        let limited = format!("(trap '' XFSZ; ulimit -f 0; rtrace {command}; echo status $?) 2>&1 | cat >&2");
        scene.run(&limited).says("File too large").says("status 125");
        with_fault(&scene, "/^rename", "error=EIO", 1, command).exits(125);
        assert_eq!(contents(&scene, "files"), before, "{command}");
    }
    scene.run("rtrace export plain --format starvz -o new").exits(125).says("has no tasks");
    assert!(!scene.path("new").exists());

    with_fault(&scene, "/^rename", "signal=KILL", 1, commands[0]);
    assert_eq!(scene.read("files/page"), "old\n");
    commands.iter().for_each(|command| _ = scene.run(&format!("rtrace {command}")).exits(0));
    assert_eq!(scene.run("grep -rlx old files; find files -mindepth 1 ! -perm 600").stdout, "");
}

#[test]
fn an_output_that_is_a_link_a_pipe_or_a_device_is_not_replaced() {
    let scene = Scene::default();
    let export = "rtrace export out --format perfetto -o";
    write_graph(&scene).run(&format!("{export} plain; echo old > target; ln -s target link; {export} link")).exits(0);
    scene.run("test -L link && cmp plain target").exits(0);
    scene.run(&format!("{export} /dev/stdout | cmp - plain && {export} /dev/stdout > copy && cmp copy plain")).exits(0);
    scene.run(&format!("mkfifo pipe; {export} pipe & cmp pipe plain && test -p pipe")).exits(0);
    scene
        .run("mkdir -p tables/tasks.parquet; rtrace export out --format parquet -o tables")
        .exits(125)
        .says("not a file");
    assert!(scene.path("tables/tasks.parquet").is_dir());
}
