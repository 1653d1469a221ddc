//! `rtrace view` and the page of `--html`, in Chromium.

use crate::report::write_graph;
use rtrace_tests::{Mpi, Running, Scene, program, python, python_with_wheels, wait_until};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpStream,
};

/// `arguments` are those of `use_viewer.py`.
pub fn browse(scene: &Scene, arguments: &str) -> Value {
    let shown = scene.run(&format!("HOME=$PWD {} {} {arguments}", python(), program("use_viewer.py"))).json();
    assert_eq!((&shown["console"], &shown["error"]), (&json!([]), &json!("")));
    shown
}

/// Returns the server and its address.
fn serve(scene: &Scene, archive: &str) -> (Running, String) {
    let server = scene.start(&format!("exec rtrace view {archive} > address"));
    wait_until("it serves", || server.messages().contains("ssh -L"));
    (server, scene.read("address").trim().into())
}

#[track_caller]
fn has(lines: &Value, wanted: &[&str]) {
    let text = lines.to_string();
    assert!(wanted.iter().all(|part| text.contains(part)), "not all of {wanted:?} in {text}");
}

fn late_neighbour() -> Scene {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "late_neighbour.c", "-g").trace(&format!("-f refine {} ./app", mpi.launcher(2))).is_clean();
    scene
}

#[test]
fn a_page_explains_its_tasks_and_keeps_names_as_text() {
    let scene = Scene::default();
    write_graph(&scene).run("rtrace report out --html page.html").exits(0);
    let shown = browse(&scene, "graph page.html");
    has(&shown["findings"][0], &["idle for 40%"]);
    assert_eq!((&shown["first task"][0], &shown["bold"]), (&json!("</script><b>"), &json!(0)));
    assert_eq!([&shown["profiles"][0][0][0], &shown["profiles"][1][0][0]], ["step", "</script><b>"]);
    assert_eq!(shown["panels"], json!(["idle workers", "ready tasks"]));
    has(&shown["notes"], &["unusually long"]);
    has(&shown["outlier"], &["Task 6, an outlier", "task 1 on app", "50 ms"]);
    has(&shown["predecessor"], &["Task 1", "none"]);
    assert_eq!(shown["reloaded"], shown["predecessor"]);
    // Both threads are still there when their process is folded.
    assert_eq!(shown["folded"][1], "p0");
    has(&shown["folded"][2], &["Task 1"]);
    has(&shown["folded"][3], &["worker 1", "iteration"]);
}

#[test]
fn a_page_zooms_and_pans_and_suits_a_narrow_or_dark_window() {
    let scene = late_neighbour();
    scene.run("rtrace report out --html page.html").exits(0);
    let shown = browse(&scene, "moves page.html");
    let windows: Vec<[f64; 2]> = serde_json::from_value(shown["windows"].clone()).unwrap();
    assert!(windows[..4].is_sorted_by(|wider, closer| wider[1] - wider[0] > 1.5 * (closer[1] - closer[0])), "{shown}");
    assert!(windows[3..].is_sorted_by(|earlier, later| earlier[0] < later[0]), "{shown}");
    assert!(shown["narrow"][0].as_u64() >= Some(200) && shown["narrow"][1].as_u64() <= Some(600), "{shown}");
    assert_ne!(shown["backgrounds"][0], shown["backgrounds"][1]);
    let colours: Vec<_> = shown["colours"].as_array().unwrap().iter().map(Value::to_string).collect();
    assert!(colours.len() > 4 && BTreeSet::from_iter(&colours).len() == colours.len(), "{colours:?}");
    assert!(!scene.read("page.html").contains("the slow line"));
}

#[test]
fn the_viewer_leads_from_a_finding_to_its_code_and_from_a_wait_to_its_cause() {
    let scene = late_neighbour();
    let (_server, address) = serve(&scene, "out");
    let shown = browse(&scene, &format!("questions {address} refine"));
    has(&shown["finding"], &["refine", "rank 1", "late_neighbour.c:5", "// the slow line"]);
    has(&shown["wait"], &["Wait: "]);
    has(&shown["found"][0][0], &["refine"]);
    assert_eq!(shown["found"][1], json!(["refine"]));
    has(
        &shown["waiting call"],
        &["MPI_Sendrecv", "400 B", "1,200 B", "Wait: late sender", "rank 1 enters MPI_Sendrecv"],
    );
    has(&shown["cause"], &["rank 1"]);

    let calls = |profile: &Value| {
        profile.as_array().unwrap().iter().find(|row| row[0] == "MPI_Sendrecv").map(|row| row[4].to_string())
    };
    assert_eq!([&shown["whole"][0], &shown["on rank"][0]].map(calls), ["\"20\"", "\"10\""].map(|it| Some(it.into())));
    assert_eq!(
        shown["whole"][1],
        json!(["heaviest pairs\tbytes\tmessages", "rank 1 → rank 0\t12 kB\t10", "rank 0 → rank 1\t4 kB\t10"])
    );
    assert_eq!(shown["on rank"][1], json!(["heaviest pairs\tbytes\tmessages", "rank 0 → rank 1\t4 kB\t10"]));
    // In the middle of the wait, one rank is in each of the two regions, and no message is sent.
    assert_eq!([0, 1, 2].map(|nth| shown["in time"][nth].as_array().unwrap().len()), [2, 1, 3], "{}", shown["in time"]);
    has(&shown["whole"][2], &["MPI_Init", "refine"]);
    let path: Vec<[f64; 3]> = serde_json::from_value(shown["path"].clone()).unwrap();
    assert!(
        path.is_sorted_by(|later, earlier| later[1] >= earlier[1]) && path.iter().any(|spot| spot[0] == 1.0),
        "{path:?}"
    );
    assert_ne!(shown["keys"][0], shown["keys"][1]);
    has(&shown["keys"][2], &["rank 1"]);
}

