//! `--io`, with `strace` as the judge.

use regex::Regex;
use rtrace_tests::{Mpi, Scene, first_finding, program};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// By file: its reads and their bytes, its writes and their bytes, and its opens.
type Counts = BTreeMap<String, [u64; 5]>;

fn scenes() -> impl Iterator<Item = Scene> {
    [Scene::default, Scene::unprivileged].into_iter().map(|make| make()).inspect(|it| println!("{}", it.rtrace_run()))
}

/// Both counts are for the files in the folder `data`.
fn counted_by_strace(scene: &Scene, command: &str) -> Counts {
    scene.run(&format!("rm -rf data log.*; mkdir data; strace -ff -y -s 0 -o log -e trace=%desc {command}")).exits(0);
    let (line, file) =
        (Regex::new(r"^(\w+)\((.*)\) += (\d+)(.*)").unwrap(), Regex::new(r"<[^>]*/data/([^>]+)>").unwrap());
    let mut all = Counts::new();
    for found in scene.run("cat log.*").stdout.lines().filter_map(|text| line.captures(text)) {
        let (call, bytes) = (&found[1], found[3].parse::<u64>().unwrap());
        let columns: &[usize] = match call {
            "copy_file_range" => &[0, 2],
            "openat" | "open" => &[4],
            _ if call.contains("read") => &[0],
            _ if call.contains("write") => &[2],
            _ => &[],
        };
        for (name, &column) in file.captures_iter(&found[if columns == [4] { 4 } else { 2 }]).zip(columns) {
            let counts = all.entry(name[1].into()).or_default();
            counts[column] += 1;
            counts[column + 1..].iter_mut().take(1).for_each(|sum| *sum += bytes);
        }
    }
    all
}

fn counted_by_rtrace(scene: &Scene, command: &str) -> (Counts, Value) {
    scene.run("rm -rf data; mkdir data").exits(0);
    scene.trace(&format!("--io -- {command}")).is_clean();
    let report = scene.run("rtrace report out --json").json();
    let files = report["io"]["files"].as_array().unwrap().iter().filter(|file| file["interface"] == "POSIX");
    let counts = files.filter_map(|file| {
        let keys = [["read", "calls"], ["read", "bytes"], ["write", "calls"], ["write", "bytes"], ["open", "calls"]];
        let name = file["name"].as_str().unwrap().split_once("/data/")?.1.to_string();
        Some((name, keys.map(|[access, key]| file[access][key].as_u64().unwrap())))
    });
    (counts.collect(), report)
}

#[test]
fn a_fortran_program_has_straces_counts() {
    for scene in scenes() {
        let expected = counted_by_strace(scene.compile("gfortran", "records.f90", "-O1"), "./app");
        assert!(expected.len() == 3 && expected["unformatted"][3] > 2_400_000, "{expected:?}");
        assert_eq!(counted_by_rtrace(&scene, "./app").0, expected);
        scene.archive();
    }
}

#[test]
fn static_and_dynamic_programs_have_straces_counts_through_stdio_and_duplicates() {
    for (scene, flags) in scenes().chain([Scene::default()]).zip(["-static", "", ""]) {
        let expected = counted_by_strace(scene.compile("gcc", "copies.c", &format!("-O1 -w {flags}")), "./app");
        assert_eq!(expected["raw"], [0, 0, 3, 15_107, 1]);
        let (mut found, _) = counted_by_rtrace(&scene, "./app");
        assert_eq!(found.remove("missing"), Some([0, 0, 0, 0, 1]));
        assert_eq!(found, expected);
        let archive = scene.archive();
        let failed = archive.spans("").into_iter().filter(|span| span.leave.attribute("Error") == Some(2));
        let missing = failed.filter(|span| span.enter.text_attribute("File").unwrap().ends_with("/data/missing"));
        assert_eq!(missing.map(|span| span.name).collect::<BTreeSet<_>>(), ["openat", "fstatat"].into());
        assert!(archive.all("IO_DELETE_FILE").next().unwrap().name("File").ends_with("/data/copy"));
    }
}

