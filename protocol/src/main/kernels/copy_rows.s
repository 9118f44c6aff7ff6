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
        .set    LONG_ROW, 65536
        .set    TURN, 1024              # below 512, stores to different quarters stall each other

        .macro  copy_line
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
        .endm

        .text
        begin_rows
        cmp     rdx, 256
        jb      tail
        mov     rcx, rdi                # up to the target's next cache line
        neg     rcx
        and     rcx, 63
        sub     rdx, rcx
        jrcxz   aligned
        rep movsb
aligned:
        cmp     rdx, LONG_ROW
        jb      lines

# A core keeps more reads in flight from four places than from one, so a row's quarters take turns.
        push    rbx
        push    rbp
        mov     rbx, rdx
        shr     rbx, 2
        and     rbx, -TURN              # a quarter
        and     rdx, 4 * TURN - 1
        push    rdx                     # what the quarters leave
        mov     rdx, rbx                # what is left of each
round:  mov     ebp, 4
turn:   mov     ecx, TURN / 64
burst:  copy_line
        dec     ecx
        jnz     burst
        lea     rsi, [rsi + rbx - TURN]
        lea     rdi, [rdi + rbx - TURN]
        dec     ebp
        jnz     turn
        imul    rcx, rbx, -4            # back to the first quarter
        sub     rdx, TURN
        jnz     back
        imul    rcx, rbx, -1            # or at last to the end of the fourth
back:   lea     rsi, [rsi + rcx + TURN]
        lea     rdi, [rdi + rcx + TURN]
        test    rdx, rdx
        jnz     round
        pop     rdx
        pop     rbp
        pop     rbx

lines:  mov     rcx, [r8 + 32]
        jmp     more
line:   prefetcht1 [rsi + rcx]          # the processor does not foresee the jump to the next row
        copy_line
        sub     rdx, 64
more:   cmp     rdx, 64
        jae     line
tail:   mov     rcx, rdx
        jrcxz   next
        rep movsb
        end_rows
