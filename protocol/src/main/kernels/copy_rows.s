# Runs a table of strided copies on x86-64, with stores that bypass the cache.
#
# memmove bypasses the cache only for copies of many megabytes. Below that, each line of the
# destination is first read, and a model's tensors copy at two thirds of the memory's speed. One
# call for a whole table also keeps Python's lock out of the loop.
#
#   void copy_rows(const struct Entry *table, uint64_t count)      System V calling convention
#
# It needs only SSE2 and refers to no address, so the bare bytes can be mapped anywhere.

        .include "rows.inc"
        .text
        begin_rows
        cmp     rdx, 256
        jb      tail
        mov     rcx, rdi                # up to the target's next cache line
        neg     rcx
        and     rcx, 63
        jz      lines
        sub     rdx, rcx
        rep movsb
lines:  mov     rcx, [r8 + 32]
line:   prefetcht1 [rsi + rcx]          # the processor does not foresee the jump to the next row
        movdqu  xmm0, [rsi]
        movdqu  xmm1, [rsi + 16]
        movdqu  xmm2, [rsi + 32]
        movdqu  xmm3, [rsi + 48]
        movntdq [rdi], xmm0
        movntdq [rdi + 16], xmm1
        movntdq [rdi + 32], xmm2
        movntdq [rdi + 48], xmm3
        add     rsi, 64
        add     rdi, 64
        sub     rdx, 64
        cmp     rdx, 64
        jae     line
tail:   mov     rcx, rdx
        jrcxz   next
        rep movsb
        end_rows
