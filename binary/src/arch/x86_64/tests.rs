//! The analyses in `code`, on this processor's instructions.

use crate::{
    code::{Held, Hook, PatchedFunction, Targets, entry_place, system_calls},
    elf::{Image, sample::Sample},
};

fn entry(code: &str, arguments: usize) -> (u64, bool) {
    Sample::with_function(code, |image: &Image<'_>, start| {
        entry_place(image, start, arguments).map(|place| (place.address - start, place.is_stepped)).unwrap()
    })
}

#[test]
fn an_emulated_instruction_nearby_is_preferred() {
    assert_eq!(entry("endbr64; mov %rsi, %rax; push %rbp", 6), (7, false));
    assert_eq!(entry("mov %rdx, %rsi; push %rbp", 1), (3, false));
}

#[test]
fn the_probe_stays_ahead_of_changes_to_arguments_and_stack() {
    assert_eq!(entry("endbr64; mov %rdx, %rsi; push %rbp", 2), (4, true));
    assert_eq!(entry("sub $8, %rsp; push %rbp", 0), (0, true));
}

fn calls(code: &str) -> Vec<(u64, u64, Held, Held)> {
    Sample::with_function(code, |image, start| {
        let all = system_calls(image, |number| number == 3).into_iter();
        all.map(|call| (call.before - start, call.after - start, call.number, call.first_argument)).collect()
    })
}

#[test]
fn the_number_and_the_descriptor_are_followed_through_moves() {
    assert_eq!(
        calls("mov $3, %eax; mov %ebx, %edi; syscall; mov $60, %eax; syscall"),
        [(0, 9, Held::Constant(3), Held::Register(3))]
    );
    assert_eq!(calls("mov %rdi, %rax; mov %rsi, %rdi; syscall; ret"), [(0, 8, Held::Register(7), Held::Register(6))]);
}

#[test]
fn the_return_from_a_signal_handler_is_left_alone() {
    assert_eq!(calls(".byte 0; mov $15, %rax; syscall"), []);
}

#[test]
fn the_hook_of_a_loop_is_inside_it() {
    assert_eq!(
        calls("mov $3, %edx; 1: mov %edx, %eax; syscall; jmp 1b"),
        [(5, 9, Held::Register(2), Held::Register(7))]
    );
}

#[test]
fn a_jump_has_no_breakpoint_where_an_instruction_began() {
    Sample::with_function("push %rax; push %rcx; pop %rcx; pop %rax; ret", |image, start| {
        let (targets, read) = (Targets::of(image), |at, bytes| Some(image.bytes_from(at)?.get(..bytes)?.to_vec()));
        let mut function = PatchedFunction::read(image, &targets, start, read, |_, _| None).unwrap();
        function.add_hooks(&[Hook { address: start, data: [0; 3], may_return: false }], &[]);
        // These distances have that byte in their second place, and in their third.
        for area in (0xcb00..0xcd00).chain(0xcb_ff00..0xcc_0100).step_by(16).map(|far| (start + far) & !15) {
            let patch = function.encode(area, area).unwrap();
            let [(_, jump)] = &patch.writes[..] else { panic!("{:?}", patch.writes) };
            assert!(!jump.contains(&0xcc) && patch.trampolines.len() < 70_000, "{jump:x?}");
        }
    });
}
