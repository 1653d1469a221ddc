// SPDX-License-Identifier: MIT OR GPL-2.0
#include "calls.h"
#include "frames.h"
#include "runtimes.h"
#include "schedule.h"
#include "seccomp.h"
#include "tree.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
