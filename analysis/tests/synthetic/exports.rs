//! The rows of the exports.

use crate::{builder::*, tasks::diamond};
use flate2::read::GzDecoder;
use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::{Field, Row},
};
use prost::Message;
use rtrace_analysis::export::Format;
use std::{fs, fs::File, io};
use tempfile::tempdir;

/// Some columns of a Parquet table, a line for each row. Times are converted to milliseconds.
pub fn table(archive: &Written, name: &str, columns: &[&str]) -> Vec<String> {
    let folder = tempdir().unwrap();
    archive.with(|survey| survey.export(Format::Parquet, folder.path())).unwrap();
    let file = SerializedFileReader::new(File::open(folder.path().join(format!("{name}.parquet"))).unwrap()).unwrap();
    let cell = |row: &Row, column: &str| match row.get_column_iter().find(|(name, _)| *name == column).expect(column).1
    {
        Field::Long(time) if column.ends_with("_ns") => (*time as f64 / 1e6).to_string(),
        Field::Str(text) => text.clone(),
        Field::Double(value) => value.to_string(),
        other => other.to_string(),
    };
    let line = |row: Row| columns.iter().map(|column| cell(&row, column)).collect::<Vec<_>>().join(" ");
    file.get_row_iter(None).unwrap().map(|row| line(row.unwrap())).collect()
}

/// It starts at 100, which is time 0 in the exports. The second message is never received.
fn exchange() -> Written {
    write([
        rank().enter("main", 100).send(110..111, to(1).tag(7).bytes(64)).send(120..121, to(1)).leave(130),
        rank().text("Caller", "main, a.c:3").recv(105..115, from(0).tag(7).bytes(64)).counter("queue", 116, 2.5),
    ])
}

#[test]
fn parquet_has_a_row_for_each_location_state_message_and_sample() {
    let archive = exchange();
    let locations = table(&archive, "locations", &["location", "rank", "process", "node", "events"]);
    assert_eq!(locations, ["0 0 MPI Rank 0 node 8", "1 1 MPI Rank 1 node 4"]);
    let states = table(&archive, "states", &["rank", "region", "start_ns", "end_ns", "depth", "call_site"]);
    let expected =
        ["0 main 0 30 0 null", "0 MPI_Send 10 11 1 null", "0 MPI_Send 20 21 1 null", "1 MPI_Recv 5 15 0 main, a.c:3"];
    assert_eq!(states, expected);
    let columns = ["sender", "receiver", "receive_location", "send_ns", "receive_ns", "tag", "bytes"];
    assert_eq!(table(&archive, "messages", &columns), ["0 1 1 10 15 7 64", "0 1 null 20 null 0 8"]);
    assert_eq!(table(&archive, "metrics", &["location", "name", "time_ns", "value"]), ["1 queue 16 2.5"]);
}

#[test]
fn parquet_has_a_row_for_each_task_and_dependency() {
    let archive = write(diamond());
    let tasks = table(&archive, "tasks", &["task", "name", "location", "start_ns", "end_ns", "iterations"]);
    assert_eq!(tasks, ["1 split 0 0 10 0", "3 right 1 10 50 2", "2 left 0 50 70 0", "4 join 0 80 100 0"]);
    assert_eq!(table(&archive, "dependencies", &["task", "predecessor"]), ["3 1", "2 1", "4 2", "4 3"]);
}

fn starvz_rows(archive: &Written, name: &str) -> Vec<String> {
    let folder = tempdir().unwrap();
    archive.with(|survey| survey.export(Format::StarVz, folder.path())).unwrap();
    let text = io::read_to_string(GzDecoder::new(File::open(folder.path().join(name)).unwrap())).unwrap();
    text.lines().skip(1).map(String::from).collect()
}

#[test]
fn starvz_has_the_states_the_graph_and_the_number_of_ready_tasks() {
    let archive = write(diamond());
    assert_eq!(starvz_rows(&archive, "dag.csv.gz"), ["3,1", "2,1", "4,2", "4,3"]);
    assert!(
        starvz_rows(&archive, "paje.worker_state.csv.gz")[1].starts_with("State,0_CPU1,Worker State,10,50,40,0,right,")
    );
    // Task 2 is ready from 10 to 50, and task 4 from 70 to 80.
    let ready = ["0 10 10 0", "10 50 40 1", "50 70 20 0", "70 80 10 1", "80 100 20 0"];
    assert_eq!(starvz_steps(&archive, "0_sched,Number of Ready Tasks"), ready);
}

/// The start, end, length and value of each step of a resource's variable.
fn starvz_steps(archive: &Written, variable: &str) -> Vec<String> {
    let (rows, prefix) = (starvz_rows(archive, "paje.variable.csv.gz"), format!("Variable,{variable},"));
    rows.iter().filter_map(|row| Some(row.strip_prefix(&prefix)?.replace(',', " "))).collect()
}

#[test]
fn starvz_counts_the_tasks_of_each_node() {
    let archive =
        write([rank().task(1, "a", 0..20, &[]).task(2, "b", 30..40, &[1]), rank().task(3, "c", 50..60, &[2])]);
    let steps = |variable| starvz_steps(&archive, variable);
    // These tasks have no time of submission, so they count from when they are ready.
    assert_eq!(steps("0_sched,Number of Submitted Uncompleted Tasks"), ["0 20 20 1", "20 40 20 1", "40 60 20 0"]);
    assert_eq!(steps("1_sched,Number of Ready Tasks"), ["40 50 10 1", "50 60 10 0"]);
    assert_eq!(steps("0_CPU0,Number of Executed Tasks"), ["0 60 60 2"]);
}

#[test]
fn starvz_escapes_formulas_and_needs_tasks() {
    let states = starvz_rows(&write([rank().task(1, "=1+2", 0..1, &[])]), "paje.worker_state.csv.gz");
    assert!(states[0].contains(",'=1+2,"), "{states:?}");
    let error = exchange().with(|survey| survey.export(Format::StarVz, tempdir().unwrap().path())).unwrap_err();
    assert!(error.to_string().contains("has no tasks"), "{error}");
}

/// With `TracePacket` and `TrackEvent`, the fields of Perfetto's schema that the test looks at.
#[derive(Message)]
struct PerfettoTrace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, tag = "8")]
    timestamp: u64,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(fixed64, repeated, tag = "47")]
    flows: Vec<u64>,
    #[prost(fixed64, repeated, tag = "48")]
    ended_flows: Vec<u64>,
}

#[test]
fn perfetto_has_nested_slices_and_a_flow_for_each_matched_message() {
    let file = tempfile::NamedTempFile::new().unwrap();
    exchange().with(|survey| survey.export(Format::Perfetto, file.path())).unwrap();
    let packets = PerfettoTrace::decode(&*fs::read(file.path()).unwrap()).unwrap().packets;
    let describe = |TracePacket { timestamp, event }| {
        let TrackEvent { kind, flows, ended_flows } = event?;
        let kind = ["begin", "end", "instant", "counter"][kind as usize - 1];
        let flows = format!("{}{}", " starts a flow".repeat(flows.len()), " ends a flow".repeat(ended_flows.len()));
        Some(format!("{kind} {}{flows}", timestamp / 1_000_000))
    };
    let expected = "begin 0, begin 10, end 11, begin 20, end 21, end 30, begin 5, end 15, counter 16, \
                    instant 10 starts a flow, instant 15 ends a flow, instant 20";
    assert_eq!(packets.into_iter().filter_map(describe).collect::<Vec<_>>().join(", "), expected);
}
