//! Each annotation of the crate.

use rtrace_annotate::*;

fn main() {
    let name = String::from("solve, and more");
    let _solving = region(&name[..5]);
    counter("pool", -5);
    real_counter("residual", 0.25);
    marker("checkpoint");
    off();
    marker("hidden");
    on();
    drop(region("inner"));
}
