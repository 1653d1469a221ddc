// SPDX-License-Identifier: MIT OR GPL-2.0
// The numbers that x86-64 gives to the system calls of `enum io_call`.
#pragma once

// clang-format off
#define IO_CALLS(X)                                                                                                   \
    X(0, READ) X(1, WRITE) X(2, OPEN) X(3, CLOSE) X(4, STAT) X(5, FSTAT) X(6, LSTAT) X(7, POLL) X(8, LSEEK)           \
    X(17, PREAD) X(18, PWRITE) X(19, READV) X(20, WRITEV) X(21, ACCESS) X(23, SELECT) X(33, REPLACE_DESCRIPTORS)      \
    X(40, SENDFILE) X(44, SEND) X(45, RECV) X(46, SENDMSG) X(47, RECVMSG) X(72, FCNTL) X(73, FLOCK) X(74, FSYNC)      \
    X(75, FDATASYNC) X(76, TRUNCATE) X(77, FTRUNCATE) X(82, RENAME) X(83, MKDIR) X(84, RMDIR) X(85, CREAT)            \
    X(87, UNLINK) X(202, FUTEX) X(206, ASYNCHRONOUS) X(217, GETDENTS) X(232, EPOLL_WAIT) X(257, OPENAT)               \
    X(258, MKDIRAT) X(262, FSTATAT) X(263, UNLINKAT) X(264, RENAMEAT) X(269, FACCESSAT) X(270, SELECT) X(271, POLL)   \
    X(275, SPLICE) X(277, SYNC_FILE_RANGE) X(281, EPOLL_WAIT) X(285, FALLOCATE) X(292, REPLACE_DESCRIPTORS)           \
    X(295, PREADV) X(296, PWRITEV) X(306, SYNCFS) X(316, RENAMEAT) X(326, COPY_FILE_RANGE) X(327, PREADV)             \
    X(328, PWRITEV) X(332, STATX) X(425, ASYNCHRONOUS) X(436, REPLACE_DESCRIPTORS) X(437, OPENAT2) X(439, FACCESSAT)  \
    X(441, EPOLL_WAIT)
// clang-format on