#[test]
fn h5py_has_straces_counts_under_its_hdf5_and_mpi_calls() {
    let job = format!("{} /usr/bin/python3 {}", Mpi::OpenMpi4.launcher(2), program("dataset.py"));
    for scene in scenes() {
        let expected = counted_by_strace(&scene, &job)["field.h5"];
        let (found, report) = counted_by_rtrace(&scene, &job);
        assert_eq!(found["field.h5"][..4], expected[..4]);
        let mut files = report["io"]["files"].as_array().unwrap().iter();
        let file = files.find(|file| file["interface"] == "MPI-IO").unwrap();
        assert!(file["name"] == "data/field.h5" && file["write"]["bytes"].as_u64().unwrap() >= 800_000, "{file}");
        let archive = scene.archive();
        assert!(archive.spans("pwrite").iter().any(|span| span.around == ["H5Dwrite", "MPI_File_write_at_all"]));
    }
}

#[test]
fn a_slow_use_of_files_comes_first_with_its_function() {
    let cases = [
        ("writes", "small writes in log_each_value (slow_files.c:"),
        ("opens", "opens in reopen_table (slow_files.c:"),
        ("one", "write_checkpoint (slow_files.c:"),
    ];
    for (scene, mpi) in scenes().map(|scene| (scene, Mpi::Mpich4)) {
        scene.build(mpi, "slow_files.c", "-g");
        for (case, words) in cases {
            scene.trace(&format!("--io {} ./app {case}", mpi.launcher(2))).is_clean();
            let report = scene.run("rtrace report out --json").json();
            let findings = &report["findings"];
            // Without privilege, a call that only computes in the kernel may have no stack.
            let words = if case == "one" && !scene.has_ebpf() { "on rank 0" } else { words };
            assert!(first_finding(&report).contains(words), "{findings:#}");
            assert_eq!(findings.to_string().contains("one rank writes for all"), case == "one", "{findings:#}");
        }
    }
}

#[test]
fn a_job_that_was_attached_to_has_the_names_of_the_files_that_it_had_open() {
    let scene = Scene::default();
    let script = "exec 3>>early; echo ready; until [ -e stop ]; do echo line >&3; sleep 0.01; done; echo all was right";
    let job = scene.start_job(&format!("sh -c '{script}'"));
    scene.attach(&job, "--io --duration 0.5s").is_clean();
    scene.stop_job(job);
    let report = scene.run("rtrace report out --json").json();
    let mut files = report["io"]["files"].as_array().unwrap().iter();
    let written = &files.find(|file| file["name"] == scene.path("early").to_str().unwrap()).unwrap()["write"];
    assert_eq!(written["bytes"], 5 * written["calls"].as_u64().filter(|&calls| calls > 0).unwrap());
}

#[test]
fn signals_cancellation_and_children_neither_harm_the_job_nor_lose_a_write() {
    for scene in scenes() {
        scene.compile("g++", "rough_calls.cpp", "-O2 -w");
        let outcome = scene.trace_unchanged("--io --locks", "sh -c 'rm -rf data; mkdir data; ./app'").is_clean();
        let bytes: u64 = outcome.stderr.split_once("bytes ").unwrap().1.lines().next().unwrap().parse().unwrap();
        let report = scene.run("rtrace report out --json").json();
        let mut files = report["io"]["files"].as_array().unwrap().iter();
        let log = files.find(|file| file["name"].as_str().unwrap().ends_with("/data/log")).unwrap();
        assert_eq!([&log["write"]["calls"], &log["write"]["bytes"]], [bytes; 2]);
    }
}

#[test]
fn a_static_program_without_privilege_is_told_why_it_has_no_calls() {
    let scene = Scene::unprivileged();
    scene.compile("gcc", "copies.c", "-w -static").trace("--io ./app").exits(0).says("no system call is recorded");
}
