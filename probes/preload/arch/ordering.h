// SPDX-License-Identifier: MIT OR GPL-2.0
// Atomic access to memory that is shared with other threads, the recorder or the BPF probes. The compiler's builtins
// make this header right for every processor. On x86-64, the loads, stores and fences need no extra instruction.
#pragma once

/// For a flag or a counter that publishes no other data.
#define load_relaxed(from) __atomic_load_n(from, __ATOMIC_RELAXED)
#define store_relaxed(to, value) __atomic_store_n(to, value, __ATOMIC_RELAXED)
#define exchange_relaxed(at, value) __atomic_exchange_n(at, value, __ATOMIC_RELAXED)
#define fetch_add_relaxed(at, value) __atomic_fetch_add(at, value, __ATOMIC_RELAXED)

/// An acquire load that reads the value of a release store also sees everything that was written before that store.
#define load_acquire(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
#define store_release(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)

/// These two are sequentially consistent. `compare_and_swap` returns whether it has stored the value.
#define exchange_seq_cst(at, value) __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST)
#define compare_and_swap(at, expected, value) __sync_bool_compare_and_swap(at, expected, value)

/// Keeps earlier loads ahead of later loads and stores.
#define acquire_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)
/// Keeps earlier loads and stores ahead of later stores.
#define release_fence() __atomic_thread_fence(__ATOMIC_RELEASE)
/// Keeps all accesses in program order for a signal handler on the same thread.
#define signal_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
