//! Analysis of machine code, for any processor. `arch` says what each instruction does.

mod arguments;
mod body;
mod callers;
mod closed;
mod entry_points;
mod escapes;
mod exits;
mod fields;
mod frames;
mod linking;
mod sites;
mod system_calls;
mod unwinding;

pub use crate::abi::{ADDRESS_MASK, BREAKPOINT, SIGNAL_RETURN};
pub use crate::arch::{
    Held, Hook, HookData, Patch, PatchedFunction, Row, Targets, ValueLocation, addresses_taken, after_mark,
    bit_returned_by, code_start, is_marked, is_nop_at, jump_target, least_frame_bytes, register_number,
    variable_returned_by,
};
pub use arguments::{argument_in_caller, called_before, copies_in_callee};
pub use body::{Body, CodeContext, ProbePoint, Unprobeable};
pub use callers::{CallSite, allocations_in, callees, calls_to, offsets_used_by, place_after};
pub use closed::ReturnProbeSafety;
pub use entry_points::EntryPoint;
pub use escapes::{continuation, landings, return_addresses};
pub use exits::Exit;
pub use fields::{Field, data_used_by, field_returned_by, struct_returned_by};
pub use frames::{only_table_call, variable_passed_to};
pub use sites::{Place, PlaceKind, certain_exits, entry_place, exit_places};
pub use system_calls::{SystemCall, system_calls};
pub use unwinding::{Callee, callee_before, caller_rule};
