//! Refusals come before the job starts, and name the fix.

use rtrace_tests::{Scene, rtrace};

#[test]
fn doctor_passes_here() {
    let outcome = Scene::default().run("rtrace doctor").exits(0);
    assert!(outcome.stdout.contains("ok       probes\n") && !outcome.stdout.contains("MISSING"), "{}", outcome.stdout);
}

#[test]
fn a_missing_privilege_is_named() {
    let scene = Scene::default();
    scene.run(&format!("cp '{}' . && mkdir -m 777 home", rtrace().display())).exits(0);
    let unprivileged = "setpriv --reuid 65534 --regid 65534 --clear-groups ./rtrace";
    for option in ["--sched", "--metrics cpu-time", "--fast --sched"] {
        let outcome = scene.run(&format!("{unprivileged} run -o home/out {option} touch home/ran")).exits(125);
        outcome.says(" needs eBPF").says("run rtrace with sudo");
    }
    scene.run(&format!("{unprivileged} attach -o home/out -p $$")).exits(125).says("run rtrace with sudo");
    assert_eq!(scene.run("ls home").stdout, "");
    assert!(scene.run(&format!("{unprivileged} doctor")).exits(1).stdout.contains("MISSING  privilege"));
}

#[test]
fn a_missing_kernel_feature_is_named() {
    let outcome = Scene::default().run("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; rtrace run echo ran'");
    assert_eq!(outcome.exits(125).says("CONFIG_DEBUG_INFO_BTF").stdout, "");
}

#[test]
fn a_job_that_cannot_be_followed_is_not_started() {
    let scene = Scene::default();
    let outcome =
        scene.run("strace -f -o /dev/null rtrace run -o out echo ran").exits(125).says("outside any debugger");
    assert!(outcome.stdout.is_empty() && !scene.path("out").exists());
}

#[test]
fn a_command_that_cannot_run_exits_as_in_a_shell_and_keeps_the_old_recording() {
    let scene = Scene::default();
    scene.trace("true").is_clean();
    scene.run("echo > plain; printf '#!/no/shell\\n' > script; chmod +x script");
    scene.trace("no-such-command").exits(127).says("cannot run no-such-command").says("PATH");
    scene.trace("./plain").exits(126).says("chmod +x");
    assert_eq!(scene.archive().processes().len(), 1);
    scene.run("rtrace run -o other ./script").exits(127).says("interpreter");
    assert!(!scene.path("other").exists());
}

#[test]
fn an_unwritable_folder_is_named() {
    assert_eq!(
        Scene::default().run("rtrace run -o /proc/out echo ran").exits(125).says("cannot write to /proc/out").stdout,
        ""
    );
}

#[test]
fn a_recording_is_replaced_only_by_force_and_nothing_else_is() {
    let scene = Scene::default();
    scene.run("rtrace run -o out true && echo mine > out/notes").exits(0);
    assert_eq!(scene.run("rtrace run -o out echo ran").exits(125).says("--force").stdout, "");
    scene.trace("false").exits(1);
    assert_eq!(scene.run("ls -A out").stdout, "notes\ntraces\ntraces.def\ntraces.otf2\n");
    scene.run("mkdir -p work/traces; echo mine > work/traces/notes; rtrace run -o work --force true").exits(0);
    assert_eq!(scene.read("work/traces/notes"), "mine\n");
}

#[test]
fn the_default_folder_is_new_each_time_and_odd_names_are_escaped() {
    let scene = Scene::default();
    scene.run("rtrace run true; rtrace run true").says("rtrace-1/traces.otf2").says("rtrace-2/traces.otf2");
    scene.run("rtrace run -o 'my $run é' true \"$(printf '\\377')\"").exits(0).says("archive: 'my $run é/traces.otf2'");
}
