// SPDX-License-Identifier: MIT OR GPL-2.0
// The records of calls into an OpenMP runtime. As in `records.h`, nothing here may be renumbered.
#pragma once
#include "records.h"

/// GOMP is libgomp's interface, and KMP that of LLVM's and Intel's runtimes. Words that are not mentioned are 0.
enum openmp_call : uint16_t {
    /// The first three arguments of the function that the next FRAME record enters.
    OPENMP_ARGUMENTS,
    /// A worksharing loop.
    OPENMP_LOOP_BEGIN,
    OPENMP_LOOP_END,
    /// The end of a critical section.
    OPENMP_BLOCK_END,
    /// The first word is the lock.
    OPENMP_UNSET_LOCK,
    /// The words are an address and a `sharing`. It belongs to the task that the thread is creating.
    OPENMP_DEPENDENCE,
    OPENMP_GOMP_TASK,
    OPENMP_GOMP_TASKLOOP,
    /// One of those two has got memory for a task, at the address in the first word.
    OPENMP_GOMP_ALLOCATED,
    /// Dependences that the thread waits for before it runs a task itself.
    OPENMP_KMP_AWAIT,
    /// From here on, the words are the task and the address of its shared variables.
    OPENMP_KMP_TASK,
    OPENMP_KMP_DEPENDENT_TASK,
    OPENMP_KMP_UNDEFERRED_TASK,
    OPENMP_KMP_TASKLOOP,
};

struct openmp {
    /// As in `struct frame`.
    __u64 place;
    __u64 words[3];
};
