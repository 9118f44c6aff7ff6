# Runs a table of strided copies on x86-64, with stores that bypass the cache.
#
# memmove bypasses the cache only for copies of many megabytes. Below that, each line of the
# destination is first read, and a model's tensors copy at two thirds of the memory's speed. One
# call for a whole table also keeps Python's lock out of the loop.
#
#   void copy_rows(const struct Entry *table, uint64_t count)      System V calling convention
#
#   Entry   0 source | 8 target | 16 row bytes | 24 rows (1 or more) | 32 source stride | 40 target stride
#
# It needs only SSE2 and refers to no address, so the bare bytes can be mapped anywhere.

        .intel_syntax noprefix
        .text
        mov     r8, rdi                 # the entry
        mov     r9, rsi                 # entries left
entry:  test    r9, r9
        jz      done
        mov     r10, [r8]               # the row's source
        mov     r11, [r8 + 8]           # the row's target
        mov     rax, [r8 + 24]          # rows left
row:    mov     rsi, r10
        mov     rdi, r11
        mov     rdx, [r8 + 16]          # bytes left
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
next:   add     r10, [r8 + 32]
        add     r11, [r8 + 40]
        dec     rax
        jnz     row
        add     r8, 48
        dec     r9
        jmp     entry
done:   sfence                          # these stores are not ordered with the call that follows
        ret
