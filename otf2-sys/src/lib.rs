//! Raw bindings to libotf2. The crate `rtrace-otf2` is the safe layer above them.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