#[test]
fn zooming_in_reaches_one_chosen_message_and_its_tag() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "flood.c", "").trace_ranks(mpi, 2, "./app pairs 29000").is_clean();
    let archive = scene.archive();
    let origin = archive.events.iter().map(|event| event.time).min().unwrap();
    let send = archive.spans("MPI_Send").into_iter().filter(|send| send.enter.location == 1).nth(10_000).unwrap();
    let place = format!("1 {} {}", send.enter.time - origin, send.leave.time - origin);
    scene.run("rtrace report out --html page.html").exits(0);
    let (_server, address) = serve(&scene, "out");
    for viewer in [&address, "page.html"] {
        let shown = browse(&scene, &format!("message {viewer} {place}"));
        has(&shown["notes"], &["Zoom in to see the messages"]);
        has(&shown["tooltip"], &["[\"MPI_Send\"", "\"to\",\"rank 0\",\"tag\",\"20001\",\"size\",\"4 B\""]);
        assert_eq!(shown["pairs"], json!(["rank 0 → rank 1\t58 kB\t14,500", "rank 1 → rank 0\t58 kB\t14,500"]));
    }
}

#[test]
fn a_request_without_the_token_or_with_another_host_gets_nothing() {
    let scene = late_neighbour();
    let (server, address) = serve(&scene, "out");
    let [_, _, host, token, _] = address.split('/').collect::<Vec<_>>()[..] else { panic!("{address}") };
    assert!(
        host.starts_with("127.0.0.1:") && token.len() == 32 && serve(&scene, "out").1.split('/').nth(3) != Some(token)
    );
    assert!(server.messages().contains(&format!("ssh -L {}:{host} ", &host[10..])));
    let ask = |line: &str, name: &str, body: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), vec![]);
        let headers =
            format!("{name}Connection: close\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply);
        (reply[9..12].to_owned(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    };
    let own = &format!("Host: {host}\r\n");
    for (method, page) in
        [("GET", ""), ("GET", "description"), ("POST", "blocks"), ("GET", "source?file=late_neighbour.c&line=6")]
    {
        let ask = |token: &str, name: &str| {
            ask(&format!("{method} /{token}/{page}"), name, if method == "POST" { "[[16,4]]" } else { "" })
        };
        for name in [own, "Host: localhost:8000\r\n"] {
            assert!(matches!(ask(token, name), (status, body) if status == "200" && body.len() > 3), "{page}");
        }
        let wrong_tokens = ["", &token[1..], &"0".repeat(32)].map(|wrong| ask(wrong, own));
        let wrong_hosts =
            ["", "Host: viewer.invalid\r\n", "Host: localhost.invalid:80\r\n"].map(|name| ask(token, name));
        assert!(
            wrong_tokens.iter().chain(&wrong_hosts).all(|(status, body)| status == "404" && body.is_empty()),
            "{page}"
        );
    }
    std::fs::write(scene.path("private.c"), "secret\n").unwrap();
    assert_eq!(ask(&format!("GET /{token}/source?file={}&line=1", scene.path("private.c").display()), own, "").1, "[]");
    assert_eq!(ask(&format!("POST /{token}/blocks"), own, "[[18446744073709551615,4]]").0, "400");
    scene.run(&format!("rtrace view out --port {}", &host[10..])).exits(125).says("choose another with --port");
}

#[test]
fn a_large_archives_index_is_kept_until_the_archive_is_replaced() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "flood.c", "").trace_ranks(mpi, 1, "./app null 2600000").is_clean();
    let is_made = || serve(&scene, "out").0.messages().contains("out/traces.index");
    scene.run("chmod go-r out/traces.otf2").exits(0);
    assert_eq!([is_made(), is_made()], [true, false]);
    assert_eq!(scene.run("stat -c %a out/traces.index").stdout, "600\n");
    scene.run("truncate -s -1 out/traces.index").exits(0);
    assert!(is_made());
    scene.run("mv out/traces.index kept; echo mine > out/traces.index").exits(0);
    assert!(!is_made() && scene.read("out/traces.index") == "mine\n");
    scene.run("mv kept out/traces.index").exits(0);
    scene.trace_ranks(mpi, 1, "./app null 10").is_clean();
    assert!(!is_made() && !scene.path("out/traces.index").exists());
}

#[test]
fn a_call_shows_its_file_or_its_message_and_the_exports_have_the_file_too() {
    let scene = Scene::default();
    scene.trace(&format!("--io /usr/bin/python3 {}", program("channels.py"))).is_clean();
    scene.run("rtrace report out --html page.html && rtrace export out --format parquet -o tables").exits(0);
    scene
        .run(&format!(
            "rtrace export out --format perfetto -o trace && {} {} perfetto trace",
            python_with_wheels(),
            program("read_export.py")
        ))
        .exits(0);
    let tables = scene.run(&format!("{} {} parquet tables", python_with_wheels(), program("read_export.py"))).json();
    let rows = |table: &str| tables[table].as_array().unwrap().iter();
    let size = std::fs::metadata(program("channels.py").trim_matches('\'')).unwrap().len();
    let read = rows("files")
        .find(|row| row["file"].as_str().unwrap().ends_with("/channels.py") && row["bytes"] == size)
        .unwrap();
    let write = rows("states").find(|row| row["region"] == "write message" && row["location"] == 0).unwrap();
    let [read, write] = [read, write].map(|row| format!("0:{}:{}", row["start_ns"], row["end_ns"]));
    let shown = browse(&scene, &format!("tooltips page.html {read} {write}"));
    has(&shown["tooltips"][0], &["read", "/channels.py"]);
    has(&shown["tooltips"][1], &["Message sent", "1,000 B"]);
}
