// SPDX-License-Identifier: MIT OR GPL-2.0
// Unwind rules for MPI's Fortran bindings, with which the probes find the program's call site behind a binding. Nothing
// here is stored in a spool.
#pragma once
#include "records.h"

/// The most frames of bindings that are unwound for one call.
#define MAX_BINDING_DEPTH 4
#define MAX_BINDINGS 4

/// The address range of a Fortran binding's code in one process.
struct binding {
    __u64 start, end;
    /// Adding this to an address gives the key of that address's `binding_frame`.
    __u64 to_key;
};

struct bindings {
    struct binding all[MAX_BINDINGS];
};

/// How to unwind from a return address inside a binding to the next return address.
struct binding_frame {
    /// The distance from the stack pointer, or the frame pointer, to the top of the frame.
    __u32 bytes, from_frame_pointer;
    /// How far below the top of the frame these are saved. The first is 0 if it is still in its register.
    __u32 saved_frame_pointer, saved_return_address;
};
