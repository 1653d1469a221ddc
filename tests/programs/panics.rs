//! Panics through traced functions, and continues. It sleeps in the same pattern as `harm.cpp`.

use std::{hint::black_box, panic, thread::sleep, time::Duration};

const REST: Duration = Duration::from_millis(2);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        t_after();
    }
}

#[inline(never)]
fn t_after() {
    println!("after");
}

#[inline(never)]
fn t_panic(really: bool) -> u32 {
    sleep(REST);
    assert!(!really);
    black_box(1)
}

#[inline(never)]
fn t_guarded(really: bool) -> u32 {
    let _guard = Guard;
    t_panic(really) + 1
}

fn main() {
    panic::set_hook(Box::new(|_| ()));
    for round in 0..3 {
        println!("{:?}", panic::catch_unwind(|| t_guarded(black_box(round != 1))).ok());
        sleep(10 * REST);
    }
    t_after();
}
