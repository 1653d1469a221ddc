// SPDX-License-Identifier: MIT OR GPL-2.0
// The preloaded library records no metrics: only BPF probes can read them without a system call.
#pragma once

#define add_metrics(thread, of_entry)
