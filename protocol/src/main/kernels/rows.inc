# The loop over a table of strided rows. A routine's work on one row stands between the two macros.
#
#   Entry   0 source | 8 target | 16 row bytes | 24 rows (1 or more) | 32 source stride | 40 target stride
#
# That work gets the source in rsi, the target in rdi and the target's bytes in rdx. It leaves rax and
# r8 to r11 alone, and may jump to `next`.

        .intel_syntax noprefix
        .macro  begin_rows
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
        .endm

        .macro  end_rows
next:   add     r10, [r8 + 32]
        add     r11, [r8 + 40]
        dec     rax
        jnz     row
        add     r8, 48
        dec     r9
        jmp     entry
done:   sfence                          # these stores are not ordered with the call that follows
        ret
        .endm
