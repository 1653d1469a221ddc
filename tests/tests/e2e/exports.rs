//! `rtrace export`, read by pyarrow, DuckDB and Perfetto.

use crate::report::write_graph;
use rtrace_tests::{Mpi, Scene, program, python, python_with_wheels};
use serde_json::{Value, json};

pub fn read(scene: &Scene, format: &str) -> Value {
    let reader = format!("{} {}", python_with_wheels(), program("read_export.py"));
    scene.run(&format!("rtrace export out --format {format} -o {format} && {reader} {format} {format}")).json()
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
fn a_part_of_a_run_is_exported_and_reported() {
    let scene = Scene::default();
    write_graph(&scene).run("rtrace export out --from 35ms --to 0.045 --ranks 0 --format parquet -o part").exits(0);
    let tables = scene.run(&format!("{} {} parquet part", python_with_wheels(), program("read_export.py"))).json();
    let span = |state: &Value| ["start_ns", "end_ns"].map(|column| state[column].as_u64().unwrap() / 1_000_000);
    let states: Vec<_> = tables["states"].as_array().unwrap().iter().map(span).collect();
    assert_eq!(states, [[35, 40], [40, 45], [35, 45], [35, 40], [40, 45]]);
    let reader = format!("{} {}", python_with_wheels(), program("read_export.py"));
    let line = format!("rtrace export out --from 35ms --to 45ms --format perfetto -o cut && {reader} perfetto cut");
    assert_eq!(scene.run(&line).json()["slices"], json!({ "step": 3, "iteration": 2 }));
    assert!(scene.run("rtrace report out --to 45ms").exits(0).stdout.contains("only from 0.000000 s to 0.045000 s"));
    for (options, cause) in
        [("--from 1s", "after the end"), ("--from 2ms --to 1ms", "later than"), ("--ranks 0,1", "no rank 1")]
    {
        scene.run(&format!("rtrace report out {options}")).exits(125).says(cause);
    }
    scene.run("rtrace report out --ranks 3-1").exits(2).says("such as 0,8-15");
}

#[test]
fn a_table_in_parts_is_read_under_its_name_and_is_replaced_whole() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "flood.c", "").trace_ranks(mpi, 1, "./app null 4300000").is_clean();
    scene.run("rtrace export out --format parquet -o tables && test -d tables/states.parquet").exits(0);
    let count = "import duckdb, pyarrow.parquet as pq; \
        print(pq.read_table('tables/states.parquet', columns=['depth']).num_rows, \
        duckdb.sql(\"select count(*) from 'tables/states.parquet'\").fetchall()[0][0])";
    std::fs::write(scene.path("count.py"), count).unwrap();
    assert_eq!(scene.run(&format!("{} count.py", python_with_wheels())).exits(0).stdout, "4300003 4300003\n");
    scene.run("touch tables/states.parquet/notes; rtrace export out --to 1ms --format parquet -o tables").exits(125);
    scene.run("rm tables/states.parquet/notes && rtrace export out --to 1ms --format parquet -o tables").exits(0);
    assert!(scene.path("tables/states.parquet").is_file());
}

#[test]
fn the_queries_in_the_manual_have_answers() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "late_neighbour.c", "").trace(&format!("-f refine {} ./app", mpi.launcher(2))).is_clean();
    scene.run("rtrace export out --format parquet -o tables").exits(0);
    let queries = include_str!("../../../docs/exports.md").split("```sql\n").skip(1);
    let answers = queries.map(|query| {
        std::fs::write(scene.path("query.sql"), query.split_once("```").unwrap().0).unwrap();
        let script = "import duckdb; print(duckdb.sql(open('query.sql').read()).fetchall()[0])";
        scene.run(&format!("{} -c \"{script}\"", python_with_wheels())).exits(0).stdout
    });
    let answers: Vec<_> = answers.collect();
    assert!(
        answers.len() == 3 && answers[0].starts_with("('refine', 1,") && answers[1] == "(1, 0, 10, 12000)\n",
        "{answers:?}"
    );
    assert!(answers[2].starts_with("(0, "), "{answers:?}");
}
