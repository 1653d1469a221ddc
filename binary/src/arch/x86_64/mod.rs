//! Analysis of x86-64 machine code.

mod arguments;
mod body;
mod callers;
mod closed;
mod decode;
mod entry_points;
mod escapes;
mod exits;
mod fields;
mod frames;
mod instructions;
mod jump_tables;
mod patch;
mod sites;
mod system_calls;
mod unwinding;

pub use arguments::{ValueLocation, argument_in_caller, called_before, copies_in_callee};
pub use body::{Body, CodeContext, ProbePoint, Unprobeable};
pub use callers::{CallSite, allocations_in, callees, calls_to, offsets_used_by, place_after};
pub use closed::ReturnProbeSafety;
pub use entry_points::{EntryPoint, after_mark, is_marked};
pub use escapes::{continuation, landings, return_addresses};
pub use exits::Exit;
pub use fields::{Field, data_used_by, field_returned_by, struct_returned_by};
pub use frames::{only_table_call, variable_passed_to};
pub use instructions::{is_nop_at, register_number};
pub use patch::{Hook, HookData, Patch, PatchedFunction, Row, Targets, code_start, jump_target};
pub use sites::{Place, PlaceKind, certain_exits, entry_place, exit_places};
pub use system_calls::{Held, SystemCall, system_calls};
pub use unwinding::{Callee, callee_before, least_frame_bytes};
