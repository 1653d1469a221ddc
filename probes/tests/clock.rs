//! Tests the preloaded library's clock on a simulated processor.

use std::process::Command;

#[test]
fn a_delayed_reading_causes_less_error_than_the_flight_time_of_a_message() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/clock");
    let options = ["-O2", "-I", "common", "-I", "preload", "tests/clock.c", "-o", program];
    assert!(Command::new("clang").args(options).status().unwrap().success());
    let printed = String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap();
    let (worst, readings) = printed.split_once(' ').unwrap();
    assert!(worst.parse::<u32>().unwrap() <= 20 && readings.parse::<u32>().unwrap() <= 10, "{printed}");
}
