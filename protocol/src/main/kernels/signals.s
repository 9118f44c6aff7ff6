# Signals between processes that share memory, on x86-64 Linux.
#
# Python has no fence or atomic, and would hold its lock while it spins.
#
#   Bell   0 count of rings (32 bits) | 4 threads asleep (32 bits)
#
#   at 0     void post(void *target, const void *source, uint64_t bytes,
#                      uint64_t *signal, uint64_t value, struct Bell *bell)
#   at 128   void await(struct Bell *bell, uint32_t seen, uint64_t spin_ticks,
#                       const struct timespec *longest_sleep)
#
# Each side changes its word with a locked instruction before it reads the other's, so a poster sees
# the sleeper, or the kernel sees the new count. The bare bytes can be mapped anywhere.

        .intel_syntax noprefix
        .text
        .set    FUTEX, 202
        .set    WAIT, 0
        .set    WAKE, 1

post:   xchg    rcx, rdx
        rep movsb
        sfence                          # the bytes, however they were stored, before the signal
        mov     [rdx], r8
        lock inc dword ptr [r9]
        cmp     dword ptr [r9 + 4], 0
        je      1f
        mov     rdi, r9
        mov     esi, WAKE
        mov     edx, 0x7fffffff
        mov     eax, FUTEX
        syscall
1:      ret

        .org    128
await:  mov     r8, rdx
        mov     r10, rcx                # with no time given, it only spins
        call    ticks
        add     r8, rax
1:      cmp     [rdi], esi
        jne     2f
        pause
        call    ticks
        cmp     rax, r8
        jb      1b
        test    r10, r10
        jz      2f
        lock inc dword ptr [rdi + 4]
        mov     edx, esi
        mov     esi, WAIT
        mov     eax, FUTEX
        syscall
        lock dec dword ptr [rdi + 4]
2:      ret

ticks:  rdtsc
        shl     rdx, 32
        or      rax, rdx
        ret
