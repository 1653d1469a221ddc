// SPDX-License-Identifier: MIT OR GPL-2.0
// Only the kernel's probes can read metrics without a system call.
#pragma once

#define add_metrics(thread, of_entry)
