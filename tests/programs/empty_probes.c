// Prints the nanoseconds that a call costs with an entry and a return probe that do nothing: the floor for rtrace.
// usage: empty_probes CALLS
#include <err.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Older headers lack these.
enum { TRACE_UPROBE_MULTI = 48 };
struct multi_link {
    uint32_t program, target, attach_type, flags;
    const void *path, *offsets, *semaphores, *cookies;
    uint32_t count, on_return, pid, padding;
};

extern char __ehdr_start;

/// Like MPI_Send, this function starts with an instruction that the kernel emulates.
#ifdef __x86_64__
__attribute__((naked)) static void probed(void) { asm("push %r15; pop %r15; ret"); }
#else
__attribute__((noipa)) static void probed(void) { asm("b 1f; 1:"); }
#endif

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_KPROBE, .insn_cnt = 2, .expected_attach_type = TRACE_UPROBE_MULTI};
    load.insns = (uintptr_t)code, load.license = (uintptr_t) "Dual MIT/GPL";
    uint64_t offset = (char *)probed - &__ehdr_start;
    struct multi_link link = {
        .attach_type = TRACE_UPROBE_MULTI, .path = "/proc/self/exe", .offsets = &offset, .count = 1, .pid = getpid()};
    link.program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    for (link.on_return = 0; link.on_return < 2; link.on_return++)
        if (syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof link) < 0) err(1, "cannot attach a probe");

    long calls = atol(argv[1]);
    double start = seconds();
    for (long call = 0; call < calls; call++) probed();
    printf("%.1f\n", (seconds() - start) * 1e9 / calls);
}
