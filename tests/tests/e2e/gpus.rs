//! An archive with a GPU, in the text report, the viewer and the exports.

use crate::{exports::read, viewer::browse};
use rtrace_tests::{Scene, program, python};
use serde_json::json;

fn training() -> Scene {
    let scene = Scene::default();
    scene.run(&format!("{} {}", python(), program("write_gpu.py"))).exits(0);
    scene
}

#[test]
fn the_report_has_the_gpu_its_kernels_and_its_copies() {
    let report = training().run("rtrace report out").exits(0).stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    let wanted = [
        "1. load_batch on app leaves the GPU without work",
        "34% 66% 78.0 ms 24.0 ms 24.0 ms",
        "78.0 ms 3 26.0 ms 26.0 ms train",
        "24.0 ms 3 240.0 MB 10.0 GB/s to app, CUDA[0]",
    ];
    assert!(wanted.iter().all(|part| words.contains(part)), "{report}");
}

#[test]
fn the_exports_and_the_viewer_lead_from_a_launch_to_its_work() {
    let scene = training();
    let copy = json!({
        "location": 1, "rank": 0, "region": "copy to device", "start_ns": 61_000_000, "end_ns": 69_000_000,
        "bytes": 80_000_000, "launch_location": 0, "launch_ns": 60_000_000,
    });
    assert_eq!(read(&scene, "parquet")["gpu_work"][0], copy);
    let trace = read(&scene, "perfetto");
    assert_eq!([&trace["flows"], &trace["slices"]["train(float*)"], &trace["slices"]["copy to device"]], [6, 3, 3]);

    scene.run("rtrace report out --html page.html").exits(0);
    let shown = browse(&scene, "tooltips page.html 1:73000000:99000000 0:70000000:72000000 0:72000000:100000000");
    let wanted =
        [["Kernel", "launched by", "3 ms"], ["Kernel", "runs on", "CUDA[0:7]"], ["wait for GPU", "ends", "train"]];
    for (lines, wanted) in shown["tooltips"].as_array().unwrap().iter().zip(wanted) {
        assert!(wanted.iter().all(|part| lines.to_string().contains(part)), "not all of {wanted:?} in {lines}");
    }
}
