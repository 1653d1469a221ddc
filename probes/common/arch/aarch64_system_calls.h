// SPDX-License-Identifier: MIT OR GPL-2.0
// The numbers that AArch64 gives to the system calls of `enum io_call`.
#pragma once

// clang-format off
#define IO_CALLS(X)                                                                                                   \
    X(0, ASYNCHRONOUS) X(22, EPOLL_WAIT) X(24, REPLACE_DESCRIPTORS) X(25, FCNTL) X(32, FLOCK) X(34, MKDIRAT)          \
    X(35, UNLINKAT) X(38, RENAMEAT) X(45, TRUNCATE) X(46, FTRUNCATE) X(47, FALLOCATE) X(48, FACCESSAT) X(56, OPENAT)  \
    X(57, CLOSE) X(61, GETDENTS) X(62, LSEEK) X(63, READ) X(64, WRITE) X(65, READV) X(66, WRITEV) X(67, PREAD)        \
    X(68, PWRITE) X(69, PREADV) X(70, PWRITEV) X(71, SENDFILE) X(72, SELECT) X(73, POLL) X(76, SPLICE)                \
    X(79, FSTATAT) X(80, FSTAT) X(82, FSYNC) X(83, FDATASYNC) X(84, SYNC_FILE_RANGE) X(98, FUTEX) X(206, SEND)        \
    X(207, RECV) X(211, SENDMSG) X(212, RECVMSG) X(267, SYNCFS) X(276, RENAMEAT) X(285, COPY_FILE_RANGE)              \
    X(286, PREADV) X(287, PWRITEV) X(291, STATX) X(425, ASYNCHRONOUS) X(436, REPLACE_DESCRIPTORS) X(437, OPENAT2)     \
    X(439, FACCESSAT) X(441, EPOLL_WAIT)
// clang-format on
