//! Writes small archives, and reads them back whole and damaged.

use parking_lot::{Mutex, MutexGuard};
use rtrace_otf2::{
    read::{Cursor, Definition, Error, Event, Reader},
    *,
};
use std::{fs, ops::ControlFlow, path::PathBuf};
use tempfile::TempDir;

const STRINGS: [&str; 7] = ["", "node", "rank", "thread", "solve", "heat.c", "größe"];
const LOCATION: LocationRef = LocationRef(0);
const REGION: RegionRef = RegionRef(0);
const WORLD: CommRef = CommRef(0);

/// libotf2 reports errors for the whole process, so one test's damaged file could fail another test's `close`.
static LIBRARY: Mutex<()> = Mutex::new(());

/// An archive with one location.
struct Written {
    folder: TempDir,
    events: u64,
    _library: MutexGuard<'static, ()>,
}

fn write(clock_offsets: &[(u64, i64)], add_events: impl FnOnce(&mut Events<'_>) -> Result) -> Written {
    let (library, folder) = (LIBRARY.lock(), TempDir::new().unwrap());
    let mut archive = Archive::create(folder.path(), "a test", 1).unwrap();
    archive.set_property(c"TEST::FLAG", true).unwrap();
    archive.set_number(c"TEST::NUMBER", 0.25).unwrap();
    let mut writer = archive.events(LOCATION, clock_offsets, 0.0).unwrap();
    add_events(&mut writer).unwrap();
    let events = writer.close().unwrap();
    define(&mut archive.definitions().unwrap(), events).unwrap();
    archive.close().unwrap();
    Written { folder, events, _library: library }
}

fn define(out: &mut Definitions<'_>, events: u64) -> Result {
    out.clock(1_000_000, 5, 100, UNDEFINED_U64)?;
    (0..).zip(STRINGS).try_for_each(|(id, text)| out.string(StringRef(id), text))?;
    let [empty, node, rank, thread, solve, file, size] = [0, 1, 2, 3, 4, 5, 6].map(StringRef);
    out.node(NodeRef(0), node, empty, NodeRef::NONE)?;
    out.process(LocationGroupRef(0), rank, NodeRef(0), LocationGroupRef::NONE)?;
    out.thread(LOCATION, thread, events, LocationGroupRef(0))?;
    out.region(REGION, solve, solve, empty, RegionRole::FUNCTION, Paradigm::COMPILER, file, 41)?;
    out.group(GroupRef(0), empty, GroupType::LOCATIONS, Paradigm::MPI, &[0])?;
    out.group(GroupRef(1), empty, GroupType::MEMBERS, Paradigm::MPI, &[0])?;
    out.comm(WORLD, empty, GroupRef(1), CommRef::NONE, CommFlags::NONE)?;
    let (kind, mode) = (MetricType::USER, MetricMode::FROM_NOW_ON);
    out.metric_member(MetricMemberRef(0), size, empty, kind, mode, Type::INT64, 3, empty)?;
    out.metric(MetricRef(0), &[MetricMemberRef(0)], Occurrence::ANY_TIME)
}

fn calls(count: u64) -> impl FnOnce(&mut Events<'_>) -> Result {
    move |out| (0..count).try_for_each(|nth| out.enter(20 * nth + 10, REGION).and(out.leave(20 * nth + 20, REGION)))
}

fn describe(event: &Event<'_>) -> String {
    match event {
        Event::BeginOrEnd => "begin or end".into(),
        Event::Enter(region) => format!("enter {}", region.0),
        Event::Leave(region) => format!("leave {}", region.0),
        Event::Send(to, request) => format!("send to {} tag {} bytes {} {request:?}", to.peer, to.tag, to.bytes),
        Event::Receive(from, request) => {
            format!("receive from {} tag {} bytes {} {request:?}", from.peer, from.tag, from.bytes)
        }
        Event::SendComplete(request) => format!("complete {request}"),
        Event::ReceiveRequest(request) => format!("post {request}"),
        Event::Cancelled(request) => format!("cancel {request}"),
        Event::Collective(operation, _, root) => format!("bcast {} root {}", *operation == CollectiveOp::BCAST, root.0),
        Event::Metric(_, values) => format!("metric {:?}", values.iter().collect::<Vec<_>>()),
        Event::Number(_, number) => format!("number {number}"),
        Event::Flush(until) => format!("flush until {until}"),
        _ => "other".into(),
    }
}

impl Written {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Reads every file, and returns a line for each event.
    fn read(&self) -> std::result::Result<Vec<String>, Error> {
        let (reader, mut lines) = (Reader::open(&self.path("traces.otf2"))?, vec![]);
        reader.definitions(|_| {})?;
        let (file, mut cursor) = (reader.files()?.open(LOCATION, self.events, true)?, Cursor::default());
        reader.close();
        // Pieces of all sizes end in all places of a buffer.
        for piece in 1.. {
            let end = lines.len() + piece;
            file.read(&mut cursor, |time, event, attributes| {
                if lines.len() == end {
                    return ControlFlow::Break(());
                }
                let mut line = format!("{time} {}", describe(&event));
                attributes.for_each(|id, value| line += &format!(" [{}={value}]", id.0));
                lines.push(line);
                ControlFlow::Continue(())
            })?;
            if cursor.is_at_end {
                break;
            }
        }
        Ok(lines)
    }

    #[track_caller]
    fn assert_error(&self, file: &str, cause: &str) {
        let message = self.read().unwrap_err().to_string();
        let start = format!("cannot read {}: ", self.path(file).display());
        assert!(message.starts_with(&start) && message.contains(cause), "{message}");
    }
}

#[test]
fn events_come_back_with_their_fields_and_attributes() {
    let archive = write(&[], |out| {
        out.program_begin(5, StringRef(2), &[StringRef(3)])?;
        out.attribute(AttributeRef(0), u64::MAX)?;
        out.text_attribute(AttributeRef(1), StringRef(4))?;
        out.enter(10, REGION)?;
        out.send(11, 1, WORLD, 7, 64)?;
        out.recv(12, 2, WORLD, 8, 1 << 40)?;
        out.isend(13, 3, WORLD, 9, 0, 100)?;
        out.irecv_request(14, 101)?;
        out.isend_complete(15, 100)?;
        out.irecv(16, 4, WORLD, 10, 8, 101)?;
        out.request_cancelled(17, 102)?;
        out.collective_end(18, CollectiveOp::BCAST, WORLD, Root(3), 8, 0)?;
        out.metric(19, MetricRef(0), Type::INT64, [(-2_i64).cast_unsigned(), 3].into_iter())?;
        out.metric(20, MetricRef(0), Type::DOUBLE, [0.5_f64.to_bits()].into_iter())?;
        out.number_parameter(21, ParameterRef(0), 42)?;
        out.leave(22, REGION)?;
        out.program_end(23, 0)
    });
    let expected = [
        "5 begin or end",
        "10 enter 0 [0=18446744073709551615] [1=4]",
        "11 send to 1 tag 7 bytes 64 None",
        "12 receive from 2 tag 8 bytes 1099511627776 None",
        "13 send to 3 tag 9 bytes 0 Some(100)",
        "14 post 101",
        "15 complete 100",
        "16 receive from 4 tag 10 bytes 8 Some(101)",
        "17 cancel 102",
        "18 bcast true root 3",
        "19 metric [-2.0, 3.0]",
        "20 metric [0.5]",
        "21 number 42",
        "22 leave 0",
        "23 begin or end",
    ];
    assert_eq!(archive.read().unwrap(), expected);
}

#[test]
fn definitions_and_properties_come_back() {
    let archive = write(&[], calls(1));
    let reader = Reader::open(&archive.path("traces.otf2")).unwrap();
    let (mut strings, mut lines) = (vec![], vec![]);
    let text = |id: StringRef| STRINGS[id.0 as usize];
    let visit = |definition: Definition<'_>| match definition {
        Definition::String(_, text) => strings.push(text.to_str().unwrap().to_owned()),
        Definition::Clock { ticks_per_second, offset, length } => {
            lines.push(format!("{ticks_per_second} Hz from {offset} for {length}"));
        }
        Definition::Node(_, name) | Definition::Process { name, .. } => lines.push(text(name).into()),
        Definition::Location { name, events, .. } => lines.push(format!("{} with {events} events", text(name))),
        Definition::Region { name, file, line, .. } => lines.push(format!("{} at {}:{line}", text(name), text(file))),
        Definition::Group { members, .. } => lines.push(format!("group {members:?}")),
        Definition::Comm(_, first, second) => lines.push(format!("comm of group {} and {second:?}", first.0)),
        Definition::MetricMember { name, scale, .. } => lines.push(format!("{} times {scale}", text(name))),
        Definition::Metric(_, members) => lines.push(format!("metric {members:?}")),
        _ => panic!("no such definition was written"),
    };
    reader.definitions(visit).unwrap();
    assert_eq!(strings, STRINGS);
    let expected = [
        "1000000 Hz from 5 for 100",
        "node",
        "rank",
        "thread with 2 events",
        "solve at heat.c:41",
        "group [0]",
        "group [0]",
        "comm of group 1 and None",
        "größe times 1000",
        "metric [0]",
    ];
    assert_eq!(lines, expected);
    assert_eq!(reader.creator().as_deref(), Some("a test"));
    let properties = [c"TEST::FLAG", c"TEST::NUMBER", c"TEST::OTHER"].map(|name| reader.property(name));
    assert_eq!(properties, [Some("true".into()), Some("0.25".into()), None]);
}

