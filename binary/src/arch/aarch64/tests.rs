//! The analyses in `code`, on this processor's instructions.

use crate::{
    code::{Body, CodeContext, Exit, Held, Unprobeable, bit_returned_by, entry_place, system_calls},
    elf::sample::Sample,
};

fn entry(code: &str, arguments: usize) -> Option<(u64, bool)> {
    Sample::with_function(code, |image, start| {
        entry_place(image, start, arguments).map(|place| (place.address - start, place.is_stepped))
    })
}

#[test]
fn the_probe_stays_ahead_of_changes_to_arguments_stack_and_return_address() {
    assert_eq!(entry("hint 34; mov x1, x2; adrp x9, f", 1), Some((8, false)));
    assert_eq!(entry("hint 34; mov x1, x2; adrp x9, f", 2), Some((4, true)));
    assert_eq!(entry("paciasp; adrp x9, f", 0), Some((0, true)));
    assert_eq!(entry("stp x29, x30, [sp, -16]!; adrp x9, f", 0), Some((0, true)));
}

#[test]
fn nothing_inside_an_atomic_sequence_is_probed() {
    let entrance = Sample::with_function("ldaxr w2, [x0]; cbnz w2, 1f; stlxr w2, w1, [x0]; 1: ret", |image, start| {
        Body::of(image, start, 0, &CodeContext::default())?.entrance(false).map(|entry| entry.point.address - start)
    });
    assert_eq!(entrance, Err(Unprobeable::Refused));
}

fn exits(code: &str) -> Vec<(u64, u8, Exit)> {
    Sample::with_function(code, |image, start| {
        let context = &CodeContext::default();
        let all = Body::of(image, start, 0, context).unwrap().exits(image, context).unwrap().into_iter();
        all.map(|(point, exit)| (point.address - start, point.words, exit)).collect()
    })
}

#[test]
fn exits_are_found_before_a_signed_return_and_after_an_epilogue_without_a_table() {
    let frame = "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; ldp x29, x30, [sp], 32";
    assert_eq!(exits(&format!("{frame}; ret")), [(8, 0, Exit::Return)]);
    assert_eq!(exits(&format!(".arch armv8.3-a; {frame}; retaa")), [(4, 4, Exit::Return)]);
    assert_eq!(exits(&format!("{frame}; br x1")), [(8, 0, Exit::Jump(None))]);
    assert_eq!(exits(&format!("{frame}; b puts")), [(8, 0, Exit::Jump(None))]);
}

#[test]
fn a_system_call_is_hooked_where_it_has_its_first_argument() {
    Sample::with_function("mov x8, 57; add x0, x19, 8; svc 0; mov x8, 93; svc 0", |image, start| {
        let [call] = &system_calls(image, |number| number == 57)[..] else { panic!() };
        assert_eq!((call.before - start, call.number, call.first_argument), (8, Held::Register(8), Held::Register(0)));
    });
}

#[test]
fn only_a_single_bit_is_taken_for_a_flag() {
    let bit =
        |rest| Sample::with_function(&format!("add x0, x0, 0x1000; ldrb w0, [x0, 4]; {rest}; ret"), bit_returned_by);
    assert_eq!(
        ["ubfx x0, x0, 2, 1", "and w0, w0, 1", "and w0, w0, 3"].map(bit),
        [Some((0x1004, 2)), Some((0x1004, 0)), None]
    );
}

#[test]
fn code_is_unwound_by_its_way_to_the_return() {
    let code = "stp x29, x30, [sp, -32]!; cbz x0, 1f; bl abort; 1: ldp x29, x30, [sp], 32; ret";
    let callers = [0, 4, 16].map(|offset| {
        let rule = Sample::with_function(code, |image, start| super::rule_from_code(image, start + offset)).unwrap();
        let mut registers = [None; 33];
        (registers[30], registers[31]) = (Some(0x1000), Some(0x7000));
        let caller = rule.caller(&registers, &mut |address| (address == 0x7008).then_some(0x2000)).unwrap();
        [caller[31], caller[32]].map(Option::unwrap)
    });
    assert_eq!(callers, [[0x7000, 0x1000], [0x7020, 0x2000], [0x7000, 0x1000]]);
}
