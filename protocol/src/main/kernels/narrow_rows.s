# Runs a table of strided casts from float32 to bfloat16 on x86-64, with stores that bypass the cache.
#
# It rounds to the nearest, and ties to even, as PyTorch does. A NaN stays one, and loses its payload.
#
#   void narrow_rows(const struct Entry *table, uint64_t count)    System V calling convention

        .include "rows.inc"
        .macro  narrow floats           # leaves each result in its lane, with the sign extended
        movdqa  xmm2, \floats
        movdqa  xmm3, \floats
        pslld   xmm2, 15
        psrld   xmm2, 31                # the lowest bit that is kept
        cmpunordps xmm3, xmm3
        paddd   \floats, xmm4
        paddd   \floats, xmm2
        por     \floats, xmm3
        psrad   \floats, 16
        .endm

        .text
        pcmpeqd xmm4, xmm4
        psrld   xmm4, 17                # 0x7fff
        begin_rows
step:   test    dil, 63
        jnz     one
        cmp     rdx, 64
        jb      one
        prefetcht0 [rsi + 2048]
        prefetcht0 [rsi + 2112]
        .irp    at, 0, 16, 32, 48       # a whole cache line of the target
        movdqu  xmm0, [rsi + 2 * \at]
        movdqu  xmm1, [rsi + 2 * \at + 16]
        narrow  xmm0
        narrow  xmm1
        packssdw xmm0, xmm1
        movntdq [rdi + \at], xmm0
        .endr
        sub     rsi, -128
        add     rdi, 64
        sub     rdx, 64
        jmp     step
one:    test    rdx, rdx
        jz      next
        movd    xmm0, [rsi]
        narrow  xmm0
        movd    ecx, xmm0
        mov     [rdi], cx
        add     rsi, 4
        add     rdi, 2
        sub     rdx, 2
        jmp     step
        end_rows