#[test]
fn clock_offsets_are_interpolated() {
    // The offset grows from 100 at time 0 to 120 at time 40, so it is 105 at time 10 and 110 at time 20.
    assert_eq!(write(&[(0, 100), (40, 120)], calls(1)).read().unwrap(), ["115 enter 0", "130 leave 0"]);
}

#[test]
fn events_that_fill_several_chunks_all_come_back() {
    let archive = write(&[], calls(30_000));
    assert!(archive.path("traces/0.evt").metadata().unwrap().len() > 512 << 10);
    let lines = archive.read().unwrap();
    let expected = (1..=60_000).map(|nth| format!("{} {} 0", 10 * nth, ["leave", "enter"][nth % 2]));
    assert!(lines.into_iter().eq(expected));
}

#[test]
fn a_missing_file_is_named() {
    for file in ["traces.otf2", "traces.def", "traces/0.def", "traces/0.evt"] {
        let archive = write(&[], calls(1));
        fs::remove_file(archive.path(file)).unwrap();
        archive.assert_error(file, "No such file");
    }
}

#[test]
fn a_truncated_file_is_named() {
    for file in ["traces.def", "traces/0.def", "traces/0.evt"] {
        let archive = write(&[], calls(10));
        let whole = fs::read(archive.path(file)).unwrap();
        for length in [0, 1, whole.len() / 2, whole.len() - 1] {
            fs::write(archive.path(file), &whole[..length]).unwrap();
            archive.assert_error(file, "cut short");
        }
    }
}

#[test]
fn a_file_of_another_format_is_named() {
    for file in ["traces.otf2", "traces.def", "traces/0.def", "traces/0.evt"] {
        let archive = write(&[], calls(1));
        // It ends in OTF2's end-of-file marker, so it gets to be decoded.
        fs::write(archive.path(file), "This is a text, and not a part of any archive.\x02\x01").unwrap();
        archive.assert_error(file, "is damaged");
    }
}

#[test]
fn fewer_events_than_the_definitions_state_are_an_error() {
    Written { events: 3, ..write(&[], calls(1)) }.assert_error("traces/0.evt", "2 of 3 records");
}

#[test]
fn a_folder_that_cannot_be_created_is_an_error() {
    let archive = write(&[], calls(1));
    assert!(Archive::create(&archive.path("traces.def/below a file"), "a test", 1).is_err());
}
