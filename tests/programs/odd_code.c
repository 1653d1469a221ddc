// Functions that no compiler would write. usage: odd_code [rare | often]
#include <stdio.h>
#include <unistd.h>

#define FUNCTION(name, code) \
    asm(".text; .globl " #name "; .type " #name ", @function; " #name ": " code "; .size " #name ", . - " #name)
#define WITH_TABLES(name, code) FUNCTION(name, ".cfi_startproc; " code "; .cfi_endproc")

int t_hoisted(int), t_vouched_data(void), t_bare(void), t_data(void), t_loop(int), t_vector(void),
    t_switcher(void *stack);
void t_rare(void), makes_room(void), mostly_idle(long, long);

#ifdef __x86_64__
FUNCTION(t_bare, "mov $1, %eax; ret");
// Its constant reads as four `ret`s.
FUNCTION(t_data, "mov 1f(%rip), %eax; ret; 1: .long 0xc3c3c3c3");
WITH_TABLES(t_vouched_data, "mov 1f(%rip), %eax; ret; 1: .long 0xc3c3c3c3");
WITH_TABLES(t_loop, "dec %edi; jnz t_loop; mov $2, %eax; ret");
// The first opcode is also that of a short jump.
WITH_TABLES(t_vector, "vpor (%rsp), %xmm0, %xmm0; mov $3, %eax; ret");
WITH_TABLES(t_switcher,
            "push %rbx; .cfi_def_cfa_offset 16; mov %rsp, %rbx; mov %rdi, %rsp; call t_on_other_stack;"
            "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa_offset 8; ret");
// clang sometimes emits this: the unwind tables miss that the epilogue has begun before the branch.
WITH_TABLES(t_hoisted,
            "push %rbx; sub $16, %rsp; .cfi_def_cfa_offset 32; add $16, %rsp; mov %edi, %eax; test %edi, %edi; jz 1f;"
            "inc %eax; 1: pop %rbx; .cfi_def_cfa_offset 8; ret");
// After the call, the stack pointer moves below the slot of the return address.
WITH_TABLES(makes_room, "push %rbx; call t_rare; sub $8, %rsp; push %rax; call t_bare; add $24, %rsp; ret");
// Every iteration passes the return address of the call.
WITH_TABLES(mostly_idle,
            "push %rbx; push %rsi; push %rsi; mov %rdi, %rbx; 1: test (%rsp), %rbx; jnz 2f; call t_rare;"
            "2: dec %rbx; jnz 1b; add $16, %rsp; pop %rbx; ret");
#else
#define PUSH "stp x29, x30, [sp, -48]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40; mov x29, sp;"
#define POP "ldp x29, x30, [sp], 48; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30; ret"
// Its constant reads as a `ret`.
#define WITH_DATA "adr x0, 1f; ldr w0, [x0]; ret; 1: .long 0xd65f03c0"
FUNCTION(t_bare, "mov w0, 1; ret");
FUNCTION(t_data, WITH_DATA);
WITH_TABLES(t_vouched_data, WITH_DATA);
WITH_TABLES(t_loop, "subs w0, w0, 1; b.ne t_loop; mov w0, 2; ret");
// The kernel refuses a probe on the first instruction.
WITH_TABLES(t_vector, "ldar x1, [sp]; mov w0, 3; ret");
WITH_TABLES(t_switcher, PUSH "mov sp, x0; bl t_on_other_stack; mov sp, x29;" POP);
// As from clang 14, the unwind tables miss the epilogue.
WITH_TABLES(t_hoisted, PUSH "ldp x29, x30, [sp], 48; cbz w0, 1f; add w0, w0, 1; 1: ret");
// After the call, the stack pointer moves below the callee's slot.
WITH_TABLES(makes_room, PUSH "bl t_rare; sub sp, sp, 32; bl t_bare; add sp, sp, 32;" POP);
// Every iteration passes the return address of the call.
WITH_TABLES(mostly_idle, PUSH "stp x19, x20, [sp, 16]; mov x19, x0; mov x20, x1; 1: tst x19, x20; b.ne 2f; bl t_rare;"
                              "2: subs x19, x19, 1; b.ne 1b; ldp x19, x20, [sp, 16];" POP);
#endif

int t_on_other_stack(void) { return 4; }
void t_rare(void) { getppid(); }

static int variant(void) { return 5; }
static void *choose(void) { return variant; }
int t_chosen(void) __attribute__((ifunc("choose")));

int main(int argc, char **argv) {
    static _Alignas(16) char stack[1 << 16];
    if (argc > 1) {
        argv[1][0] == 'r' ? mostly_idle(1 << 28, 0x3ffffff) : mostly_idle(1 << 22, 0x1ff);
        return 0;
    }
    printf("%d\n", t_bare());
    printf("%x %x %d %d\n", t_data(), t_vouched_data(), t_loop(1000), t_chosen());
    printf("%d\n", t_switcher(stack + sizeof stack));
    printf("%d\n", t_vector());
    printf("%d %d\n", t_hoisted(0), t_hoisted(1));
    makes_room();
}
