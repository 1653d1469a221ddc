//! `rtrace export` and the report's page, read by pyarrow, Perfetto and Chromium.

use crate::report::write_graph;
use rtrace_tests::{Mpi, Scene, program, python, python_with_wheels};
use serde_json::{Value, json};

fn read(scene: &Scene, format: &str) -> Value {
    let reader = format!("{} {}", python_with_wheels(), program("read_export.py"));
    scene.run(&format!("rtrace export out --format {format} -o {format} && {reader} {format} {format}")).json()
}

pub fn use_page(scene: &Scene) -> Value {
    scene.run("rtrace report out --html page.html").exits(0);
    let shown = scene.run(&format!("HOME=$PWD {} {} page.html", python(), program("use_page.py"))).json();
    let windows = [0, 1, 2].map(|nth| shown["windows"][nth].as_f64().unwrap());
    assert!(windows.is_sorted_by(|wider, closer| wider > closer) && shown["has_panned"] == true, "{shown}");
    assert_eq!(shown["console"], json!([]));
    shown
}

#[test]
fn pyarrow_and_perfetto_read_the_messages_and_counters() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "ring.c", "").trace(&format!("--metrics page-faults {} ./app", mpi.launcher(3))).is_clean();
    let (archive, tables) = (scene.archive(), read(&scene, "parquet"));
    let (rows, mut traffic) = (|table: &str| tables[table].as_array().unwrap(), std::collections::BTreeMap::new());
    for message in rows("messages") {
        let [from, to, bytes, sent, received] =
            ["sender", "receiver", "bytes", "send_ns", "receive_ns"].map(|column| message[column].as_u64().unwrap());
        let sum = traffic.entry((from, to)).or_insert((0, 0));
        *sum = (sum.0 + 1, sum.1 + bytes);
        assert!(sent <= received);
    }
    assert_eq!(traffic, archive.traffic());
    assert_eq!(
        ["locations", "states", "metrics", "tasks"].map(|table| rows(table).len()),
        [3, archive.all("ENTER").count(), archive.all("METRIC").count(), 0]
    );
    let trace = read(&scene, "perfetto");
    assert_eq!([&trace["flows"], &trace["slices"]["MPI_Sendrecv"]], [9, 3]);
    assert!(trace["counters"]["page-faults"].as_f64() > Some(0.0), "{trace}");
}

#[test]
fn tasks_reach_each_format_with_their_graph_and_their_names() {
    let scene = Scene::default();
    let tables = read(write_graph(&scene), "parquet");
    assert_eq!(tables["tasks"][6]["name"], "=1+\"2\",\x1b[2J");
    assert_eq!(tables["dependencies"][6], json!({ "task": 7, "predecessor": 6 }));
    assert_eq!(read(&scene, "perfetto")["flows"], 7);
    let states =
        scene.run("rtrace export out --format starvz -o vz && zcat vz/paje.worker_state.csv.gz").exits(0).stdout;
    assert!(
        states.contains("\nState,0_CPU1,Worker State,25,75,50,0,step,") && states.contains(",\"'=1+\"\"2\"\","),
        "{states}"
    );
    assert_eq!(scene.run("zcat vz/dag.csv.gz | tail -2").stdout, "7,5\n7,6\n");
    scene.run("rtrace export out --format perfetto -o out/traces.def").exits(125).says("is part of a recording");
}

#[test]
fn the_readers_see_no_other_installed_modules() {
    let scene = Scene::default();
    write_graph(&scene).run("rtrace export out --format parquet -o tables").exits(0);
    let user = "export PYTHONUSERBASE=$PWD/user; site=$(/usr/bin/python3 -m site --user-site); export PYTHONPATH=$site";
    let broken = "mkdir -p $site; echo 'raise SystemExit(9)' | tee $site/numpy.py > $site/otf2.py";
    let read = |reader: String| scene.run(&format!("{user}; {broken}; {reader}"));
    let tables = read(format!("{} {} parquet tables", python_with_wheels(), program("read_export.py"))).json();
    assert_eq!(tables["tasks"].as_array().unwrap().len(), 7);
    assert_eq!(read(format!("{} {} out/traces.otf2", python(), program("read_archive.py"))).exits(0).stdout, "25\n");
}

#[test]
fn the_page_zooms_shows_tooltips_and_escapes_names() {
    let shown = use_page(write_graph(&Scene::default()));
    assert_eq!((&shown["tooltips"], &shown["bold"]), (&json!(["</script><b>"]), &json!(0)));
    assert_eq!([&shown["profiles"][0][0], &shown["profiles"][1][0]], ["step", "</script><b>"]);
    assert!(shown["findings"][0].as_str().unwrap().contains("idle for 40%"), "{shown}");
}

#[test]
fn the_page_of_a_large_trace_says_that_it_is_aggregated() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "flood.c", "").trace_ranks(mpi, 2, "./app pairs 200000").is_clean();
    let shown = use_page(&scene);
    assert!(shown["notes"].as_str().unwrap().contains("Aggregated") && shown["cells"] == 2, "{shown}");
}
