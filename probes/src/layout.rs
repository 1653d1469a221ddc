//! The structs and constants of the headers in `common/`, as bindgen generates them.

#![allow(non_snake_case, non_camel_case_types, reason = "generated from C")]

include!(concat!(env!("OUT_DIR"), "/layout.rs"));
