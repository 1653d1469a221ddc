// SPDX-License-Identifier: MIT OR GPL-2.0
// The BPF object. Each of these headers defines the programs for one source of events.
#include "calls.h"
#include "frames.h"
#include "iterator.h"
#include "mappings.h"
#include "runtimes.h"
#include "schedule.h"
#include "seccomp.h"
#include "system_calls.h"
#include "tree.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
